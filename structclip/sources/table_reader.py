"""Read tables whose rows name image files. A table is parsed and its paths are resolved once, on the driver."""

from __future__ import annotations

import hashlib
import json
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice

from structclip.errors import StructclipError
from structclip.images.files import IMAGE_NOT_FOUND, ImageFile
from structclip.images.listing import DirectoryCache, FileIndex
from structclip.images.lookup import ImagePathResolver, UnresolvedImage, normalize_path
from structclip.sources.caption_text import CAPTION_EMPTY
from structclip.sources.coco import get_coco_directory
from structclip.sources.errors import NoCaptionsError
from structclip.sources.records import Caption, CaptionedImage, Record, RejectedRecord
from structclip.sources.rows import CaptionCollector, Row
from structclip.sources.source import Reader, ReaderOptions
from structclip.sources.splits import (
    Split,
    infer_directory_splits,
    parse_directory_split,
    parse_file_split,
    resolve_split_conflict,
)
from structclip.sources.tables import Table
from structclip.storage import StoragePath

_BATCH_SIZE = 10_000


class ImageLookup:
    """Resolves the image paths of all tables of one source, which share directory listings and search indices."""

    def __init__(self, options: ReaderOptions, file_index: FileIndex | None = None) -> None:
        self.options = options
        self._file_index = file_index or DirectoryCache()
        self._resolvers: dict[StoragePath, ImagePathResolver] = {}

    def resolve_paths(self, file: StoragePath, paths: Iterable[str]) -> dict[str, ImageFile | UnresolvedImage]:
        """Resolve `paths`, which the caption file `file` contains."""
        resolver, base_directories = self.get_resolver(file)
        return resolver.resolve_paths(paths, base_directories)

    def get_resolver(self, file: StoragePath) -> tuple[ImagePathResolver, list[StoragePath]]:
        """Return the resolver for the caption file `file`, and the directories at which its paths may start."""
        directory, images, data_directory = file.parent, self.options.images, self.options.data_directory
        root = images or (directory.parent if directory.name.lower() == "annotations" else directory)
        base_directories = [root] if images else [directory, root]
        if coco_directory := get_coco_directory(file):
            base_directories.insert(0, root / coco_directory)
        if not images and directory.is_local:
            base_directories.append(self.options.working_directory)  # open_clip's relative paths start there.
        if parse_file_split(file.stem):
            base_directories += [root / file.stem, root / "images" / file.stem]
        if not images and data_directory:
            base_directories.append(data_directory)
        if root not in self._resolvers:
            is_inside = not images and data_directory and f"{root.path}/".startswith(f"{data_directory.path}/")
            self._resolvers[root] = ImagePathResolver(root, data_directory if is_inside else root, self._file_index)
        return self._resolvers[root], base_directories


@dataclass(frozen=True)
class PackedImages:
    """CaptionedImage records as pickled batches of tuples, which are quick to send to a worker and small in memory."""

    batches: tuple[bytes, ...] = field(repr=False)
    storages: tuple[StoragePath, ...]
    """A path on each filesystem that the images are on."""
    digest: str
    counts: Counter[tuple[str, Split | None]]
    """The number of images for each directory and declared split."""

    @classmethod
    def from_records(cls, records: Iterable[CaptionedImage]) -> PackedImages:
        """Pack `records`, whose images must have a location."""
        batches = []
        storages: dict[int, tuple[int, StoragePath]] = {}
        digest = hashlib.sha256()
        counts: Counter[tuple[str, Split | None]] = Counter()
        record_iterator = iter(records)
        while batch := list(islice(record_iterator, _BATCH_SIZE)):
            values, paths, storage_indices = [], [], []
            for record in batch:
                image, location = record.image, record.image.location
                assert location is not None
                captions = [(caption.text, caption.negatives) for caption in record.captions]
                values.append((image.name, image.size_and_mtime, record.split, captions))
                paths.append(location.path)
                storage_indices.append(storages.setdefault(id(location.filesystem), (len(storages), location))[0])
                counts[location.path.rpartition("/")[0], record.split] += 1
            digest.update(json.dumps(values).encode())
            batches.append(pickle.dumps((paths, storage_indices, pickle.dumps(values))))
        return cls(tuple(batches), tuple(path for _, path in storages.values()), digest.hexdigest(), counts)

    def iter_paths(self) -> Iterator[str]:
        """Yield the path of each image without unpacking its record."""
        for batch in self.batches:
            yield from pickle.loads(batch)[0]

    def iter_records(self, default_splits: dict[str, Split | None]) -> Iterator[CaptionedImage]:
        """Yield the records. An image that declares no split gets the entry of `default_splits` for its directory."""
        for batch in self.batches:
            paths, storage_indices, packed_values = pickle.loads(batch)
            for path, storage_index, values in zip(paths, storage_indices, pickle.loads(packed_values), strict=True):
                name, size_and_mtime, split, captions = values
                storage = self.storages[storage_index]
                yield CaptionedImage(
                    ImageFile(name, StoragePath(storage.scheme, path, storage.filesystem), None, size_and_mtime),
                    tuple([Caption(*caption) for caption in captions]),
                    split or default_splits.get(path.rpartition("/")[0]),
                )


