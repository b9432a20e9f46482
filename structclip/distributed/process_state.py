"""Temporary changes to this process: those that Ray's processes must inherit, and those that Ray makes."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# For structclip's own processes. Arrow's I/O pool reads Parquet, and its size is that of an S3 connection pool too.
IO_THREAD_ENVIRONMENT = {"ARROW_IO_THREADS": "32"}


@contextmanager
def discard_native_stderr() -> Iterator[None]:
    """Ray's core announces its log level on file descriptor 2. A failure to start is raised, and not lost."""
    original = os.dup(2)
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables` within the block, and then undo every change to the environment, a library's too."""
    original = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


@contextmanager
def restore_signal_handlers() -> Iterator[None]:
    """Ray installs handlers when it is called on the main thread, and leaves them installed."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if is_main_thread and handler is not None:
                signal.signal(number, handler)
