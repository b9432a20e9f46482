"""Open the value of --data: a file, a directory or a brace pattern."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

from braceexpand import braceexpand

from structclip.errors import StructclipError
from structclip.sources.directories import DatasetDirectory
from structclip.sources.file_sets import combine_readers, load_overlapping_tables, open_files
from structclip.sources.records import Columns
from structclip.sources.source import ReaderOptions, Source
from structclip.sources.table_reader import ImageLookup, NoUsableRowError
from structclip.storage import StoragePath

MAX_PATTERN_FILES = 100_000


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Listings are millions of objects without cycles, and scanning them takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_pause_garbage_collection()
def open_source(data: str | StoragePath, images: str | None = None, columns: Columns = Columns()) -> Source:  # noqa: B008
    """Return the dataset at `data`, or raise StructclipError if it is unusable or ambiguous.

    Args:
        data: a data file, a dataset directory, or a brace pattern such as `shards/{000..009}.tar`.
        images: the image directory, if the images are not where the format stores them.
        columns: the names of columns that the aliases do not identify.
    """
    options = ReaderOptions(StoragePath.from_uri(images) if images else None, columns)
    if options.images and not options.images.is_dir():
        raise StructclipError(f"--images {options.images} is not a directory")
    # A URI can contain a pattern's braces only in escaped form.
    is_uri = isinstance(data, str) and "://" in data
    location = StoragePath.from_uri(str(data).replace("{", "%7B").replace("}", "%7D") if is_uri else data)
    if location.is_dir():
        return DatasetDirectory(location, options).open_source()
    files = [location] if location.exists() else _expand_pattern(location)
    lookup = ImageLookup(options)
    file_set = open_files(files, lookup)
    readers = {reader.location: reader for reader in file_set.readers}
    for file, error in file_set.errors.items():
        if not (file_set.readers and isinstance(error, NoUsableRowError) and error.reader):
            raise error
        readers[file] = error.reader
    ordered_readers = load_overlapping_tables([readers[file] for file in files], lookup)
    return Source(file_set.readers[0].format, location, combine_readers(ordered_readers))


def _expand_pattern(pattern: StoragePath) -> list[StoragePath]:
    try:
        paths = list(islice(braceexpand(pattern.path), MAX_PATTERN_FILES + 1))
    except ValueError:  # Unbalanced braces are part of a name.
        paths = [pattern.path]
    if len(paths) > MAX_PATTERN_FILES:
        raise StructclipError(f"{pattern} expands to more than {MAX_PATTERN_FILES} files")
    for path, info in zip(paths, pattern.filesystem.get_file_info(paths), strict=True):
        if not info.is_file:
            raise StructclipError(f"{replace(pattern, path=path)} does not exist: check --data")
    return [replace(pattern, path=path) for path in dict.fromkeys(paths)]
