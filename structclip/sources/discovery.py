"""Open the value of --data: a file, a directory or a brace pattern."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from braceexpand import braceexpand

from structclip.errors import StructclipError
from structclip.sources.directories import DatasetDirectory
from structclip.sources.file_sets import NoUsableRowError, combine_readers, open_files
from structclip.sources.records import Columns
from structclip.sources.source import Reader, ReaderOptions, Source
from structclip.sources.table_store import TableStore
from structclip.storage import StoragePath
from structclip.temp_database import explain_database_errors

MAX_PATTERN_FILES = 100_000


@explain_database_errors()
def open_source(
    data: str | StoragePath,
    images: str | None = None,
    columns: Columns = Columns(),  # noqa: B008
    *,
    exclude: Sequence[str] = (),
    encoding: str | None = None,
    is_preview: bool = False,
) -> Source:
    """Return the dataset at `data`, or raise StructclipError if it is unusable or ambiguous.

    Args:
        data: a data file, a dataset directory, or a brace pattern such as `shards/{000..009}.tar`.
        images: the image directory, if the images are not where the format stores them.
        columns: the names of columns that the aliases do not identify.
        exclude: patterns, in gitignore's syntax, of the files and directories to leave out.
        encoding: the encoding of text files that are not UTF-8.
        is_preview: whether to read only the first rows of a large table.
    """
    options = replace(ReaderOptions.from_arguments(images, columns, exclude, encoding), is_preview=is_preview)
    # A URI can contain a pattern's braces only in escaped form.
    is_uri = isinstance(data, str) and "://" in data
    location = StoragePath.from_uri(str(data).replace("{", "%7B").replace("}", "%7D") if is_uri else data)
    if location.is_dir():
        return DatasetDirectory(location, options).open_source()
    store, readers = TableStore(options), []
    results = open_files([location] if location.exists() else _expand_pattern(location), store).values()
    has_usable_file = any(isinstance(result, Reader) for result in results)
    for result in results:
        if isinstance(result, Reader):
            readers.append(result)
        elif has_usable_file and isinstance(result, NoUsableRowError) and result.reader:
            readers.append(result.reader)
        else:
            raise result
    return Source(readers[0].format, location, combine_readers(readers, store))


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
