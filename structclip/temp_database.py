"""Temporary SQLite databases, which sort and index more data than fits in memory."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from structclip.errors import StructclipError

_CACHE_KIBIBYTES = 32_768


def open_temp_database(schema: str) -> sqlite3.Connection:
    """Return a new database with the tables of the script `schema`.

    Pages beyond a small cache go to an unlinked file in TMPDIR, so a killed process leaves nothing behind.
    """
    # A generator that owns the connection may be resumed on another thread.
    connection = sqlite3.connect("", check_same_thread=False)
    connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIBIBYTES}; {schema}")
    return connection


@contextmanager
def explain_database_errors() -> Iterator[None]:
    """Raise a StructclipError if a temporary database cannot be written."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StructclipError(f"cannot index the data ({error}): set TMPDIR to a directory with free space") from None


def sort_in_bounded_memory(items: Iterable[tuple[int | bytes, Any]]) -> Iterator[tuple[Any, Any]]:
    """Yield the (key, value) pairs of `items` in a stable sort by key. Keys have one type, and values are picklable."""
    database = open_temp_database("CREATE TABLE items (key, value)")
    database.executemany("INSERT INTO items VALUES (?, ?)", ((key, pickle.dumps(value)) for key, value in items))
    for key, value in database.execute("SELECT key, value FROM items ORDER BY key, rowid"):
        yield key, pickle.loads(value)
