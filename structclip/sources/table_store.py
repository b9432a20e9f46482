"""Resolve the paths of tables and group their rows by image, in a temporary database on disk."""

from __future__ import annotations

import hashlib
import json
import pickle
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple

from structclip.images.exclusion import EXCLUDED, is_excluded
from structclip.images.files import ImageFile
from structclip.images.listing import FileIndex
from structclip.images.lookup import SAMPLE_SIZE, ImagePathResolver, UnresolvedImage
from structclip.sources.coco import get_coco_directory
from structclip.sources.records import Caption, CaptionedImage, Record, RejectedRecord
from structclip.sources.rows import Row, extract_captions, extract_path
from structclip.sources.source import Reader, ReaderOptions
from structclip.sources.splits import Split, parse_directory_split, parse_file_split, resolve_split_conflict
from structclip.sources.tables import Table
from structclip.storage import StoragePath
from structclip.temp_database import open_temp_database

# Stored runs depend on these two values: the first through their fingerprint, the second through their shards' order.
_DIGEST_BATCH_SIZE = 10_000
_LARGE_TABLE_BYTES = 16_000_000
_PREVIEW_ROW_COUNT = 10_000

_SCHEMA = """
    CREATE TABLE parsed_rows (path, data);
    CREATE TABLE matched_rows (path, storage, table_id, data);
    CREATE TABLE rejects (table_id, stage, key, number, data, PRIMARY KEY (table_id, stage, key, number)) WITHOUT ROWID;
    CREATE TABLE records (table_id, position, path, storage, data);
    CREATE INDEX records_in_order ON records (table_id, position);
"""
# Rejects are read in the order of the stages.
_PARSING, _CAPTIONS, _PATHS = range(3)


class _MatchedRow(NamedTuple):
    storage: int
    number: int
    name: str
    size_and_mtime: str
    split: Split | None
    captions: list[tuple[str, tuple[str, ...]]]


@dataclass(frozen=True, kw_only=True)
class TableReader(Reader):
    """A table in a TableStore. It has records once it has been through `merge_tables`."""

    runs_on_driver = True
    store: TableStore = field(repr=False)
    table_id: int
    has_usable_row: bool
    is_shuffled: bool
    """Large files are ordered by a hash of the image's name, because they exceed prepare's shuffle buffer."""
    auxiliary_files: tuple[StoragePath, ...]
    image_counts: Counter[tuple[str, Split | None]] = field(default_factory=Counter)
    """The number of images for each directory and declared split."""
    overlapping_files: tuple[StoragePath, ...] = ()
    """The earlier tables that have an image of this one, and are not another split."""
    directory_splits: dict[str, Split] = field(default_factory=dict)
    """The splits that the images' directories declare. The split column and the file's split take precedence."""

    def read(self) -> Iterator[Record]:
        for reject in self.store.iter_rejects(self.table_id):
            split = reject.split or self.split
            if not split and self.directory_splits and reject.kind == "image":
                split = next(filter(None, map(parse_directory_split, reversed(reject.name.split("/")[:-1]))), None)
            yield replace(reject, split=split)
        for location, (name, size_and_mtime, split, captions) in self.store.iter_records(self.table_id):
            yield CaptionedImage(
                ImageFile(name, location, None, size_and_mtime),
                tuple([Caption(*caption) for caption in captions]),
                split or self.split or self.directory_splits.get(location.path.rpartition("/")[0]),
            )

    def iter_fingerprint_inputs(self) -> Iterator[str]:
        digest, values = hashlib.sha256(), map(itemgetter(1), self.store.iter_records(self.table_id))
        while batch := list(islice(values, _DIGEST_BATCH_SIZE)):
            digest.update(json.dumps(batch).encode())
        yield digest.hexdigest()
        yield from (f"{reject.name}: {reject.reason}" for reject in self.store.iter_rejects(self.table_id))

    def iter_used_paths(self) -> Iterator[str]:
        yield from (file.path for file in (self.location, *self.auxiliary_files))
        yield from (location.path for location, _ in self.store.iter_records(self.table_id))

    def count_images_by_split(self) -> Counter[Split | None]:
        counts: Counter[Split | None] = Counter()
        for (directory, split), count in self.image_counts.items():
            counts[split or self.split or self.directory_splits.get(directory)] += count
        return counts


