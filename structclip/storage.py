"""A path on a local disk or in an object store, over pyarrow's filesystems."""

from __future__ import annotations

import atexit
import json
import math
import os
import posixpath
import shutil
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import fs

from structclip.credentials import encode_credentials
from structclip.errors import StructclipError

_COPY_BUFFER_BYTES = 2**24
_CONCURRENT_REQUESTS = 32

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True, order=True)
class StoragePath:
    """Picklable, and printed without the credentials or options that its URI contained."""

    scheme: str
    path: str
    filesystem: fs.FileSystem = field(compare=False, repr=False)

    @classmethod
    def from_uri(cls, address: str | os.PathLike[str] | StoragePath) -> StoragePath:
        """Parse a local path or a URI such as `s3://BUCKET/KEY`. A relative path becomes absolute."""
        if isinstance(address, StoragePath):
            return address
        text = os.fspath(address)
        scheme, is_uri, _ = text.partition("://")
        if not is_uri:
            return cls("file", Path(os.path.abspath(os.path.expanduser(text))).as_posix(), fs.LocalFileSystem())
        try:
            filesystem, path = fs.FileSystem.from_uri(encode_credentials(text))
        except (pa.ArrowException, OSError):
            # pyarrow's message repeats the URI, credentials included.
            raise StructclipError(f"cannot open the {scheme}:// address: check its form, bucket and region") from None
        return cls(scheme, path.rstrip("/"), filesystem)

    def __str__(self) -> str:
        return self.path if self.is_local else f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str) -> StoragePath:
        return replace(self, path=posixpath.normpath(posixpath.join(self.path, name)))

    @property
    def is_local(self) -> bool:
        return self.scheme == "file"

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def stem(self) -> str:
        return PurePosixPath(self.path).stem

    @property
    def suffix(self) -> str:
        """The extension in lower case, with its dot."""
        return PurePosixPath(self.path).suffix.lower()

    @property
    def parent(self) -> StoragePath:
        return replace(self, path=posixpath.dirname(self.path))

    def get_info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.get_info().type != fs.FileType.NotFound

    def is_dir(self) -> bool:
        return self.get_info().type == fs.FileType.Directory

    def list_entries(self, recursive: bool = False) -> list[fs.FileInfo]:
        """Return this directory's entries, sorted by path. A missing directory has none."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return sorted(self.filesystem.get_file_info(selector), key=lambda entry: entry.path)

    def list_files(self, recursive: bool = False) -> list[StoragePath]:
        return [replace(self, path=entry.path) for entry in self.list_entries(recursive) if entry.is_file]

    def list_directories(self) -> list[StoragePath]:
        return [replace(self, path=entry.path) for entry in self.list_entries() if entry.type == fs.FileType.Directory]

    def get_free_bytes(self) -> float:
        """Return the space that is left on this path's disk, whether or not the path exists. S3 has no limit."""
        if not self.is_local:
            return math.inf
        path = Path(self.path)
        return shutil.disk_usage(next(parent for parent in (path, *path.parents) if parent.exists())).free

    def open(self) -> pa.NativeFile:
        """Open the file for reading, with random access."""
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    @contextmanager
    def open_atomic_write(self) -> Iterator[pa.NativeFile]:
        """Yield a stream whose bytes appear at this path completely, or not at all."""
        if not self.is_local:
            # An upload is atomic by itself, and S3 cannot rename an object of over 5 GB. pyarrow cannot abort an
            # upload, so the bytes are spooled until they are complete.
            with tempfile.TemporaryFile() as spool:
                with open(spool.fileno(), "wb", closefd=False) as writer:
                    yield pa.PythonFile(writer, "w")
                spool.seek(0)
                with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                    shutil.copyfileobj(spool, stream, _COPY_BUFFER_BYTES)
            return
        partial_file = self.parent / f".{self.name}.{uuid.uuid4().hex}.partial"
        self.filesystem.create_dir(self.parent.path)
        try:
            with self.filesystem.open_output_stream(partial_file.path, compression=None) as stream:
                yield stream
            with open(partial_file.path, "ab") as file:
                os.fsync(file)
            self.filesystem.move(partial_file.path, self.path)
        except BaseException:
            partial_file.delete()
            raise

    def write_bytes(self, data: bytes) -> None:
        with self.open_atomic_write() as stream:
            stream.write(memoryview(data))

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=1).encode() + b"\n")

    def write_json_lines(self, rows: Iterable[Any]) -> None:
        with self.open_atomic_write() as stream:
            for row in rows:
                stream.write(json.dumps(row).encode() + b"\n")

    def delete(self) -> None:
        """Delete the file or the directory tree, if it exists."""
        if self.is_dir():
            self.filesystem.delete_dir(self.path)
        elif self.exists():
            self.filesystem.delete_file(self.path)

    def copy_to(self, target: StoragePath) -> None:
        """Copy this directory's files into the directory `target`, on any filesystem."""
        for file in self.list_files(recursive=True):
            copy = target / posixpath.relpath(file.path, self.path)
            with file.open() as source, copy.open_atomic_write() as stream:
                shutil.copyfileobj(source, stream, _COPY_BUFFER_BYTES)

    def download_to_local(self) -> Path:
        """Return this directory if it is local, or else a temporary copy, for libraries that read only local files."""
        if self.is_local:
            return Path(self.path)
        copy = create_temp_directory() / self.name
        self.copy_to(StoragePath.from_uri(copy))
        return copy


def map_concurrently(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int = _CONCURRENT_REQUESTS
) -> Iterator[Result]:
    """Like `map`, but with up to `thread_count` calls under way, which hides an object store's latency."""
    with ThreadPoolExecutor(thread_count) as pool:
        yield from map_ahead(pool, function, items, thread_count)


def map_ahead(
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], max_pending: int
) -> Iterator[Result]:
    """Like `executor.map`, but with at most `max_pending` results in memory while the consumer is busy."""
    pending: deque[Future[Result]] = deque()
    for item in items:
        if len(pending) == max_pending:
            yield pending.popleft().result()
        pending.append(executor.submit(function, item))
    while pending:
        yield pending.popleft().result()


def create_temp_directory() -> Path:
    """Return a new directory that is deleted when the process exits."""
    directory = tempfile.mkdtemp(prefix="structclip-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
