"""List directories on a local disk or in an object store, into an index on disk."""

from __future__ import annotations

import errno
import logging
import os
import posixpath
import unicodedata
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa
from pyarrow import fs

from structclip.images.exclusion import EXCLUDED, is_excluded, is_hidden, is_system_directory
from structclip.images.files import ImageFile, has_image_suffix
from structclip.storage import StoragePath
from structclip.temp_database import open_temp_database

logger = logging.getLogger(__name__)

_UNREADABLE_ERRNOS = (errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ENAMETOOLONG, errno.ELOOP)


class FileEntry(NamedTuple):
    """A regular file in a directory listing."""

    path: str
    size: int
    mtime_ns: int | None

    @property
    def size_and_mtime(self) -> str:
        return f"{self.size}:{self.mtime_ns}"


class SkippedEntry(NamedTuple):
    """A file that is never opened, or a directory, whose path then ends in "/". `is_error` if images may be lost."""

    path: str
    reason: str
    is_error: bool = False


@dataclass
class Directory:
    """A listed directory. Its files are in the FileIndex."""

    id: int
    location: StoragePath
    subdirectories: list[str] = field(default_factory=list)
    skipped: list[SkippedEntry] = field(default_factory=list)
    file_count: int = 0

    def build_entry(self, name: str, size: int, mtime_ns: int | None) -> FileEntry:
        return FileEntry(f"{self.location.path.rstrip('/')}/{name}", size, mtime_ns)


class FileIndex:
    """Lists each directory once, in memory that grows only with their number. `exclude` has the --exclude patterns."""

    def __init__(self, exclude: Sequence[str] = ()) -> None:
        self.exclude = tuple(exclude)
        self._ids: dict[tuple[str, str], int] = {}
        self._directories: list[Directory] = []
        self._database = open_temp_database(
            "CREATE TABLE files (directory, name, size, mtime_ns, PRIMARY KEY (directory, name)) WITHOUT ROWID"
        )
        directories = self._directories  # A reference to self would be a cycle, and delay freeing the disk space.
        self._database.create_function(
            "search_key", 2, lambda id, name: _build_key(f"{directories[id].location}/{name}"), deterministic=True
        )

    def list_directory(self, location: StoragePath) -> Directory:
        """Return the directory at `location`, which is empty if it is missing or is not readable."""
        directory_id = self._ids.setdefault((location.scheme, location.path), len(self._directories))
        if directory_id == len(self._directories):
            self._directories.append(directory := Directory(directory_id, location))
            rows = ((directory_id, *file) for file in _scan_directory(directory))
            insert = "INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)"
            directory.file_count = self._database.executemany(insert, rows).rowcount
        return self._directories[directory_id]

    def get_file(self, directory: Directory, name: str) -> FileEntry | None:
        """Return the file of `directory` whose name is exactly `name`."""
        query = "SELECT name, size, mtime_ns FROM files WHERE directory = ? AND name = ?"
        row = self._database.execute(query, (directory.id, name)).fetchone()
        return directory.build_entry(*row) if row else None

    def find_images(self, path: str) -> Iterator[tuple[Directory, FileEntry]]:
        """Yield the listed images whose address ends with the components of `path`, in any case.

        `path` may omit the file's suffix.
        """
        self._database.execute("CREATE INDEX IF NOT EXISTS files_by_key ON files (search_key(directory, name))")
        key, suffix = _build_key(path), path[path.rfind(".") :].lower() if has_image_suffix(path) else ""
        query = "SELECT * FROM files WHERE search_key(directory, name) BETWEEN ? AND ?"
        for directory_id, name, *status in self._database.execute(query, (key, key + "\U0010ffff")):
            if has_image_suffix(name) and name.lower().endswith(suffix):
                directory = self._directories[directory_id]
                yield directory, directory.build_entry(name, *status)

    def iter_files(self, directory: Directory) -> Iterator[FileEntry]:
        """Yield the files of `directory`, sorted by name."""
        query = "SELECT name, size, mtime_ns FROM files WHERE directory = ? ORDER BY name"
        return (directory.build_entry(*row) for row in self._database.execute(query, (directory.id,)))

    def walk_directories(
        self, root: StoragePath, name_root: StoragePath, max_depth: int = -1, markers: Sequence[str] = ()
    ) -> Iterator[Directory | SkippedEntry]:
        """Yield `root` and the directories below it, down to `max_depth` levels if that is not negative.

        Links are followed last, so a directory is yielded once, under its own name if it has one below `root`.
        Patterns start at `name_root`. A subdirectory that has one of the files `markers` is an output of structclip.
        """
        resolve = os.path.realpath if root.is_local else str
        pending, visited, real_root = deque([(root, 0)]), set(), resolve(root.path)
        while pending:
            location, depth = pending.pop()
            real_path = resolve(location.path)
            if real_path in visited or real_root.startswith(real_path.rstrip("/") + "/"):
                yield SkippedEntry(f"{location.path}/", "a link to a parent, or to a directory that is already listed")
                continue
            visited.add(real_path)
            directory = self.list_directory(location)
            if depth and any(self.get_file(directory, name) for name in markers):
                yield SkippedEntry(f"{location.path}/", "an output directory of structclip")
                continue
            yield directory
            children = [location / name for name in sorted(directory.subdirectories)] if depth != max_depth else []
            for child in children:
                if is_excluded(get_relative_name(f"{child.path}/", name_root), name_root, self.exclude):
                    yield SkippedEntry(f"{child.path}/", EXCLUDED)
                elif is_system_directory(child.path):
                    yield SkippedEntry(f"{child.path}/", "a directory of thumbnails, deleted files or system data")
                elif root.is_local and os.path.islink(child.path):
                    pending.appendleft((child, depth + 1))
                else:
                    pending.append((child, depth + 1))

    def walk_files(self, root: StoragePath, markers: Sequence[str] = ()) -> Iterator[FileEntry | SkippedEntry]:
        """Yield every entry below `root`. The files of one directory are adjacent."""
        for directory in self.walk_directories(root, root, markers=markers):
            if isinstance(directory, SkippedEntry):
                yield directory
                continue
            yield from directory.skipped
            for entry in self.iter_files(directory):
                excluded = self.exclude and is_excluded(get_relative_name(entry.path, root), root, self.exclude)
                yield SkippedEntry(entry.path, EXCLUDED) if excluded else entry