class TableStore:
    """The tables of one source. Memory grows with the number of image directories, and not with the rows."""

    def __init__(self, options: ReaderOptions) -> None:
        self.options = options
        self.file_index = FileIndex(options.exclude)
        self._database = open_temp_database(_SCHEMA)
        self._resolvers: dict[StoragePath, ImagePathResolver] = {}
        self._storages: dict[int, StoragePath] = {}
        self._table_count = self._reject_count = 0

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
            self._resolvers[root] = ImagePathResolver(root, data_directory if is_inside else root, self.file_index)
        return self._resolvers[root], base_directories

    def add_table(self, table: Table, file: StoragePath) -> TableReader:
        """Parse the rows of `table`, which comes from `file`, and resolve their paths."""
        self._table_count += 1
        table_id, database = self._table_count, self._database
        is_large = table.is_streamed and file.get_info().size >= _LARGE_TABLE_BYTES
        is_partial = is_large and self.options.is_preview
        rows = islice(table.rows, _PREVIEW_ROW_COUNT if is_partial else None)
        database.execute("DELETE FROM parsed_rows")
        row_count = database.executemany("INSERT INTO parsed_rows VALUES (?, ?)", self._parse_rows(rows)).rowcount
        query = "SELECT DISTINCT path FROM parsed_rows WHERE rowid % ? = 0"
        sample = [path for (path,) in database.execute(query, (1 + row_count // SAMPLE_SIZE,))]
        all_paths = (path for (path,) in database.execute("SELECT path FROM parsed_rows"))
        resolver, base_directories = self.get_resolver(file)
        rule, has_usable_row = resolver.select_rule(sample, all_paths, base_directories), False
        for path, data in database.execute("SELECT path, data FROM parsed_rows"):
            image, (split, captions, rejects) = rule.resolve(path), pickle.loads(data)
            if is_excluded(image.name, resolver.name_root, self.options.exclude):
                self._add_reject(_PATHS, RejectedRecord(image.name, EXCLUDED, split, "skipped"), path)
            elif isinstance(image, UnresolvedImage):
                self._add_reject(_PATHS, RejectedRecord(image.name, image.reason, split), path)
            else:
                assert image.location is not None
                self._storages.setdefault(storage := id(image.location.filesystem), image.location)
                data = pickle.dumps((image.name, image.size_and_mtime, split, captions))
                values = (image.location.path, storage, table_id, data)
                database.execute("INSERT INTO matched_rows VALUES (?, ?, ?, ?)", values)
                has_usable_row = has_usable_row or bool(captions)
                for reject in rejects:
                    self._add_reject(_CAPTIONS, reject)
        return TableReader(
            *(file, self.options, table.format, table.mapping, None, rule.description, is_partial),
            store=self,
            table_id=table_id,
            has_usable_row=has_usable_row,
            is_shuffled=is_large,
            auxiliary_files=tuple(table.auxiliary_files),
        )

    def merge_tables(self, readers: Sequence[TableReader]) -> list[TableReader]:
        """Return `readers` with one record for each image of a split, in the first table that has it. Call it once."""
        readers_by_id = {reader.table_id: replace(reader, image_counts=Counter()) for reader in readers}
        overlaps: dict[int, dict[StoragePath, None]] = defaultdict(dict)
        query = "SELECT path, table_id, storage, rowid, data FROM matched_rows ORDER BY path, rowid"
        for path, image_rows in groupby(self._database.execute(query), itemgetter(0)):
            groups: dict[Split | None, tuple[TableReader, list[_MatchedRow]]] = {}
            for table_id, table_rows in groupby(image_rows, itemgetter(1)):
                rows = [_MatchedRow(storage, number, *pickle.loads(data)) for *_, storage, number, data in table_rows]
                if (reader := readers_by_id.get(table_id)) and any(row.captions for row in rows):
                    for split, (other_reader, _) in groups.items():
                        if split == reader.split or not (split and reader.split):
                            overlaps[table_id][other_reader.location] = None
                    groups.setdefault(reader.split, (reader, []))[1].extend(rows)
            for first_reader, rows in groups.values():
                self._add_record(first_reader, path, rows)
        self._database.execute("DELETE FROM matched_rows")
        return [replace(reader, overlapping_files=tuple(overlaps[key])) for key, reader in readers_by_id.items()]

    def iter_records(self, table_id: int) -> Iterator[tuple[StoragePath, tuple[Any, ...]]]:
        """Yield the location of each image, with its name, size and mtime, declared split and captions."""
        query = "SELECT path, storage, data FROM records WHERE table_id = ? ORDER BY position, rowid"
        for path, storage, data in self._database.execute(query, (table_id,)):
            root = self._storages[storage]
            yield StoragePath(root.scheme, path, root.filesystem), pickle.loads(data)

    def iter_rejects(self, table_id: int) -> Iterator[RejectedRecord]:
        """Yield the rejects, with one for all rows of a path that names no file."""
        query = """
            SELECT min(number) OVER (PARTITION BY stage, key) AS first_number, data FROM rejects WHERE table_id = ?
            ORDER BY stage, first_number
        """
        for _, rows in groupby(self._database.execute(query, (table_id,)), itemgetter(0)):
            rejects = (pickle.loads(data) for _, data in rows)
            yield reduce(lambda a, b: replace(a, split=resolve_split_conflict(a.split, b.split)), rejects)

    def _parse_rows(self, rows: Iterable[Row | RejectedRecord]) -> Iterator[tuple[str, bytes]]:
        for row in rows:
            path = extract_path(row) if isinstance(row, Row) else row
            if isinstance(path, RejectedRecord):
                self._add_reject(_PARSING, path)
            elif isinstance(row, Row):
                rejects: list[RejectedRecord] = []
                captions = [(caption.text, caption.negatives) for caption in extract_captions(row, rejects)]
                yield path, pickle.dumps((row.declared_split, captions, rejects))

    def _add_reject(self, stage: int, reject: RejectedRecord, path: str | None = None) -> None:
        self._reject_count += 1
        values = (self._table_count, stage, path or self._reject_count, self._reject_count, pickle.dumps(reject))
        self._database.execute("INSERT INTO rejects VALUES (?, ?, ?, ?, ?)", values)

    def _add_record(self, reader: TableReader, path: str, rows: Sequence[_MatchedRow]) -> None:
        first, split = rows[0], reduce(resolve_split_conflict, [row.split for row in rows])
        captions = [caption for row in rows for caption in row.captions]
        position = zlib.crc32(first.name.encode()) if reader.is_shuffled else first.number
        data = pickle.dumps((first.name, first.size_and_mtime, split, captions))
        values = (reader.table_id, position, path, first.storage, data)
        self._database.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", values)
        reader.image_counts[path.rpartition("/")[0], split] += 1
