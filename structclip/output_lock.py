"""Keep a second process out of an output directory. A killed process leaves no lock that blocks the next one."""

from __future__ import annotations

import _thread
import itertools
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from structclip.errors import StructclipError
from structclip.storage import StoragePath

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 5.0
_MISSED_HEARTBEAT_LIMIT = 5


@contextmanager
def lock_output_directory(directory: StoragePath) -> Iterator[None]:
    """Lock `directory` for this process, or raise a StructclipError if a live process has locked it."""
    with _acquire_file_lock(directory) if directory.is_local else acquire_lease(directory):
        yield


@contextmanager
def _acquire_file_lock(directory: StoragePath) -> Iterator[None]:
    """The kernel releases the lock when its process ends."""
    lock = FileLock(Path(directory.path, ".lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise _build_in_use_error(directory) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def acquire_lease(directory: StoragePath) -> Iterator[None]:
    """For object stores, which have no locks: each process keeps rewriting a lease file of its own.

    A process writes its lease before it looks for others, so of two that start together at least one sees the other.
    A lease is stale if it stops changing, which needs no agreement between clocks.
    """
    lease = directory / f".leases/{uuid.uuid4().hex}"
    lease.write_bytes(b"0")
    released = threading.Event()
    heartbeat = threading.Thread(target=_renew_lease, args=(lease, released), daemon=True)
    heartbeat.start()
    try:
        _expire_other_leases(lease, directory)
        yield
    finally:
        released.set()
        heartbeat.join()
        with suppress(OSError):
            lease.delete()


def _renew_lease(lease: StoragePath, released: threading.Event) -> None:
    for count in itertools.count(1):
        if released.wait(HEARTBEAT_SECONDS):
            return
        with suppress(OSError):  # the next heartbeat tries again
            if not lease.exists():
                logger.error("Another process took over %s while this one was stalled.", lease.parent.parent)
                _thread.interrupt_main()
                return
            lease.write_bytes(str(count).encode())


def _expire_other_leases(lease: StoragePath, directory: StoragePath) -> None:
    def read_leases() -> dict[StoragePath, bytes]:
        contents = {}
        for file in lease.parent.list_files():
            if file != lease and not file.name.startswith("."):
                with suppress(FileNotFoundError):
                    contents[file] = file.read_bytes()
        return contents

    if not (initial := read_leases()):
        return
    timeout = HEARTBEAT_SECONDS * _MISSED_HEARTBEAT_LIMIT
    logger.info("Checking for up to %.0f s whether another process still uses %s.", timeout, directory)
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 5)
        if any(content != initial.get(file, content) for file, content in read_leases().items()):
            raise _build_in_use_error(directory)
    for file in initial:
        file.delete()


def _build_in_use_error(directory: StoragePath) -> StructclipError:
    return StructclipError(f"{directory} is in use by another structclip process: wait for it, or choose another --out")
