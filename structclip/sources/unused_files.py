"""List the files of a dataset directory that no reader uses, each with the reason."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

from structclip.images.files import has_image_suffix
from structclip.images.listing import FileEntry, SkippedEntry, get_relative_name
from structclip.sources.formats import DATA_SUFFIXES, NON_CAPTION_FILE
from structclip.sources.records import RejectedRecord
from structclip.sources.samples import TEXT_SUFFIXES
from structclip.sources.source import OUTPUT_MARKERS, Reader, SkippedFilesReader
from structclip.sources.table_store import TableStore
from structclip.storage import StoragePath
from structclip.temp_database import open_temp_database

_MAX_LISTED_FILES_PER_DIRECTORY = 1000
_NOT_DATA = "not a data file"


def open_unused_files(
    root: StoragePath, store: TableStore, readers: Sequence[Reader], reasons: Mapping[str, str]
) -> SkippedFilesReader:
    """Return the skipped records of the files below `root` that `readers` do not use. `reasons` are by path."""
    database = open_temp_database("CREATE TABLE used_paths (path)")
    database.executemany("INSERT INTO used_paths VALUES (?)", ((p,) for r in readers for p in r.iter_used_paths()))
    database.execute("CREATE INDEX used_paths_by_path ON used_paths (path)")
    skipped: list[SkippedEntry] = []
    unreadable_types: Counter[str] = Counter()
    entries = store.file_index.walk_files(root, OUTPUT_MARKERS)
    for directory, siblings in groupby(entries, lambda entry: entry.path.rpartition("/")[0]):
        unused_files, has_used_file = [], False
        for entry in siblings:
            if database.execute("SELECT 1 FROM used_paths WHERE path = ?", (entry.path,)).fetchone():
                has_used_file = True
            elif isinstance(entry, FileEntry):
                unused_files.append(SkippedEntry(entry.path, reasons.get(entry.path) or _explain_unused(entry.path)))
            else:
                skipped.append(entry)
        unreadable_types.update(get_file_type(entry.path) for entry in unused_files if entry.reason == _NOT_DATA)
        if not has_used_file and len(unused_files) > _MAX_LISTED_FILES_PER_DIRECTORY:
            reason = f"none of its {len(unused_files):,} files is part of the dataset"
            unused_files = [SkippedEntry(f"{directory}/", reason)]
        skipped += unused_files
    records = (
        RejectedRecord(get_relative_name(e.path, root) or "./", e.reason, None, "skipped") for e in sorted(skipped)
    )
    return SkippedFilesReader(
        root, store.options, records=tuple(records), unreadable_types=dict(unreadable_types.most_common())
    )


def get_file_type(path: str) -> str:
    """Return the suffix of `path` in lower case, by which unreadable files are counted."""
    return posixpath.splitext(path)[1].lower() or "without a suffix"


def _explain_unused(path: str) -> str:
    name = posixpath.basename(path).lower()
    if has_image_suffix(name):
        return "no usable caption refers to the image"
    if name.endswith(TEXT_SUFFIXES):
        return "not the selected caption file of any image"
    if name.endswith(DATA_SUFFIXES) and not NON_CAPTION_FILE.search(name):
        return "not part of the dataset that was read; give it as another --data if it contains captions"
    return _NOT_DATA
