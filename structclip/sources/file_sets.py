"""Open several data files as one dataset."""

from __future__ import annotations

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from structclip.errors import StructclipError
from structclip.sources.coco import get_coco_directory
from structclip.sources.errors import MalformedFileError, MissingColumnError, NoCaptionsError
from structclip.sources.formats import CONTAINER_SUFFIXES, open_data_file
from structclip.sources.source import Reader
from structclip.sources.splits import SPLIT_NAMES, infer_file_splits
from structclip.sources.streamed_table import StreamedTableReader
from structclip.sources.table_reader import ImageLookup, NoUsableRowError, TableReader, combine_tables
from structclip.storage import StoragePath

_SPLIT_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(SPLIT_NAMES)})(?![a-z])")
# A zero-padded number or a word such as "part" marks a shard. "v2" and "2024" mark versions of the same data.
_SHARD_NUMBER = re.compile(r"(?<![\dv])0\d|(?:part|shard|chunk|batch)[-_ ]?\d")


@dataclass
class FileSet:
    """The readers of the usable files, and the error of each other file."""

    readers: list[Reader] = field(default_factory=list)
    errors: dict[StoragePath, StructclipError] = field(default_factory=dict)


def open_files(files: Sequence[StoragePath], lookup: ImageLookup, exhaustive: bool = True) -> FileSet:
    """Open each of `files`. Of containers whose names differ only in digits, only the first is validated.

    `exhaustive` permits reading a whole container to validate it while no other file is usable.
    """
    file_set = FileSet()
    validation_errors: dict[str, StructclipError | None] = {}
    for file in sorted(files, key=lambda file: file.name.lower().endswith(CONTAINER_SUFFIXES)):
        pattern = re.sub(r"\d+", "0", file.path)
        try:
            reader = open_data_file(file, lookup)
            if pattern not in validation_errors:
                try:
                    reader = reader.validate(exhaustive and all(map(_is_container, file_set.readers)))
                    validation_errors[pattern] = None
                except NoCaptionsError:
                    raise
                except StructclipError as error:
                    validation_errors[pattern] = error
            if validation_error := validation_errors[pattern]:
                raise validation_error
            file_set.readers.append(reader)
        except StructclipError as error:
            # The traceback would keep the file's parsed contents in memory.
            file_set.errors[file] = error.with_traceback(None)
    return file_set


def include_failed_parts(file_set: FileSet) -> None:
    """Raise the error of an unusable file that belongs to the dataset, or add its reader if it only has rejects.

    A file belongs to the dataset if it is named like a usable one, apart from numbers and split names, or if
    it is the only one named "captions".
    """
    readers_by_pattern = {_get_name_pattern(reader.location): reader for reader in file_set.readers}
    first_reader = file_set.readers[0]
    usable_paths = [reader.location.path for reader in readers_by_pattern.values()]
    has_caption_name = any("caption" in reader.location.name.lower() for reader in file_set.readers)
    for file, error in list(file_set.errors.items()):
        sibling = readers_by_pattern.get(_get_name_pattern(file))
        if sibling is None and file.suffix == first_reader.location.suffix:
            sibling = first_reader if all(infer_file_splits([*usable_paths, file.path])) else None
        if sibling is None:
            is_unreadable = isinstance(error, MalformedFileError | MissingColumnError)
            if is_unreadable and file.stem.lower() in ("caption", "captions") and not has_caption_name:
                raise error
        elif isinstance(error, NoUsableRowError) and error.reader:
            if get_coco_directory(file):  # COCO's annotations come in one archive, and each split's images in another.
                continue
            file_set.readers.append(error.reader)
            del file_set.errors[file]
        elif not _lacks_only_captions(error, sibling):
            raise error


def load_overlapping_tables(readers: Sequence[Reader], lookup: ImageLookup) -> list[Reader]:
    """Return `readers` with each streamed table parsed into memory, unless no other file can share its split.

    Files of one split are compared and merged by image, which needs all of their paths.
    """
    splits = infer_file_splits([reader.location.path for reader in readers])
    split_counts = Counter(splits)
    return [
        reader.load(lookup)
        if isinstance(reader, StreamedTableReader)
        and len(readers) > 1
        and (None in split_counts or split_counts[split] > 1)
        else reader
        for reader, split in zip(readers, splits, strict=True)
    ]


def combine_readers(readers: Sequence[Reader]) -> list[Reader]:
    """Return `readers` with the splits that their file names and image directories declare."""
    splits = infer_file_splits([reader.location.path for reader in readers])
    readers = [replace(reader, split=split) for reader, split in zip(readers, splits, strict=True)]
    tables = iter(combine_tables([reader for reader in readers if isinstance(reader, TableReader)]))
    return [next(tables) if isinstance(reader, TableReader) else reader for reader in readers]


def find_alternative_files(readers: Sequence[Reader]) -> tuple[StoragePath, StoragePath] | None:
    """Return two files that may be versions of the same data instead of parts of one dataset, if there are any."""
    first_reader = readers[0]
    coco_years = {(get_coco_directory(reader.location) or "")[-4:]: reader for reader in readers}
    formats = {reader.format if _is_container(reader) else "": reader for reader in readers}
    for groups in (coco_years, formats):
        if len(groups) > 1:
            first, second, *_ = groups.values()
            return first.location, second.location
    if len(readers) == 1 or _is_container(first_reader):
        return None
    splits = infer_file_splits([reader.location.path for reader in readers])
    # Apart from splits, the parts of a dataset name their caption column alike; a table of notes does not.
    caption_columns = {reader.mapping and reader.mapping.captions[0].casefold(): reader for reader in readers}
    if len(caption_columns) > 1 and not all(splits):
        first, second, *_ = caption_columns.values()
        return first.location, second.location
    owners: dict[str, int] = {}
    for index, reader in enumerate(readers):
        if not isinstance(reader, TableReader):  # A table that is still streamed is the only file of its split.
            continue
        shared_counts = Counter(owners.setdefault(path, index) for path in reader.images.iter_paths())
        image_count = shared_counts.total()
        for other_index, shared_count in shared_counts.items():
            other_file = readers[other_index].location
            is_other_split = splits[index] and splits[other_index] and splits[index] != splits[other_index]
            if other_index == index or is_other_split or get_coco_directory(other_file):
                continue
            if _get_name_pattern(other_file) != _get_name_pattern(reader.location):
                return other_file, reader.location
            # The rows of one image may continue in the next file.
            is_continuation = shared_count == 1 < image_count
            if not is_continuation and not _SHARD_NUMBER.search(other_file.name.lower()):
                return other_file, reader.location
    return None


def _is_container(reader: Reader) -> bool:
    return not isinstance(reader, TableReader | StreamedTableReader)


def _get_name_pattern(file: StoragePath) -> str:
    """Return the path of `file` with placeholders for numbers and split names."""
    return re.sub(r"\d+", "0", _SPLIT_WORD.sub("*", posixpath.normpath(file.path).lower()))


def _lacks_only_captions(error: StructclipError, sibling: Reader) -> bool:
    """Return whether a file that failed with `error` is an unlabelled part of the dataset of `sibling`."""
    if isinstance(error, MissingColumnError) and error.column_names and sibling.mapping:
        mapping = sibling.mapping
        return set(error.column_names) <= set(mapping.all_names) - set(mapping.captions)
    return isinstance(error, NoCaptionsError)
