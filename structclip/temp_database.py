"""Temporary SQLite databases, which sort and index more data than fits in memory."""

from __future__ import annotations

import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from operator import itemgetter
from typing import Any

_CACHE_KIBIBYTES = 16_384
_MAX_ITEMS_IN_MEMORY = 50_000


def open_temp_database(schema: str) -> sqlite3.Connection:
    """Return a new database with the tables of the script `schema`.

    Pages beyond a small cache go to an unlinked file in TMPDIR, so a killed process leaves nothing behind.
    """
    # A generator that owns the connection may be resumed on another thread.
    connection = sqlite3.connect("", check_same_thread=False)
    connection.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_CACHE_KIBIBYTES}; {schema}")
    return connection


def sort_in_bounded_memory(items: Iterable[tuple[int | bytes, Any]]) -> Iterator[tuple[Any, Any]]:
    """Yield the (key, value) pairs of `items` in a stable sort by key. Keys have one type, and values are picklable."""
    remaining_items = iter(items)
    first_items = list(islice(remaining_items, _MAX_ITEMS_IN_MEMORY))
    if len(first_items) < _MAX_ITEMS_IN_MEMORY:
        yield from sorted(first_items, key=itemgetter(0))
        return
    with closing(open_temp_database("CREATE TABLE items (key, value)")) as database:
        rows = ((key, pickle.dumps(value)) for key, value in chain(first_items, remaining_items))
        database.executemany("INSERT INTO items VALUES (?, ?)", rows)
        for key, value in database.execute("SELECT key, value FROM items ORDER BY key, rowid"):
            yield key, pickle.loads(value)
