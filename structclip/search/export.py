"""The Parquet file in an output of `embed`: a copy of the index's rows, without their patches."""

from __future__ import annotations

import json
import re
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from structclip.search.rows import NO_PATCHES, RowFields, build_rows, build_schema, read_features
from structclip.search.store import RowStore
from structclip.storage import StoragePath

_PART_NAME = re.compile(r"part-\d{6}\.parquet")
_FIELDS = ["id", "embedding", "path", "size_and_mtime"]
_ROW_GROUP_SIZE = 16_384


def export_parquet(store: RowStore) -> None:
    """Replace the Parquet files of `store` with one. A catalog column with a field's name gets a prefix."""
    snapshot, file = store.load_snapshot(), store.directory / "part-000000.parquet"
    ids, columns = snapshot.rows["id"].tolist(), {}
    for name in dict.fromkeys(name for values in snapshot.catalog_values for name in values):
        cells = [values.get(name) for values in snapshot.catalog_values]
        if name != "id" or list(map(str, cells)) != ids:
            columns[f"catalog_{name}" if name in _FIELDS else name] = _build_array(cells)
    fields = [build_schema(store.metadata.embedding_dim).field(name) for name in _FIELDS]
    schema = pa.schema([*fields, *((name, array.type) for name, array in columns.items())])
    with file.open_atomic_write() as stream, pq.ParquetWriter(stream, schema, use_dictionary=False) as writer:
        for start in range(0, len(ids), _ROW_GROUP_SIZE):
            rows = snapshot.rows.iloc[start : start + _ROW_GROUP_SIZE]
            embeddings = list(snapshot.read_features(rows.index.tolist()).embeddings.numpy())
            arrays = [embeddings if name == "embedding" else rows[name].tolist() for name in _FIELDS]
            writer.write(pa.table([*arrays, *(a.slice(start, len(rows)) for a in columns.values())], schema=schema))
    for part in _list_parts(store.directory):  # format 1 has several
        if part != file:
            part.delete()


def restore_from_parquet(store: RowStore) -> list[str]:
    """Copy the Parquet rows into an empty index, so that the export keeps them. Return warnings of corrupt files."""
    warnings, tables, is_empty = [], [], store.load_snapshot().rows.empty
    for part in _list_parts(store.directory):
        try:
            with part.open() as file:
                rows = pq.ParquetFile(file).read(_FIELDS if is_empty else [])
        except pa.ArrowException as error:
            warnings.append(f"{part} is corrupt ({error}), and is written again")
            continue
        if is_empty and len(rows):
            fields = [RowFields(**row, patch_area=NO_PATCHES) for row in rows.drop_columns("embedding").to_pylist()]
            tables.append(build_rows(fields, read_features(rows)))
    if tables:
        store.add_rows(pa.concat_tables(tables))
    return warnings


def _list_parts(directory: StoragePath) -> list[StoragePath]:
    return [file for file in directory.list_files() if _PART_NAME.fullmatch(file.name)]


def _build_array(cells: list[Any]) -> pa.Array:
    """Objects and cells of mixed types become JSON text."""
    try:
        if "struct" not in str((array := pa.array(cells)).type):
            return array
    except (pa.ArrowException, OverflowError, UnicodeError):
        pass
    return pa.array([None if cell is None else json.dumps(cell) for cell in cells])
