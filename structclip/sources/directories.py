"""Find the dataset in a directory. If it could be read in two ways, the error lists the candidate files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from structclip.errors import StructclipError
from structclip.images.files import has_image_suffix
from structclip.images.listing import FileEntry, get_relative_name, get_sort_key
from structclip.sources.coco import get_coco_directory
from structclip.sources.errors import MissingColumnError, NoCaptionsError
from structclip.sources.file_sets import NoUsableRowError, OpenedFiles, combine_readers, open_files
from structclip.sources.formats import DATA_SUFFIXES, FORMAT_NAMES, NON_CAPTION_FILE
from structclip.sources.records import CaptionedImage
from structclip.sources.samples import list_text_suffixes
from structclip.sources.sidecars import SidecarReader, open_sidecars
from structclip.sources.source import OUTPUT_MARKERS, Reader, ReaderOptions, Source
from structclip.sources.splits import SPLIT_NAMES, infer_file_splits, parse_directory_split
from structclip.sources.table_store import TableReader, TableStore
from structclip.sources.unused_files import open_unused_files
from structclip.storage import StoragePath

_MAX_NAMED_FILES = 6
_COMPARED_SIDECAR_COUNT = 20
_SPLIT_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(SPLIT_NAMES)})(?![a-z])")
_SHARD_NUMBER = re.compile(r"(?<![\dv])0\d+|(?:part|shard|chunk|batch)[-_ ]?\d+")


class DatasetDirectory:
    """The files below `directory`, which is listed once."""

    def __init__(self, directory: StoragePath, options: ReaderOptions) -> None:
        self._directory = directory
        self._options = replace(options, data_directory=directory)
        self._store = TableStore(self._options)

    def open_source(self) -> Source:
        """Return the dataset. Raises StructclipError if there is none, or if there is more than one."""
        options, text_suffixes = self._options, list_text_suffixes(self._options.columns)
        texts = (entry for entry in self._iter_files(self._directory) if entry.path.lower().endswith(text_suffixes))
        entries: Iterable[FileEntry] = self._iter_files(self._directory)
        sidecars, image_names = [], set()
        if any(map(self._is_beside_image, texts)):  # Only sidecar files need the listing in memory.
            entries = sorted(entries, key=get_sort_key)
            images = sorted(self._iter_files(options.images), key=get_sort_key) if options.images else entries
            sidecars = open_sidecars(self._directory, entries, images, options)
            names = [get_relative_name(image.path, options.images or self._directory) for image in images]
            image_names = {key for name in names if has_image_suffix(name) for key in (name, name.rpartition(".")[0])}
        data_files = [
            replace(self._directory, path=entry.path)
            for entry in entries
            if (name := entry.path.rpartition("/")[2].lower()).endswith(DATA_SUFFIXES)
            and not (name.endswith(text_suffixes) and self._get_name(entry).rpartition(".")[0] in image_names)
            and not NON_CAPTION_FILE.search(name)
        ]
        caption_names = options.columns.get_names("caption")
        is_suffix_requested = sidecars and caption_names and all(name.startswith(".") for name in caption_names)
        files = {} if is_suffix_requested else self._open_data_files(data_files, bool(sidecars))

        readers: list[Reader] = list(sidecars)
        if any(isinstance(result, Reader) for result in files.values()):
            readers = combine_readers(list(_select_readers(files)), self._store)
            self._require_one_dataset(readers)
            if any(reader.is_partial for reader in readers):  # The files that it uses are unknown.
                return Source(readers[0].format, self._directory, readers)
            if sidecars and (not caption_names or sidecars[0].requested.caption):
                self._require_same_captions(readers, sidecars)
        elif not sidecars:
            errors = [str(result) for _, result in sorted(files.items(), key=lambda item: item[0].suffix == ".txt")]
            raise StructclipError(
                f"{self._directory} contains no captions that can be read: {_join_some(errors, '; ')}"
                if errors
                else f"{self._directory} contains no captions: it needs a .txt file beside each image "
                f"(or the images in --images), or {FORMAT_NAMES}"
            )
        reasons = {f.path: str(e).replace(str(f), "it", 1) for f, e in files.items() if isinstance(e, StructclipError)}
        unused_files = open_unused_files(self._directory, self._store, readers, reasons)
        return Source(readers[0].format, self._directory, [*readers, unused_files])

    def _iter_files(self, root: StoragePath) -> Iterator[FileEntry]:
        return (
            entry for entry in self._store.file_index.walk_files(root, OUTPUT_MARKERS) if isinstance(entry, FileEntry)
        )

    def _get_name(self, file: StoragePath | FileEntry) -> str:
        return get_relative_name(file.path, self._directory)

    def _is_beside_image(self, entry: FileEntry) -> bool:
        """Return whether the text file `entry` is named after an image, as a.txt or a.jpg.txt is after a.jpg."""
        index, file = self._store.file_index, (self._options.images or self._directory) / self._get_name(entry)
        directory = index.list_directory(file.parent)
        prefixes = (file.name[: dot.start()] for dot in re.finditer(r"\.", file.name))
        suffix = f".{(self._options.columns.image or 'jpg').lstrip('.')}"
        return any(
            index.get_file(directory, prefix + suffix) or next(index.find_images(f"{file.parent}/{prefix}"), None)
            for prefix in prefixes
        )

    def _open_data_files(self, files: list[StoragePath], has_sidecars: bool) -> OpenedFiles:
        """Open `files`. Text and JSON files in unconventional directories are labels, unless there is no other data."""

        def is_label_file(file: StoragePath) -> bool:
            *names, _ = self._get_name(file).lower().split("/")
            is_conventional = {"annotations", "data"}.issuperset(names) or any(map(parse_directory_split, names))
            return file.suffix in (".txt", ".json") and not is_conventional and "caption" not in file.name.lower()

        files.sort(key=get_sort_key)
        results = open_files([file for file in files if not is_label_file(file)], self._store, not has_sidecars)
        if not has_sidecars and not any(isinstance(result, Reader) for result in results.values()):
            results |= open_files(list(filter(is_label_file, files)), self._store)
        return results

    def _require_one_dataset(self, readers: Sequence[Reader]) -> None:
        """Raise unless the files have one format and caption column, and only shards or splits share an image."""
        kinds, has_overlap, are_splits = set(), False, all(reader.split for reader in readers)
        for reader in readers:
            if isinstance(reader, TableReader):
                column = reader.mapping.captions[0].casefold() if reader.mapping and not are_splits else None
                kinds.add(("table", column, (get_coco_directory(reader.location) or "")[-4:]))
                names = {_SHARD_NUMBER.sub("", f.path.lower()) for f in (reader.location, *reader.overlapping_files)}
                has_overlap = has_overlap or len(names) > 1
            else:
                kinds.add((reader.format, None, ""))
        if len(kinds) > 1 or has_overlap:
            file_names = _join_some([self._get_name(reader.location) for reader in readers], ", ")
            raise StructclipError(
                f"{self._directory} contains more than one caption file ({file_names}): "
                "give one of them or a brace pattern as --data, or leave the others out with --exclude"
            )

    def _require_same_captions(self, readers: Sequence[Reader], sidecars: Sequence[SidecarReader]) -> None:
        """Raise unless the data files cover every image that has a sidecar, with the same captions in a sample."""
        images = [image for reader in sidecars for image in reader.images if not image.reject_reason]
        uncovered_paths = {image.image.path for image in images}
        uncovered_paths.difference_update(path for reader in readers for path in reader.iter_used_paths())
        # Photo libraries export JSON files whose description is not meant as a caption.
        is_metadata = all(set(image.sidecars) == {"json"} for image in images)
        expected = dict(islice(_iter_captions(sidecars), 0 if is_metadata else _COMPARED_SIDECAR_COUNT))
        if uncovered_paths or any(expected.get(key, text) != text for key, text in _iter_captions(readers)):
            assert sidecars[0].mapping is not None
            name, field = self._get_name(readers[0].location), sidecars[0].mapping.captions[0]
            raise StructclipError(
                f"{self._directory} has captions both in {name} and in a file beside each image: "
                f"give {name} as --data, or choose the files beside the images with --caption-column .{field}"
            )


def _select_readers(files: OpenedFiles) -> Iterator[Reader]:
    """Yield the readers of the dataset, and raise the error of an unusable file that belongs to it.

    A file belongs to it if it is named like a usable one, apart from numbers and split names, or is named "captions".
    """
    readers = {_get_name_pattern(file): result for file, result in files.items() if isinstance(result, Reader)}
    first_reader, usable_paths = next(iter(readers.values())), [reader.location.path for reader in readers.values()]
    has_caption_name = any("caption" in reader.location.name.lower() for reader in readers.values())
    for file, result in files.items():
        if isinstance(result, Reader):
            yield result
            continue
        is_split = file.suffix == first_reader.location.suffix and all(infer_file_splits([*usable_paths, file.path]))
        sibling = readers.get(_get_name_pattern(file), first_reader if is_split else None)
        if sibling is None:
            is_named = file.stem.lower() in ("caption", "captions") and not has_caption_name
            if is_named and not isinstance(result, NoCaptionsError):
                raise result
        elif isinstance(result, NoUsableRowError) and result.reader:
            if not get_coco_directory(file):  # COCO's annotations and each split's images are separate downloads.
                yield result.reader
        elif not _lacks_only_captions(result, sibling):
            raise result


def _get_name_pattern(file: StoragePath) -> str:
    """Return the path of `file` with placeholders for numbers and split names."""
    return re.sub(r"\d+", "0", _SPLIT_WORD.sub("*", file.path.lower()))


def _lacks_only_captions(error: StructclipError, sibling: Reader) -> bool:
    """Return whether a file that failed with `error` is an unlabeled part of the dataset of `sibling`."""
    if isinstance(error, MissingColumnError) and error.column_names and sibling.mapping:
        return set(error.column_names) <= set(sibling.mapping.all_names) - set(sibling.mapping.captions)
    return isinstance(error, NoCaptionsError)


def _iter_captions(readers: Sequence[Reader]) -> Iterator[tuple[StoragePath | None, str]]:
    for record in (record for reader in readers for record in reader.read() if isinstance(record, CaptionedImage)):
        yield record.image.location, " ".join(caption.text for caption in record.captions)


def _join_some(texts: Sequence[str], separator: str) -> str:
    omitted_count = len(texts) - _MAX_NAMED_FILES
    return separator.join([*texts[:_MAX_NAMED_FILES], *([f"and {omitted_count:,} more"] if omitted_count > 0 else [])])