def get_relative_name(path: str, root: StoragePath) -> str:
    """Return `path` relative to `root`, or its full address if it is outside `root`."""
    prefix = root.path.rstrip("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else str(replace(root, path=path))


def get_sort_key(entry: FileEntry | SkippedEntry | StoragePath) -> list[str]:
    """Return the key that orders paths depth first, and by name within a directory."""
    return entry.path.split("/")


def build_image_file(entry: FileEntry, root: StoragePath) -> ImageFile:
    """Return `entry`, which is on the filesystem of `root`, as an image named by its path relative to `root`."""
    location = StoragePath(root.scheme, entry.path, root.filesystem)
    return ImageFile(get_relative_name(entry.path, root), location, None, entry.size_and_mtime)


def list_images(directory: StoragePath) -> list[ImageFile]:
    """Return the images below `directory`, in a fixed order, named by their relative paths. Logs unreadable entries."""
    images = []
    for entry in sorted(FileIndex().walk_files(directory), key=get_sort_key):
        if isinstance(entry, FileEntry) and has_image_suffix(entry.path):
            images.append(build_image_file(entry, directory))
        elif isinstance(entry, SkippedEntry) and entry.is_error:
            logger.warning("Skipping %r: %s.", entry.path, entry.reason)
    return images


def fold_case(path: str) -> str:
    """Normalize `path` as Windows and macOS do when they compare names."""
    return unicodedata.normalize("NFC", path).casefold()


def _build_key(path: str) -> str:
    """Drop an image's suffix and reverse the components, so that paths with a common end are adjacent."""
    stem = path.rpartition(".")[0] if has_image_suffix(path) else path
    return "/".join(reversed(fold_case(stem).split("/"))) + "/"


def _scan_directory(directory: Directory) -> Iterator[tuple[str, int, int | None]]:
    """Yield the name, size and mtime of each visible file, and add all other entries to `directory`."""
    location = directory.location

    def skip_entry(name: str, reason: str, is_error: bool) -> None:
        path = os.fsencode(posixpath.join(location.path, name)).decode(errors="backslashreplace")
        directory.skipped.append(SkippedEntry(path, reason, is_error))

    try:
        for name, is_directory, status in _scan_local(location) if location.is_local else _scan_remote(location):
            if is_hidden(name):
                skip_entry(name, "hidden", False)
            elif not name.isascii() and name.encode(errors="ignore").decode() != name:  # pyarrow cannot open it.
                skip_entry(name + "/" * is_directory, "the name is not UTF-8: rename it", True)
            elif is_directory:
                directory.subdirectories.append(name)
            elif status:
                yield name, *status
            else:  # It may be a link to a directory on a share that is not mounted.
                skip_entry(name if "." in name else f"{name}/", "a broken link, or not a regular file", True)
    except (FileNotFoundError, pa.ArrowInvalid):
        return
    except OSError as error:
        if error.errno not in _UNREADABLE_ERRNOS:
            raise
        skip_entry("", f"cannot list the directory: {os.strerror(error.errno)}", True)


def _scan_local(location: StoragePath) -> Iterator[tuple[str, bool, tuple[int, int | None] | None]]:
    with os.scandir(location.path) as entries:
        for entry in entries:
            try:
                is_directory, status = entry.is_dir(), entry.stat() if entry.is_file() else None
            except OSError as error:
                if error.errno not in (errno.ENOENT, *_UNREADABLE_ERRNOS):
                    raise
                is_directory, status = False, None
            yield entry.name, is_directory, (status.st_size, status.st_mtime_ns) if status else None


def _scan_remote(location: StoragePath) -> Iterator[tuple[str, bool, tuple[int, int | None] | None]]:
    for info in location.filesystem.get_file_info(fs.FileSelector(location.path, allow_not_found=True)):
        yield info.base_name, not info.is_file, (info.size, info.mtime_ns)
