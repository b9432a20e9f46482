"""Finds how much of a caption a text encoder reads, so that no edit falls in the part that is truncated."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Container, Sequence

from structclip.graphs import SceneGraph

Tokenize = Callable[[list[str]], Sequence[Sequence[int]]]
"""Returns the token ids of each text, truncated to the model's context length."""

_CLIP_TOKEN_COUNT = 75
"""CLIP's context length without the start and end tokens."""
_RESERVED_TOKEN_COUNT = 5
"""Left free for the words that an edit inserts."""
_ALWAYS_VISIBLE_BYTES = 50
"""A token covers at least one byte, and contexts have at least 64 tokens."""
_PRETOKEN = re.compile(r"[^\W\d_]+|\S")


def count_visible_characters(graph: SceneGraph, tokenize: Tokenize | None, vocabulary: Container[str]) -> int:
    """Return the length of the prefix of `graph.caption` in which an edit changes the tokens that the model reads.

    Without `tokenize`, the result is a conservative estimate for CLIP, in which words in `vocabulary` are the cheapest.
    """
    caption = graph.caption
    if len(caption.encode(errors="replace")) <= _ALWAYS_VISIBLE_BYTES:
        return len(caption)
    if tokenize is None:
        return _estimate_visible_characters(caption, vocabulary)

    def is_truncated(length: int) -> bool:
        padded = caption[:length] + " x" * (_RESERVED_TOKEN_COUNT - 1)
        shorter, longer = tokenize([padded, padded + " x"])
        return list(shorter) == list(longer)

    if not is_truncated(len(caption)):
        return len(caption)
    word_ends = [0, *(stop for _, stop in graph.offsets)]
    return word_ends[max(bisect_left(word_ends, True, key=is_truncated) - 1, 0)]


def _estimate_visible_characters(caption: str, vocabulary: Container[str]) -> int:
    token_count = _RESERVED_TOKEN_COUNT
    for match in _PRETOKEN.finditer(caption):
        word = match[0].lower()
        if not word.isascii():
            token_count += len(word.encode(errors="replace"))
        else:
            token_count += 1 if word in vocabulary else (len(word) + 2) // 3
        if token_count > _CLIP_TOKEN_COUNT:
            return match.start()
    return len(caption)
