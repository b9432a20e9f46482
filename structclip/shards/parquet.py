"""Parquet files with checksums and small row groups, from which single rows can be read."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from structclip.storage import StoragePath

# Small row groups let a worker read only the images of its own batches.
ROWS_PER_GROUP = 16
# pyarrow raises a plain OSError both for corrupt content and for a storage outage.
_STORAGE_ERROR = re.compile(r"AWS Error|\[errno|Errno|google::cloud")


def write_parquet(file: StoragePath, table: pa.Table, **options: Any) -> None:
    with file.open_atomic_write() as stream:
        pq.write_table(
            table, stream, row_group_size=ROWS_PER_GROUP, write_statistics=False, write_page_checksum=True, **options
        )


def read_parquet_rows(
    file: StoragePath,
    columns: Sequence[str] | None,
    rows: np.ndarray | int | None,
    build_error: Callable[[str], Exception],
) -> pa.Table:
    """Return `columns` of `rows`, in that order. An int is a row group, and None means all. See `open_parquet`."""
    with open_parquet(file, build_error) as reader:
        if rows is None:
            return reader.read(columns, use_threads=False)
        if isinstance(rows, int):
            return reader.read_row_group(rows, columns, use_threads=False)
        groups, group_of_row = np.unique(rows // ROWS_PER_GROUP, return_inverse=True)
        table = reader.read_row_groups(groups.tolist(), columns, use_threads=False)
        return table.take(group_of_row * ROWS_PER_GROUP + rows % ROWS_PER_GROUP)


@contextmanager
def open_parquet(file: StoragePath, build_error: Callable[[str], Exception]) -> Iterator[pq.ParquetFile]:
    """Yield a reader that verifies checksums. A corrupt or missing file raises `build_error`."""
    try:
        with file.open() as stream:
            # Pre-buffering joins neighboring columns into one request, and issues the requests concurrently.
            yield pq.ParquetFile(stream, page_checksum_verification=True, pre_buffer=not file.is_local)
    except FileNotFoundError:
        raise build_error("the file is missing") from None
    except (pa.ArrowInvalid, OSError) as error:
        if _STORAGE_ERROR.search(str(error)):
            raise
        raise build_error(str(error).strip()) from None
