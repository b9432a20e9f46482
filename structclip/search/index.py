"""An index of images in LanceDB, on a disk or S3."""

from __future__ import annotations

import logging
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from structclip.errors import StructclipError
from structclip.search.metadata import INDEX_FILE, StoreMetadata
from structclip.search.rows import KEY_COLUMNS, Versions, build_schema, read_versions
from structclip.storage import StoragePath

os.environ.setdefault("LANCEDB_LOG", "error")  # read on import; Lance's warnings are about its own API

import lancedb
from lancedb.expr import col
from lancedb.index import BTree, IvfRq

logger = logging.getLogger(__name__)

MIN_APPROXIMATE_ROWS = 20_000
"""A smaller index is searched exhaustively."""

_TABLE_NAME = "images"
_ID_BATCH_SIZE = 1024
_ROWS_PER_FRAGMENT = 16_384
_PROBED_FRACTION = 0.4


class ImageIndex:
    """The table `images`, with the schema of `build_schema`. Each read sees the latest committed rows."""

    def __init__(self, directory: StoragePath, metadata: StoreMetadata) -> None:
        self.directory, self.metadata = directory, metadata
        database = lancedb.connect(
            str(directory), storage_options=_get_storage_options(directory), read_consistency_interval=timedelta(0)
        )
        self._table: Any  # LanceDB annotates the base class, which lacks the methods of an embedded table
        if (directory / f"{_TABLE_NAME}.lance/_versions").list_entries():
            self._table = database.open_table(_TABLE_NAME)
        else:
            self._table = database.create_table(_TABLE_NAME, schema=build_schema(metadata.embedding_dim), exist_ok=True)

    @classmethod
    def open(cls, directory: StoragePath, requested: StoreMetadata) -> ImageIndex:
        """Open the index in `directory`, or create it as `requested`. Refuses one of another image tower."""
        if metadata := StoreMetadata.read(directory / INDEX_FILE):
            metadata.check_image_tower(requested, directory)
            return cls(directory, metadata)
        if (table := directory / f"{_TABLE_NAME}.lance").exists():
            raise StructclipError(f"{table} already exists and isn't from structclip: choose another --index")
        requested.write(directory / INDEX_FILE)
        return cls(directory, requested)

    def __len__(self) -> int:
        return self._table.count_rows()

    def read_versions(self) -> Versions:
        return read_versions(self._table.search().select(KEY_COLUMNS).limit(None).to_arrow())

    def read_rows(self, ids: Sequence[str]) -> Iterator[pa.Table]:
        """Yield the complete rows of `ids`, in batches and in any order."""
        for batch in _split_ids(ids):
            yield self._table.search().where(col("id").isin(batch)).limit(None).to_arrow()

    def find_path(self, image_id: str) -> str | None:
        """Return the path of the image `image_id`, or None if the index doesn't have it."""
        rows = self._table.search().where(col("id") == image_id).select(["path"]).limit(1).to_list()
        return rows[0]["path"] if rows else None

    def find_nearest(self, embedding: np.ndarray, count: int, with_patches: bool) -> pa.Table:
        """Return the rows of the `count` images with the highest cosine to the unit vector `embedding`."""
        columns = ["id", "path", "embedding", *(["patches"] if with_patches else []), "_distance"]
        query = self._table.search(embedding, "embedding").distance_type("dot").select(columns).limit(count)
        # A text is far from all images, so its neighbors are spread over many more partitions than an image's are.
        probe_count = math.ceil(_PROBED_FRACTION * _get_partition_count(len(self)))
        return query.nprobes(probe_count).to_arrow()

    def append(self, rows: pa.Table) -> None:
        self._table.add(rows)

    def remove(self, ids: Sequence[str]) -> None:
        for batch in _split_ids(ids):
            self._table.delete(col("id").isin(batch))

    def optimize(self) -> None:
        """Merge small files, free the space of removed rows, and bring the vector index up to date."""
        if self._table.version > 2 and len(self._table.list_versions()) > 1:
            options = {"target_rows_per_fragment": _ROWS_PER_FRAGMENT, "batch_size": 256}
            # Lance warns about readers of old versions. Ours read the latest, and an old one can double the size.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self._table.optimize(cleanup_older_than=timedelta(0), compaction_options=options)
        row_count, columns = len(self), [index.columns[0] for index in self._table.list_indices()]
        if row_count < MIN_APPROXIMATE_ROWS:
            return
        if "id" not in columns:
            self._table.create_index("id", config=BTree())
        if "embedding" not in columns:
            logger.info("Building the vector index of %d images.", row_count)
            # With one bit, the nearest images to a text are too close together to tell apart.
            config = IvfRq("dot", _get_partition_count(row_count), num_bits=5, max_iterations=10, sample_rate=128)
            self._table.create_index("embedding", config=config)

    def prewarm(self) -> None:
        """Load the vector index into memory, so that the first searches are as fast as later ones."""
        for index in self._table.list_indices():
            self._table.prewarm_index(index.name)


def _get_partition_count(row_count: int) -> int:
    return max(1, math.isqrt(row_count) // 8)


def _split_ids(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + _ID_BATCH_SIZE] for start in range(0, len(ids), _ID_BATCH_SIZE))


def _get_storage_options(directory: StoragePath) -> dict[str, str] | None:
    """Return the endpoint, region and credentials that pyarrow took from an S3 URI, under Lance's names."""
    if directory.scheme != "s3":
        return None
    _, (state,) = directory.filesystem.__reduce__()  # pyarrow has no getters for them
    endpoint = state["endpoint_override"] or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and "://" not in endpoint:
        endpoint = f"{state['scheme']}://{endpoint}"
    options = {
        "aws_access_key_id": state["access_key"],
        "aws_secret_access_key": state["secret_key"],
        "aws_session_token": state["session_token"],
        "aws_region": state["region"],
        "aws_endpoint": endpoint,
        "allow_http": "true" if endpoint and endpoint.startswith("http://") else None,
    }
    return {name: value for name, value in options.items() if value}
