"""The index: one file with all that splitting needs to know of every image, so that no shard has to be opened."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from structclip.shards.parquet import open_parquet
from structclip.shards.schema import read_shard
from structclip.storage import StoragePath, map_concurrently

logger = logging.getLogger(__name__)

_SHARD_COLUMNS = ("id", "captions", "split", "name", "perceptual_hash")
_SHARDS_PER_GROUP = 64


class _UnusableIndexError(Exception):
    pass


def get_index_path(directory: StoragePath) -> StoragePath:
    """Parquet readers skip names that start with an underscore."""
    return directory / "shards/_index.parquet"


def write_index(directory: StoragePath, shards: Sequence[StoragePath]) -> None:
    """Write a row for each image of `shards`, in order."""
    tables = _iter_shard_columns(shards, _SHARD_COLUMNS)
    first_table = next(tables)
    options = {"compression": "zstd", "use_dictionary": ["split"], "write_statistics": False}
    with (
        get_index_path(directory).open_atomic_write() as stream,
        pq.ParquetWriter(stream, first_table.schema, write_page_checksum=True, **options) as writer,
    ):
        for table in itertools.chain([first_table], tables):
            writer.write_table(table)


def iter_index(directory: StoragePath, shards: Sequence[StoragePath], columns: Sequence[str]) -> Iterator[pa.Table]:
    """Yield `shard` (an index into `shards`) and `columns` of every image, in order, as tables of bounded size.

    What the index file lacks, because it is corrupt or the shards are of format 1, is read from the shards.
    """
    group_count = 0
    try:
        with open_parquet(get_index_path(directory), _UnusableIndexError) as reader:
            for group in range(reader.num_row_groups):
                yield reader.read_row_group(group, ["shard", *columns]).select(["shard", *columns])
                group_count += 1
    except _UnusableIndexError as error:
        logger.debug("Reading the shards instead of their index: %s", error)
        yield from _iter_shard_columns(shards, columns, group_count * _SHARDS_PER_GROUP)


def _iter_shard_columns(shards: Sequence[StoragePath], columns: Sequence[str], start: int = 0) -> Iterator[pa.Table]:
    """Yield a table for each row group of the index, from the shard `start` on."""

    def read_columns(shard_index: int) -> pa.Table:
        table = read_shard(shards[shard_index], columns).select(columns)
        return table.add_column(0, "shard", pa.array(np.full(len(table), shard_index, np.int32)))

    for first in range(start, len(shards), _SHARDS_PER_GROUP):
        indices = range(first, min(first + _SHARDS_PER_GROUP, len(shards)))
        yield pa.concat_tables(map_concurrently(read_columns, indices))
