"""Read Parquet files that contain image bytes, image paths, or both."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from structclip.credentials import redact_uri
from structclip.images.files import ImageFile, compute_content_hash
from structclip.images.lookup import UnresolvedImage, normalize_path
from structclip.sources.columns import ColumnMapping, map_columns
from structclip.sources.errors import MalformedFileError, NoCaptionsError
from structclip.sources.records import Record, RejectedRecord
from structclip.sources.rows import CaptionCollector, Row
from structclip.sources.source import Reader
from structclip.sources.table_reader import ImageLookup, open_table, resolve_rows
from structclip.sources.tables import build_table, find_product_key_column
from structclip.storage import StoragePath

_IMAGE_BATCH_SIZE = 64
_PATH_BATCH_SIZE = 8192
_BUFFER_BYTES = 8 << 20


def open_parquet(file: StoragePath, lookup: ImageLookup) -> Reader:
    """Return a streaming reader if `file` contains image bytes, and otherwise read it as a table of paths."""
    with _open_file(file) as parquet_file:
        mapping = map_columns(parquet_file.schema_arrow.names, lookup.options.columns, file)
        if not parquet_file.metadata.num_rows:
            raise NoCaptionsError(f"{file} has no rows")
        has_bytes, may_have_paths = _inspect_image_column(parquet_file, mapping.image or "")
        if has_bytes:
            return ParquetReader(file, lookup.options, "Parquet", mapping, may_have_paths=may_have_paths)
        items = ((name, cells) for name, cells, _ in _read_cells(parquet_file, file, mapping, _PATH_BATCH_SIZE))
        return open_table(build_table("Parquet", items, mapping), file, lookup)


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
        path_records = list(resolve_rows(other_rows, self.location, ImageLookup(self.options), collector.rejects))
        other_records: list[Record] = [*collector.rejects, *path_records]
        for record in other_records:
            yield replace(record, split=record.split or self.split)
        for key, (row, data) in zip(content_hashes, self._read_rows(), strict=True):
            if key and isinstance(row, Row):
                image = ImageFile(redact_uri(normalize_path(row.image)) or row.name, data=data)
                if captioned_image := collector.pop_record(key, image, self.split):
                    yield captioned_image

    def iter_fingerprint_inputs(self) -> Iterator[str]:
        info = self.location.get_info()
        yield f"{info.size}:{info.mtime_ns}"
        for result in self._path_results:
            yield result.size_and_mtime if isinstance(result, ImageFile) else result.reason

    def iter_used_paths(self) -> Iterator[str]:
        yield self.location.path
        for result in self._path_results:
            if isinstance(result, ImageFile) and result.location:
                yield result.location.path

    @cached_property
    def _path_results(self) -> list[ImageFile | UnresolvedImage]:
        if not self.may_have_paths:
            return []
        paths = (normalize_path(row.image) for row, data in self._read_rows() if isinstance(row, Row) and not data)
        return list(ImageLookup(self.options).resolve_paths(self.location, filter(None, paths)).values())

    def _read_rows(self) -> Iterator[tuple[Row | RejectedRecord, bytes | None]]:
        assert self.mapping is not None
        with _open_file(self.location) as parquet_file:
            for name, cells, data in _read_cells(parquet_file, self.location, self.mapping, _IMAGE_BATCH_SIZE):
                yield self.mapping.build_row(name, cells), data


@contextmanager
def _open_file(file: StoragePath) -> Iterator[pq.ParquetFile]:
    try:
        with file.open() as stream:
            yield pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    except pa.ArrowInvalid as error:
        raise MalformedFileError(f"{file} is a truncated or corrupt Parquet file: {error}") from None


def _read_cells(
    parquet_file: pq.ParquetFile, file: StoragePath, mapping: ColumnMapping, batch_size: int
) -> Iterator[tuple[str, dict[str, Any], bytes | None]]:
    """Yield each row's name, its cells with a path or None as the image, and its image bytes if it has them."""
    columns = list(dict.fromkeys(filter(None, [*mapping.used_names, find_product_key_column(mapping)])))
    batches = parquet_file.iter_batches(batch_size, columns=columns, use_threads=False)
    for number, cells in enumerate((cells for batch in batches for cells in batch.to_pylist()), 1):
        image, data = cells[mapping.image], None
        if isinstance(image, list) and len(image) == 1:
            image = image[0]
        if isinstance(image, dict):
            data = image.get("bytes")
            image = image.get("path")
        elif isinstance(image, bytes):
            image, data = None, image
        cells[mapping.image] = image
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