@dataclass(frozen=True, kw_only=True)
class TableReader(Reader):
    """The records of a parsed table."""

    images: PackedImages
    rejects: tuple[RejectedRecord, ...] = field(repr=False)
    auxiliary_files: tuple[StoragePath, ...] = ()
    directory_splits: dict[str, Split] = field(default_factory=dict)
    """The splits that the images' directories declare. The split column and the file's split take precedence."""

    def read(self) -> Iterator[Record]:
        for reject in self.rejects:
            yield assign_reject_split(reject, self.split, bool(self.directory_splits))
        yield from self.images.iter_records(self._get_default_splits())

    def iter_fingerprint_inputs(self) -> Iterator[str]:
        yield self.images.digest
        for reject in self.rejects:
            yield f"{reject.name}: {reject.reason}"

    def iter_used_paths(self) -> Iterator[str]:
        yield from (file.path for file in (self.location, *self.auxiliary_files))
        yield from self.images.iter_paths()

    def count_images_by_split(self) -> Counter[Split | None]:
        default_splits = self._get_default_splits()
        counts: Counter[Split | None] = Counter()
        for (directory, split), count in self.images.counts.items():
            counts[split or default_splits[directory]] += count
        return counts

    def _get_default_splits(self) -> dict[str, Split | None]:
        return {directory: self.split or self.directory_splits.get(directory) for directory, _ in self.images.counts}


def assign_reject_split(reject: RejectedRecord, file_split: Split | None, has_directory_splits: bool) -> RejectedRecord:
    """Return `reject` with its own split, or else that of its file, or else that of a directory in its image's name."""
    split = reject.split or file_split
    if not split and has_directory_splits and reject.kind == "image":
        split = next(filter(None, map(parse_directory_split, reversed(reject.name.split("/")[:-1]))), None)
    return reject if split == reject.split else replace(reject, split=split)


class NoUsableRowError(StructclipError):
    """A table has the required columns, and all of its rows are rejected. `reader` yields those rejects."""

    def __init__(self, message: str, reader: Reader | None = None) -> None:
        super().__init__(message)
        self.reader = reader


def open_table(table: Table, file: StoragePath, lookup: ImageLookup) -> TableReader:
    """Return the reader of `table`, which was parsed from `file`. Raises StructclipError if it has no usable row."""
    reader = build_table_reader(table, file, lookup)
    if not reader.images.batches:
        raise build_no_usable_row_error(file, reader.rejects, reader)
    return reader


def build_table_reader(table: Table, file: StoragePath, lookup: ImageLookup) -> TableReader:
    """Return the reader of `table`, which was parsed from `file`, even if it has only rejects."""
    rejects: list[RejectedRecord] = []
    images = PackedImages.from_records(resolve_rows(table.rows, file, lookup, rejects))
    return TableReader(
        file,
        lookup.options,
        table.format,
        table.mapping,
        images=images,
        rejects=tuple(rejects),
        auxiliary_files=tuple(table.auxiliary_files),
    )


