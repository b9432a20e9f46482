"""Read Parquet files that contain image bytes, image paths, or both."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from structclip.credentials import redact_uri
from structclip.images.files import ImageFile, compute_content_hash
from structclip.images.lookup import normalize_path
from structclip.sources.columns import map_columns
from structclip.sources.errors import MalformedFileError, NoCaptionsError
from structclip.sources.records import Record, RejectedRecord
from structclip.sources.rows import CaptionCollector, Row
from structclip.sources.source import Reader, ReaderOptions
from structclip.sources.table_store import TableStore
from structclip.sources.tables import Table, build_table, find_product_key_column
from structclip.storage import StoragePath

_IMAGE_BATCH_SIZE = 64
_PATH_BATCH_SIZE = 8192
_BUFFER_BYTES = 8 << 20


def open_parquet(file: StoragePath, options: ReaderOptions) -> Table | Reader:
    """Return a streaming reader if `file` contains image bytes, and otherwise its table of paths."""
    with _open_file(file) as parquet_file:
        mapping = map_columns(parquet_file.schema_arrow.names, options.columns, file)
        if not parquet_file.metadata.num_rows:
            raise NoCaptionsError(f"{file} has no rows")
        has_bytes, may_have_paths = _inspect_image_column(parquet_file, mapping.image or "")
    if has_bytes:
        return ParquetReader(file, options, "Parquet", mapping, may_have_paths=may_have_paths)
    # A catalog keeps all of its columns.
    names = mapping.used_names if options.columns.is_caption_required else mapping.all_names
    rows = _read_cells(file, mapping.image, [*names, find_product_key_column(mapping)], _PATH_BATCH_SIZE)
    return build_table("Parquet", ((name, cells) for name, cells, _ in rows), mapping)


@dataclass(frozen=True, kw_only=True)
class ParquetReader(Reader):
    """Streams a file whose image column has bytes. A row without bytes may have a path instead."""

    may_have_paths: bool

    def read(self) -> Iterator[Record]:
        """Read the file twice, so that an image's rows need not be adjacent and only one batch is in memory."""
        collector = CaptionCollector()
        other_rows: list[Row | RejectedRecord] = []
        content_hashes: list[str | None] = []
        for row, data in self._read_rows():
            if data and isinstance(row, Row):
                content_hash = compute_content_hash(data)
                collector.add_row(content_hash, row)
                content_hashes.append(content_hash)
            else:
                other_rows.append(row)
                content_hashes.append(None)
        for record in chain(collector.rejects, self._open_path_rows(other_rows).read()):
            yield replace(record, split=record.split or self.split)
        for key, (row, data) in zip(content_hashes, self._read_rows(), strict=True):
            if key and isinstance(row, Row):
                image = ImageFile(redact_uri(normalize_path(row.image)) or row.name, data=data)
                if captioned_image := collector.pop_record(key, image, self.split):
                    yield captioned_image

    def iter_fingerprint_inputs(self) -> Iterator[str]:
        info = self.location.get_info()
        yield f"{info.size}:{info.mtime_ns}"
        yield from self._open_path_rows().iter_fingerprint_inputs() if self.may_have_paths else ()

    def iter_used_paths(self) -> Iterable[str]:
        return self._open_path_rows().iter_used_paths() if self.may_have_paths else [self.location.path]

    def _open_path_rows(self, rows: Iterable[Row | RejectedRecord] | None = None) -> Reader:
        """Return the reader of `rows`; by default, of the rows that have no bytes."""
        rows = (row for row, data in self._read_rows() if not data) if rows is None else rows
        store = TableStore(self.options)
        return store.merge_tables([store.add_table(Table("Parquet", rows), self.location)])[0]

    def _read_rows(self) -> Iterator[tuple[Row | RejectedRecord, bytes | None]]:
        assert self.mapping is not None
        for name, cells, data in _read_cells(
            self.location, self.mapping.image, self.mapping.used_names, _IMAGE_BATCH_SIZE
        ):
            yield self.mapping.build_row(name, cells), data


@contextmanager
def _open_file(file: StoragePath) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except pa.ArrowInvalid as error:
        raise MalformedFileError(f"{file} is a truncated or corrupt Parquet file: {error}") from None


def _read_cells(
    file: StoragePath, image_column: str | None, columns: Iterable[str | None], batch_size: int
) -> Iterator[tuple[str, dict[str, Any], bytes | None]]:
    """Yield each row's name, its cells with a path or None as the image, and its image bytes if it has them."""
    with _open_file(file) as parquet_file:
        batches = parquet_file.iter_batches(
            batch_size, columns=list(dict.fromkeys(filter(None, columns))), use_threads=False
        )
        for number, cells in enumerate((cells for batch in batches for cells in batch.to_pylist()), 1):
            image: Any = cells[image_column]
            data = None
            if isinstance(image, list) and len(image) == 1:
                image = image[0]
            if isinstance(image, dict):
                image, data = image.get("path"), image.get("bytes")
            elif isinstance(image, bytes):
                image, data = None, image
            cells[image_column] = image
            yield f"{file.name} row {number}", cells, data


def _inspect_image_column(parquet_file: pq.ParquetFile, column: str) -> tuple[bool, bool]:
    """Return, from the footer alone, whether `column` may contain bytes and whether some rows may have only a path."""
    column_type = parquet_file.schema_arrow.field(column).type
    if pa.types.is_list(column_type) or pa.types.is_large_list(column_type):
        column_type = column_type.value_type
    if not pa.types.is_struct(column_type):
        return column_type in (pa.binary(), pa.large_binary(), pa.binary_view()), False
    groups = (parquet_file.metadata.row_group(index) for index in range(parquet_file.num_row_groups))
    chunks = [
        chunk
        for group in groups
        for chunk in map(group.column, range(group.num_columns))
        if chunk.path_in_schema.startswith(f"{column}.") and chunk.path_in_schema.endswith(".bytes")
    ]
    null_counts = [chunk.statistics.null_count if chunk.statistics else None for chunk in chunks]
    has_bytes = any(count != chunk.num_values for count, chunk in zip(null_counts, chunks, strict=True))
    return has_bytes, any(count != 0 for count in null_counts)
