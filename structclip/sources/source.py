"""A dataset as a list of readers, each of which can be read alone."""

from __future__ import annotations

import hashlib
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from structclip.errors import StructclipError
from structclip.sources.columns import COLUMN_ALIASES, ColumnMapping
from structclip.sources.records import Columns, Record, RejectedRecord
from structclip.sources.splits import Split
from structclip.storage import StoragePath

OUTPUT_MARKERS = ("run.json", "prepare.json")
"""The files that identify an output directory of structclip, which is never part of a dataset."""
_MAX_DESCRIBED_FILES = 8


@dataclass(frozen=True)
class ReaderOptions:
    """The values of the data options, and the directories that relative paths depend on."""

    images: StoragePath | None = None
    columns: Columns = field(default_factory=Columns)
    exclude: tuple[str, ...] = ()
    encoding: str | None = None
    is_preview: bool = False
    """Whether only the first rows of a large table are read."""
    data_directory: StoragePath | None = None
    """--data, if it is a directory. Image names are relative to it, so train/1.jpg and test/1.jpg stay distinct."""
    working_directory: StoragePath = field(default_factory=lambda: StoragePath.from_uri("."))
    """The driver's working directory, which differs from a worker's."""

    @classmethod
    def from_arguments(
        cls, images: str | None, columns: Columns, exclude: Sequence[str], encoding: str | None
    ) -> ReaderOptions:
        """Return the options, or raise StructclipError if `images` or `encoding` is invalid."""
        directory = StoragePath.from_uri(images) if images else None
        if directory and not directory.is_dir():
            raise StructclipError(f"--images {directory} is not a directory")
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise StructclipError(
                f"--encoding {encoding!r} is unknown: give one such as cp1251, gbk or cp932"
            ) from None
        return cls(directory, columns, (exclude,) if isinstance(exclude, str) else tuple(exclude), encoding)


@dataclass(frozen=True)
class Reader(ABC):
    """A part of a dataset."""

    runs_on_driver: ClassVar[bool] = False
    """Whether only the process that opened the reader can read it. Any other reader is picklable."""

    location: StoragePath
    options: ReaderOptions
    format: str = ""
    mapping: ColumnMapping | None = None
    split: Split | None = None
    """The split that the name or directory of the file declares."""
    path_rule: str = ""
    """How the image paths are resolved, if the file has any."""
    is_partial: bool = False
    """Whether the reader has only the first rows of its file."""

    @abstractmethod
    def read(self) -> Iterator[Record]:
        """Yield the records in a fixed order, with all captions of an image in one record. Opens no image file."""

    @abstractmethod
    def iter_fingerprint_inputs(self) -> Iterator[str]:
        """Yield strings that change when the records or their images change."""

    def validate(self, exhaustive: bool) -> Reader:
        """Check what opening the file did not, and return the reader with its `mapping`. Raises StructclipError.

        If `exhaustive` is False, a streamed file is judged by its beginning.
        """
        return self

    def iter_used_paths(self) -> Iterable[str]:
        """Yield the path of every file that the records account for."""
        return [self.location.path]

    def count_images_by_split(self) -> Counter[Split | None] | None:
        """Return the number of images in each split, or None if that requires reading the data."""
        return None


@dataclass(frozen=True)
class SkippedFilesReader(Reader):
    """Lists the files of a directory that no other reader uses. They do not affect the fingerprint."""

    runs_on_driver = True
    records: tuple[RejectedRecord, ...] = ()
    unreadable_types: dict[str, int] = field(default_factory=dict)

    def read(self) -> Iterator[Record]:
        return iter(self.records)

    def iter_fingerprint_inputs(self) -> Iterator[str]:
        return iter(())

    def count_images_by_split(self) -> Counter[Split | None]:
        return Counter()


@dataclass(frozen=True)
class Source:
    """One value of --data. A SkippedFilesReader of a directory is its last reader."""

    format: str
    location: StoragePath
    readers: list[Reader]

    def read(self) -> Iterator[Record]:
        """Yield the records of every reader."""
        for reader in self.readers:
            yield from reader.read()

    def compute_fingerprint(self) -> str:
        """Return a SHA-256 hex digest that changes with the options, the captions and the files' sizes and mtimes."""
        digest = hashlib.sha256()
        for reader in self.readers:
            options = reader.options
            column_names = [options.columns.get_names(role) for role in COLUMN_ALIASES]
            digest.update(json.dumps([reader.location.name, reader.split, str(options.images), column_names]).encode())
            digest.update((options.encoding or "").encode())
            for value in reader.iter_fingerprint_inputs():
                digest.update(json.dumps(value).encode())
        return digest.hexdigest()

    def list_files(self) -> dict[StoragePath, Split | None]:
        """Return each data file, or the directory of sidecar files, with the split that its name declares."""
        return {reader.location: reader.split for reader in self.readers if not isinstance(reader, SkippedFilesReader)}

    def describe(self) -> list[str]:
        """Return the lines that say which files, columns and splits will be used."""
        lines = [f"{self.location}: {self.format}"]
        if list(files := self.list_files()) != [self.location]:
            prefix = f"{(self.location if self.readers[0].options.data_directory else self.location.parent).path}/"
            names = [file.path.removeprefix(prefix) + (f" ({split})" if split else "") for file, split in files.items()]
            omitted_count = len(names) - _MAX_DESCRIBED_FILES
            remainder = f" and {omitted_count:,} more" if omitted_count > 0 else ""
            lines.append(f"  files: {', '.join(names[:_MAX_DESCRIBED_FILES])}{remainder}")
        mappings = dict.fromkeys(reader.mapping for reader in self.readers if reader.mapping)
        lines += [f"  columns: {mapping.describe()}" for mapping in list(mappings)[:_MAX_DESCRIBED_FILES]]
        path_rules = dict.fromkeys(reader.path_rule for reader in self.readers if reader.path_rule)
        lines += [f"  image paths: {rule}" for rule in list(path_rules)[:_MAX_DESCRIBED_FILES]]
        lines.append(f"  splits: {self._describe_splits()}")
        if isinstance(last_reader := self.readers[-1], SkippedFilesReader) and last_reader.records:
            lines.append(f"  unused files or directories: {len(last_reader.records):,}")
            if counts := [f"{count:,} {suffix}" for suffix, count in last_reader.unreadable_types.items()]:
                lines.append(f"  files of types that cannot be read: {', '.join(counts[:_MAX_DESCRIBED_FILES])}")
        return lines

    def _describe_splits(self) -> str:
        counts: Counter[Split | None] = Counter()
        unit = "images"
        for reader in self.readers:
            if (reader_counts := reader.count_images_by_split()) is None:
                counts, unit = Counter(self.list_files().values()), "files"
                break
            counts += reader_counts
        has_split_column = unit == "files" and any(reader.mapping and reader.mapping.split for reader in self.readers)
        if has_split_column:
            return "from the split column"
        if set(counts) <= {None}:
            return "none declared by the files' names" if unit == "files" else "none declared"
        splits: list[Split | None] = ["train", "val", "test", None]
        unit += " in the first rows" * any(reader.is_partial for reader in self.readers)
        parts = [f"{split or 'undeclared'} {counts[split]:,}" for split in splits if counts[split]]
        return f"{', '.join(parts)} ({unit})"