def resolve_rows(
    rows: Iterable[Row | RejectedRecord], file: StoragePath, lookup: ImageLookup, rejects: list[RejectedRecord]
) -> Iterator[CaptionedImage]:
    """Yield a record for each image that `rows` name by path, and append what is unusable to `rejects`."""
    paths, path_rows = [], []
    for row in rows:
        if isinstance(row, RejectedRecord):
            rejects.append(row)
        elif isinstance(path := extract_path(row), RejectedRecord):
            rejects.append(path)
        else:
            paths.append(path)
            path_rows.append(row)
    return collect_records(zip(paths, path_rows, strict=True), lookup.resolve_paths(file, paths), rejects)


def extract_path(row: Row) -> str | RejectedRecord:
    """Return the normalized image path of `row`, or a reject if it does not have exactly one."""
    cells = row.image if isinstance(row.image, list) else [row.image]
    if len(cells) == 1 and (path := normalize_path(cells[0])):
        return path
    reason = "the row has more than one image" if len(cells) > 1 else "the row has no image"
    return RejectedRecord(row.name, reason, row.declared_split, "caption")


def collect_records(
    rows: Iterable[tuple[str, Row]], results: Mapping[str, ImageFile | UnresolvedImage], rejects: list[RejectedRecord]
) -> Iterator[CaptionedImage]:
    """Yield a record for each image in `results`, from `rows` with their paths. Append the unusable to `rejects`."""
    collector = CaptionCollector()
    unresolved_splits: dict[str, Split | None] = {}
    for path, row in rows:
        if isinstance(result := results[path], ImageFile):
            collector.add_row(result.name, row)
        else:
            unresolved_splits[path] = resolve_split_conflict(unresolved_splits.get(path), row.declared_split)
    del rows
    rejects += collector.rejects
    for path, result in results.items():
        if isinstance(result, UnresolvedImage):
            rejects.append(RejectedRecord(result.name, result.reason, unresolved_splits[path]))
        elif record := collector.pop_record(result.name, result):
            yield record


def build_no_usable_row_error(
    file: StoragePath, rejects: Sequence[RejectedRecord], reader: Reader | None = None
) -> StructclipError:
    """Return the error for a file that has only `rejects`."""
    if not rejects:
        return NoCaptionsError(f"{file} has no rows")
    first = next((reject for reject in rejects if reject.kind != "skipped"), rejects[0])
    fix = "; give the image directory with --images" if first.reason == IMAGE_NOT_FOUND else ""
    message = f"{file} has no usable row; the first is {first.name!r}: {first.reason}{fix}"
    if all(reject.reason == CAPTION_EMPTY or reject.kind == "skipped" for reject in rejects):
        return NoCaptionsError(message)
    return NoUsableRowError(message, reader)


def combine_tables(readers: Sequence[TableReader]) -> list[TableReader]:
    """Return `readers` with the splits of their image directories, and with one record for each image of a split."""
    directory_splits = infer_directory_splits(directory for reader in readers for directory, _ in reader.images.counts)
    return [
        replace(
            reader,
            directory_splits={
                directory: split for directory, _ in reader.images.counts if (split := directory_splits.get(directory))
            },
        )
        for reader in (_merge_shared_images(readers) if len(readers) > 1 else readers)
    ]


def _merge_shared_images(readers: Sequence[TableReader]) -> Sequence[TableReader]:
    """Move the captions of an image that several files of one split list into its first record."""
    counts = Counter((reader.split, path) for reader in readers for path in reader.images.iter_paths())
    shared_keys = {key for key, count in counts.items() if count > 1}
    if not shared_keys:
        return readers

    def iter_keyed_records(reader: TableReader) -> Iterator[tuple[tuple[Split | None, str], CaptionedImage]]:
        keys = ((reader.split, path) for path in reader.images.iter_paths())
        return zip(keys, reader.images.iter_records({}), strict=True)

    records_by_key = defaultdict(list)
    for reader in readers:
        for key, record in iter_keyed_records(reader):
            if key in shared_keys:
                records_by_key[key].append(record)

    def iter_merged_records(reader: TableReader) -> Iterator[CaptionedImage]:
        for key, record in iter_keyed_records(reader):
            if key not in shared_keys:
                yield record
            elif records := records_by_key.pop(key, None):
                captions = tuple(caption for other in records for caption in other.captions)
                split = reduce(resolve_split_conflict, (other.split for other in records))
                yield CaptionedImage(record.image, captions, split)

    return [replace(reader, images=PackedImages.from_records(iter_merged_records(reader))) for reader in readers]
