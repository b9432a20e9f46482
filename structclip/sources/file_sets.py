"""Open several data files as one dataset."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from structclip.errors import StructclipError
from structclip.images.files import IMAGE_NOT_FOUND
from structclip.sources.caption_text import CAPTION_EMPTY
from structclip.sources.errors import NoCaptionsError
from structclip.sources.formats import TAR_SUFFIXES, parse_data_file
from structclip.sources.source import Reader
from structclip.sources.splits import infer_directory_splits, infer_file_splits
from structclip.sources.table_store import TableReader, TableStore
from structclip.sources.tables import Table
from structclip.storage import StoragePath

OpenedFiles = dict[StoragePath, Reader | StructclipError]
"""The reader of each usable file, and the error of each other file."""


class NoUsableRowError(StructclipError):
    """A table has the required columns, and all of its rows are rejected. `reader` yields those rejects."""

    def __init__(self, message: str, reader: Reader | None = None) -> None:
        super().__init__(message)
        self.reader = reader


def open_files(files: Sequence[StoragePath], store: TableStore, exhaustive: bool = True) -> OpenedFiles:
    """Open each of `files`. Of tars whose names differ only in digits, only the first is validated.

    `exhaustive` permits reading a whole tar to validate it while no table is usable.
    """
    results: OpenedFiles = {}
    first_files: dict[str, StoragePath] = {}
    has_table = False
    for file in sorted(files, key=lambda file: file.name.lower().endswith(TAR_SUFFIXES)):
        pattern = re.sub(r"\d+", "0", file.path)
        try:
            reader = parse_data_file(file, store.options)
            if isinstance(reader, Table):
                reader, has_table = _require_usable_row(store.add_table(reader, file)), True
            elif (first_file := first_files.setdefault(pattern, file)) == file:
                reader = reader.validate(exhaustive and not has_table)
            elif isinstance(error := results[first_file], StructclipError):
                raise error
            results[file] = reader
        except StructclipError as file_error:
            # The traceback would keep the file's parsed contents in memory.
            results[file] = file_error.with_traceback(None)
            if isinstance(file_error, NoCaptionsError):  # The next file may have some.
                first_files.pop(pattern, None)
    return {file: results[file] for file in files}


def combine_readers(readers: Sequence[Reader], store: TableStore) -> list[Reader]:
    """Return `readers` with merged tables, and with the splits that file names and image directories declare."""
    splits = infer_file_splits([reader.location.path for reader in readers])
    readers = [replace(reader, split=split) for reader, split in zip(readers, splits, strict=True)]
    tables = store.merge_tables([reader for reader in readers if isinstance(reader, TableReader)])
    directory_splits = infer_directory_splits(directory for table in tables for directory, _ in table.image_counts)
    merged = {table.location: replace(table, directory_splits=directory_splits) for table in tables}
    return [merged.get(reader.location, reader) for reader in readers]


def _require_usable_row(reader: TableReader) -> TableReader:
    if reader.has_usable_row:
        return reader
    rejects, file = reader.store.iter_rejects, reader.location
    if not (first := min(rejects(reader.table_id), key=lambda reject: reject.kind == "skipped", default=None)):
        raise NoCaptionsError(f"{file} has no rows")
    fix = "; give the image directory with --images" if first.reason == IMAGE_NOT_FOUND else ""
    message = f"{file} has no usable row; the first is {first.name!r}: {first.reason}{fix}"
    if all(reject.reason == CAPTION_EMPTY or reject.kind == "skipped" for reject in rejects(reader.table_id)):
        raise NoCaptionsError(message)
    raise NoUsableRowError(message, reader)
