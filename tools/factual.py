"""Reads FACTUAL (Li et al. 2023): captions with human-made scene graphs."""

from __future__ import annotations

import csv
import io
import re
from typing import NamedTuple

from structclip.errors import StructclipError
from structclip.storage import StoragePath

Fact = tuple[str, ...]
"""An object alone, or a triple."""


class FactualRow(NamedTuple):
    """A caption and the facts of its scene graph."""

    image_id: str
    caption: str
    facts: list[Fact]


def read_factual(path: str) -> list[FactualRow]:
    """Return the rows of the FACTUAL CSV file at `path`, a local path or a URI."""
    try:
        rows = csv.DictReader(io.StringIO(StoragePath.from_uri(path).read_bytes().decode()))
        return [FactualRow(row["image_id"], row["caption"], _parse_facts(row["scene_graph"])) for row in rows]
    except (OSError, KeyError, UnicodeDecodeError):
        raise StructclipError(f"{path} must be a FACTUAL CSV, with image_id, caption and scene_graph") from None


def _parse_facts(graph: str) -> list[Fact]:
    facts = [[part.strip() for part in fact.split(",")] for fact in re.findall(r"\(([^()]*)\)", graph)]
    return [
        (fact[0], " ".join(fact[1:-1]) or "is", fact[-1]) if fact[1:] else (fact[0],) for fact in facts if all(fact)
    ]
