"""Find the dataset in a directory, and account for every other file in it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from structclip.errors import StructclipError
from structclip.images.files import has_image_suffix
from structclip.images.listing import MAX_DEPTH, DirectoryCache, FileEntry, get_relative_name, scan_files
from structclip.sources.errors import MissingColumnError
from structclip.sources.file_sets import (
    FileSet,
    combine_readers,
    find_alternative_files,
    include_failed_parts,
    load_overlapping_tables,
    open_files,
)
from structclip.sources.formats import (
    CONTAINER_SUFFIXES,
    DATA_SUFFIXES,
    FORMAT_NAMES,
    NON_CAPTION_FILE,
    UNSUPPORTED_SPREADSHEET_SUFFIXES,
    select_line_format,
)
from structclip.sources.records import CaptionedImage
from structclip.sources.samples import TEXT_SUFFIXES, list_text_suffixes
from structclip.sources.sidecars import SidecarReader, open_sidecars
from structclip.sources.source import Reader, ReaderOptions, SkippedFilesReader, Source
from structclip.sources.splits import parse_directory_split
from structclip.sources.streamed_table import StreamedTableReader
from structclip.sources.table_reader import ImageLookup
from structclip.sources.unused_files import DeferredSkippedFilesReader, is_output_directory, iter_unused_files
from structclip.storage import StoragePath

_DATA_DIRECTORY_NAMES = ("annotations", "data")
# Sidecar files have the other suffixes of a streamed table, so examining those would cost a second full listing.
_LARGE_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_COMPARED_SIDECAR_COUNT = 20


class DatasetDirectory:
    """The files below `directory`, which is listed once."""

    def __init__(self, directory: StoragePath, options: ReaderOptions) -> None:
        self._directory = directory
        self._options = replace(options, data_directory=directory)
        self._cache = DirectoryCache()
        self._lookup = ImageLookup(self._options, self._cache)
        self._text_suffixes = list_text_suffixes(options.columns)
        self._entries = self._list_entries()

    def open_source(self) -> Source:
        """Return the dataset. Raises StructclipError if there is none, or if there is more than one."""
        sidecar_error = None
        try:
            sidecars = self._open_sidecars()
        except StructclipError as error:
            sidecars, sidecar_error = [], error
        caption_names = self._options.columns.get_names("caption")
        is_suffix_requested = bool(sidecars and caption_names) and all(name.startswith(".") for name in caption_names)
        file_set = FileSet() if is_suffix_requested else self._open_data_files(bool(sidecars or sidecar_error))

        readers: Sequence[Reader] = sidecars
        if file_set.readers:
            include_failed_parts(file_set)
            readers = load_overlapping_tables(file_set.readers, self._lookup)
            if alternatives := find_alternative_files(readers):
                raise self._build_ambiguity_error(alternatives)
            readers = combine_readers(sorted(readers, key=_get_sort_key))
            if sidecars and (not caption_names or sidecars[0].requested.caption):
                self._require_same_captions(readers, sidecars)
            if sidecar_error and not self._covers_most_images(readers):
                raise sidecar_error
        elif not sidecars:
            raise sidecar_error or self._select_error(file_set)
        return Source(readers[0].format, self._directory, [*readers, self._open_unused_files(readers, file_set)])

    def _list_entries(self) -> list[FileEntry]:
        """Return the files below the directory. Beside a large table, images are omitted unless one has a sidecar."""
        if self._directory.is_local and self._has_large_table():
            entries = self._walk_files(DirectoryCache(lambda name: not has_image_suffix(name)))
            if not self._may_have_sidecars(entries):
                return entries
        return self._walk_files(self._cache)

    def _walk_files(self, cache: DirectoryCache) -> list[FileEntry]:
        return list(cache.walk_files(self._directory, is_excluded=lambda other: is_output_directory(other, cache)))

    def _has_large_table(self) -> bool:
        cache = DirectoryCache(lambda name: name.lower().endswith(_LARGE_TABLE_SUFFIXES))
        entries = cache.walk_files(self._directory, is_excluded=lambda other: not _is_data_directory(other.name))
        return any(select_line_format(replace(self._directory, path=entry.path)) for entry in entries)

    def _may_have_sidecars(self, entries: Sequence[FileEntry]) -> bool:
        """Return whether the name of an image and that of a text file in `entries` agree up to the first dot."""
        text_paths = (entry.path for entry in entries if entry.path.lower().endswith(self._text_suffixes))
        if not (prefixes := {path.rpartition("/")[2].partition(".")[0] for path in text_paths}):
            return False
        root = self._options.images or self._directory
        return any(
            scan_files(root, MAX_DEPTH, lambda name: name.partition(".")[0] in prefixes and has_image_suffix(name))
        )

    def _get_name(self, path: str) -> str:
        return get_relative_name(path, self._directory)

    def _open_sidecars(self) -> list[SidecarReader]:
        if not any(entry.path.lower().endswith(self._text_suffixes) for entry in self._entries):
            return []
        images = self._options.images
        image_entries = list(self._cache.walk_files(images)) if images else self._entries
        return open_sidecars(self._directory, self._entries, image_entries, self._options)

    def _open_data_files(self, has_sidecars: bool) -> FileSet:
        """Open the data files in the conventional directories or, if there is no other data, in all directories."""
        image_paths = {entry.path for entry in self._entries if has_image_suffix(entry.path)}
        if self._options.images and has_sidecars:
            names = (
                get_relative_name(entry.path, self._options.images)
                for entry in self._cache.walk_files(self._options.images)
            )
            image_paths.update(f"{self._directory.path}/{name}" for name in names if has_image_suffix(name))
        image_stems = image_paths | {path.rpartition(".")[0] for path in image_paths}
        conventional_files: list[StoragePath] = []
        other_files: list[StoragePath] = []
        data_suffixes, sidecar_suffixes = DATA_SUFFIXES + UNSUPPORTED_SPREADSHEET_SUFFIXES, (*TEXT_SUFFIXES, ".json")
        for entry in self._entries:
            if entry.path in image_paths:
                continue
            if entry.path.rpartition(".")[0] in image_stems and entry.path.lower().endswith(sidecar_suffixes):
                continue
            directory, _, name = self._get_name(entry.path).lower().rpartition("/")
            if not name.endswith(data_suffixes) or NON_CAPTION_FILE.search(name):
                continue
            parts = directory.split("/") if directory else []
            is_conventional = all(part in _DATA_DIRECTORY_NAMES for part in parts) or any(
                map(parse_directory_split, parts)
            )
            (conventional_files if is_conventional else other_files).append(replace(self._directory, path=entry.path))
        file_set = open_files(conventional_files, self._lookup, exhaustive=not has_sidecars)
        if file_set.readers:
            self._require_no_larger_dataset(file_set.readers, other_files)
        if file_set.readers or has_sidecars:
            return file_set
        other_set = open_files(other_files, self._lookup)
        return FileSet(other_set.readers, file_set.errors | other_set.errors)

    def _covers_most_images(self, readers: Sequence[Reader]) -> bool:
        used_count = _count_images(readers)
        return used_count is None or 2 * used_count >= sum(
            has_image_suffix(entry.path) for entry in self._walk_files(self._cache)
        )

    def _require_no_larger_dataset(self, readers: Sequence[Reader], other_files: Sequence[StoragePath]) -> None:
        """Raise if the tables in `readers` cover few images, and `other_files` contain a larger dataset."""
        used_count = _count_images(readers)
        has_containers = any(file.name.lower().endswith(CONTAINER_SUFFIXES) for file in other_files)
        if used_count is None or (self._covers_most_images(readers) and not has_containers):
            return
        tables = [file for file in other_files if file.suffix != ".txt" or "caption" in file.name.lower()]
        other_readers = open_files(tables, self._lookup, exhaustive=False).readers
        other_count = _count_images(other_readers)
        if other_count is None or other_count > used_count:
            raise self._build_ambiguity_error((readers[0].location, other_readers[0].location))

    def _build_ambiguity_error(self, files: Sequence[StoragePath]) -> StructclipError:
        names = ", ".join(self._get_name(file.path) for file in files)
        return StructclipError(
            f"{self._directory} contains more than one caption file ({names}): give one of them as --data"
        )

    def _require_same_captions(self, readers: Sequence[Reader], sidecars: Sequence[SidecarReader]) -> None:
        """Raise unless the data files cover every image that has a sidecar, with the same captions in a sample."""
        used_paths = {path for reader in readers for path in reader.iter_used_paths()}
        images = (image for reader in sidecars for image in reader.images if not image.reject_reason)
        if all(image.image.path in used_paths for image in images):
            # Photo libraries export JSON files whose title or description is not meant as a caption.
            if all(
                sidecar.path.lower().endswith(".json")
                for image in sidecars[0].images
                for sidecar in image.sidecars.values()
            ):
                return
            sample = islice(
                (record for record in sidecars[0].read() if isinstance(record, CaptionedImage)), _COMPARED_SIDECAR_COUNT
            )
            expected = {record.image.location: _join_captions(record) for record in sample}
            records = (record for reader in readers for record in reader.read() if isinstance(record, CaptionedImage))
            if all(
                expected[record.image.location] == _join_captions(record)
                for record in records
                if record.image.location in expected
            ):
                return
        assert sidecars[0].mapping is not None
        field = sidecars[0].mapping.captions[0]
        name = self._get_name(readers[0].location.path)
        raise StructclipError(
            f"{self._directory} has captions both in {name} and in a file beside each image: "
            f"give {name} as --data, or choose the files beside the images with --caption-column .{field}"
        )

    def _select_error(self, file_set: FileSet) -> StructclipError:
        """Return the error of the file that most probably is the user's caption file."""

        def rank_file(file: StoragePath) -> tuple[bool, bool, bool, bool, str]:
            has_caption_name = re.search("caption|metadata|token|dataset", file.name.lower())
            is_tar = ".tar" in file.name or file.suffix == ".tgz"
            lacks_columns = isinstance(file_set.errors[file], MissingColumnError)
            return not is_tar, lacks_columns, not has_caption_name, file.suffix == ".txt", file.path

        files = [file for file in file_set.errors if file.suffix != ".txt" or not _is_documentation(file, file_set)]
        if files:
            return file_set.errors[min(files, key=rank_file)]
        return StructclipError(
            f"{self._directory} contains no captions: it needs a .txt file beside each image "
            f"(or the images in --images), or {FORMAT_NAMES}"
        )

    def _open_unused_files(self, readers: Sequence[Reader], file_set: FileSet) -> SkippedFilesReader:
        reasons = {file.path: str(error).replace(str(file), "it", 1) for file, error in file_set.errors.items()}
        if any(isinstance(reader, StreamedTableReader) for reader in readers):
            return DeferredSkippedFilesReader(self._directory, self._options, readers=tuple(readers), reasons=reasons)
        records = tuple(iter_unused_files(self._directory, self._cache, readers, reasons))
        return SkippedFilesReader(self._directory, self._options, records=records)


def _is_data_directory(name: str) -> bool:
    return name.lower() in _DATA_DIRECTORY_NAMES or bool(parse_directory_split(name))


def _count_images(readers: Sequence[Reader]) -> int | None:
    """Return the number of images of `readers`, or None if one of them is streamed."""
    counts = [reader.count_images_by_split() for reader in readers]
    return None if None in counts else sum(count.total() for count in counts if count)


def _get_sort_key(reader: Reader) -> list[str]:
    return reader.location.path.split("/")


def _join_captions(record: CaptionedImage) -> str:
    return " ".join(caption.text for caption in record.captions)


def _is_documentation(file: StoragePath, file_set: FileSet) -> bool:
    """Return whether the text file `file` failed without resembling a table, like a README or a single caption."""
    error = file_set.errors[file]
    return (
        isinstance(error, MissingColumnError)
        and bool(error.column_names)
        and not re.search("caption|metadata", file.name.lower())
    )
