"""List directories on a local disk or in an object store."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import pyarrow as pa
from pyarrow import fs

from structclip.images.files import ImageFile, has_image_suffix, is_hidden
from structclip.storage import StoragePath

MAX_DEPTH = 32
_BATCH_SIZE = 4096
_UNREADABLE_ERRNOS = (errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG, errno.ELOOP)
_NOT_A_FILE = "a broken link, or not a regular file"

Value = TypeVar("Value")


class FileEntry(NamedTuple):
    """A regular file in a directory listing."""

    path: str
    size: int
    mtime_ns: int | None

    @property
    def size_and_mtime(self) -> str:
        return f"{self.size}:{self.mtime_ns}"


NameFilter = Callable[[str], bool]
FileFinder = Callable[[str], FileEntry | None]
"""Returns the visible file of a given name in one directory."""


class FileIndex(Protocol):
    """The two ways in which image paths are looked up."""

    def get_file_finder(self, directory: StoragePath) -> FileFinder:
        """Return the function that finds a file in `directory`, which may be missing."""

    def walk_files(self, directory: StoragePath, max_depth: int) -> Iterator[FileEntry]:
        """Yield the visible files down to `max_depth` levels below `directory`."""


@dataclass
class Listing:
    """Entries of one directory."""

    files: dict[str, FileEntry] = field(default_factory=dict)
    directories: dict[str, StoragePath] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)
    """The reason why each other entry is never opened, by path."""


class DirectoryCache:
    """Lists each directory once, however many caption files refer to it. `name_filter` selects files by name."""

    def __init__(self, name_filter: NameFilter | None = None) -> None:
        self._name_filter = name_filter
        self._listings: dict[tuple[str, str], Listing] = {}

    def list_directory(self, directory: StoragePath) -> Listing:
        """Return the contents of `directory`, sorted by name. They are empty if it is missing or is not readable."""
        key = (directory.scheme, directory.path)
        if key not in self._listings:
            parts = list(iter_listings(directory, self._name_filter))
            self._listings[key] = Listing(
                _merge_sorted([part.files for part in parts]),
                _merge_sorted([part.directories for part in parts]),
                _merge_sorted([part.ignored for part in parts]),
            )
        return self._listings[key]

    def get_file_finder(self, directory: StoragePath) -> FileFinder:
        return self.list_directory(directory).files.get

    def walk_files(
        self,
        directory: StoragePath,
        max_depth: int = MAX_DEPTH,
        is_excluded: Callable[[StoragePath], bool] = lambda _: False,
    ) -> Iterator[FileEntry]:
        """Yield the visible files down to `max_depth` levels below `directory`, depth first and sorted by name.

        A subdirectory for which `is_excluded` returns True is not entered.
        """
        listing = self.list_directory(directory)
        for name in sorted([*listing.files, *listing.directories]):
            if name in listing.files:
                yield listing.files[name]
            elif max_depth > 0 and not is_excluded(listing.directories[name]):
                yield from self.walk_files(listing.directories[name], max_depth - 1, is_excluded)


def get_relative_name(path: str, root: StoragePath) -> str:
    """Return `path` relative to `root`, or its full address if it is outside `root`."""
    prefix = root.path.rstrip("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else str(StoragePath(root.scheme, path, root.filesystem))


def build_image_file(entry: FileEntry, root: StoragePath) -> ImageFile:
    """Return `entry`, which is on the filesystem of `root`, as an image named by its path relative to `root`."""
    location = StoragePath(root.scheme, entry.path, root.filesystem)
    return ImageFile(get_relative_name(entry.path, root), location, None, entry.size_and_mtime)


def list_images(directory: StoragePath) -> list[ImageFile]:
    """Return every visible image below `directory`, in a fixed order, named by its relative path."""
    entries = DirectoryCache().walk_files(directory)
    return [build_image_file(entry, directory) for entry in entries if has_image_suffix(entry.path)]


def scan_files(directory: StoragePath, max_depth: int, name_filter: NameFilter | None = None) -> Iterator[FileEntry]:
    """Yield the visible files down to `max_depth` levels below `directory`, in any order and without keeping them."""
    for listing in iter_listings(directory, name_filter):
        yield from listing.files.values()
        for subdirectory in listing.directories.values() if max_depth > 0 else ():
            yield from scan_files(subdirectory, max_depth - 1, name_filter)


def iter_listings(directory: StoragePath, name_filter: NameFilter | None = None) -> Iterator[Listing]:
    """Yield the contents of `directory` in parts: of a bounded size on a local disk, and one in an object store.

    Files whose names `name_filter` rejects are omitted, which on a local disk saves most of the time.
    """
    if not directory.is_local:
        yield _list_remote_directory(directory, name_filter)
        return
    try:
        with os.scandir(directory.path) as entries:
            while batch := list(islice(entries, _BATCH_SIZE)):
                yield _build_local_listing(directory, batch, name_filter)
    except (FileNotFoundError, ValueError):
        return
    except OSError as error:
        if error.errno not in _UNREADABLE_ERRNOS:
            raise
        yield Listing(ignored={directory.path: f"cannot list the directory: {os.strerror(error.errno)}"})


def find_ignore_reason(directory: StoragePath, name: str, is_directory: bool) -> str | None:
    """Return why the file or subdirectory `name` of `directory` is never opened, or None if it may be."""
    if not name.isascii() and name.encode(errors="ignore").decode() != name:  # pyarrow cannot open such a file.
        return "the name is not UTF-8"
    if is_hidden(name):
        return "hidden"
    if is_directory and directory.is_local:
        path = Path(directory.path, name)
        if path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve()):
            return "a link to a parent directory"
    return None


def _build_local_listing(
    directory: StoragePath, entries: Iterable[os.DirEntry[str]], name_filter: NameFilter | None
) -> Listing:
    listing = Listing()
    for entry in entries:
        name = entry.name
        try:
            is_directory = entry.is_dir()
            if name_filter and not is_directory and not name_filter(name):
                continue
            if reason := find_ignore_reason(directory, name, is_directory):
                listing.ignored[os.fsencode(entry.path).decode(errors="replace")] = reason
            elif is_directory:
                listing.directories[name] = StoragePath(directory.scheme, entry.path, directory.filesystem)
            elif entry.is_file():
                status = entry.stat()
                listing.files[name] = FileEntry(entry.path, status.st_size, status.st_mtime_ns)
            else:
                listing.ignored[entry.path] = _NOT_A_FILE
        except OSError as error:
            if error.errno not in (errno.ENOENT, *_UNREADABLE_ERRNOS):
                raise
            listing.ignored[os.fsencode(entry.path).decode(errors="replace")] = _NOT_A_FILE
    return listing


def _list_remote_directory(directory: StoragePath, name_filter: NameFilter | None) -> Listing:
    listing = Listing()
    try:
        infos = directory.filesystem.get_file_info(fs.FileSelector(directory.path, allow_not_found=True))
    except pa.ArrowInvalid:
        return listing
    for info in infos:
        path = info.path
        name = path.rpartition("/")[2]
        if reason := find_ignore_reason(directory, name, not info.is_file):
            listing.ignored[path] = reason
        elif not info.is_file:
            listing.directories[name] = StoragePath(directory.scheme, path, directory.filesystem)
        elif not name_filter or name_filter(name):
            listing.files[name] = FileEntry(path, info.size, info.mtime_ns)
    return listing


def _merge_sorted(parts: Iterable[dict[str, Value]]) -> dict[str, Value]:
    merged: dict[str, Value] = {}
    for part in parts:
        merged.update(part)
    return {key: merged[key] for key in sorted(merged)}
