"""Word and sentence segmentation with spaCy's English tokenizer and sentencizer.

Importing spaCy takes seconds, so it is imported only for text that the regular expressions here cannot settle.
"""

from __future__ import annotations

import re
from bisect import bisect
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from structclip.graphs.graph import Span

if TYPE_CHECKING:
    from spacy.language import Language

_CHUNK = re.compile(r"\S+")
_PLAIN_CHUNK = re.compile(r"([a-z]+(?:-[a-z]+)*)?([.,])?")
_POSSIBLE_SENTENCE_BOUNDARY = re.compile(r"[.!?\u2026][^\w\s]*\s\W*\w|[^\W\d]{3}[.!?][^\W\d]")
_UNSPACED_SENTENCE_END = re.compile(r"(?<=[a-z]{3})[.!?](?!(?:com|org|net|jpe?g|png)\b)(?=[a-z])")
_EXCLUSION_SIGN = re.compile(r'(?<=\S\S)\s+(-)(?="?[^\W\d_]{2})(?!\S*-(?!\S))')
_QUOTES = frozenset(['"', "'", "`", "``", "''", "\u201c", "\u201d", "\u2018"])
_ABBREVIATIONS = "no st mt mr mrs ms dr prof jr sr fig approx ca vs vol ave rd blvd inc ltd co fl oz sq ft u.s u.k d.c"


def tokenize(caption: str) -> tuple[list[str], list[Span]]:
    """Return the lowercase words of `caption` and their character spans, without quotes or closing punctuation."""
    words, offsets = [], []
    for chunk in _CHUNK.finditer(caption):
        chunk_start = chunk.start()
        for word, start, stop in _split_chunk(chunk.group()):
            words.append(word)
            offsets.append((chunk_start + start, chunk_start + stop))
    while words and not any(map(str.isalnum, words[-1])):
        del words[-1], offsets[-1]
    return words, offsets


def tokenize_with_exclusions(caption: str) -> tuple[list[str], list[Span]]:
    """Return the result of `tokenize`, in which the minus sign of "beach -people" is the word "excluding"."""
    signs = [match.span(1) for match in _EXCLUSION_SIGN.finditer(caption)] if "-" in caption else []
    words, offsets = tokenize(_EXCLUSION_SIGN.sub(lambda match: " " * len(match[0]), caption) if signs else caption)
    for span in signs:
        index = bisect(offsets, span)
        words.insert(index, "excluding")
        offsets.insert(index, span)
    return words, offsets


def split_sentences(caption: str) -> list[Span]:
    """Return the character span of each sentence. The spans are contiguous and cover `caption`."""
    if not _POSSIBLE_SENTENCE_BOUNDARY.search(caption):
        return [(0, len(caption))]
    pipeline = _load_sentencizer()
    with pipeline.memory_zone():
        starts = [sentence.start_char for sentence in pipeline(_normalize(caption)).sents]
    return list(pairwise([0, *starts[1:], len(caption)]))


def to_lowercase(text: str) -> str:
    """Return `text` in lowercase and at the same length; `str.lower` maps U+0130 to two characters."""
    return text.lower() if text.isascii() else "".join(character.lower()[0] for character in text)


def _normalize(text: str) -> str:
    # Each step preserves offsets. spaCy rejects lone surrogates, which become "?".
    return to_lowercase(text).replace("\u2019", "'").encode(errors="replace").decode()


@lru_cache(maxsize=1 << 16)
def _split_chunk(chunk: str) -> tuple[tuple[str, int, int], ...]:
    text = _normalize(chunk)
    if match := _PLAIN_CHUNK.fullmatch(text):
        return tuple((match[group], *match.span(group)) for group in (1, 2) if match[group])
    pipeline = load_tokenizer()
    with pipeline.memory_zone():
        tokens = pipeline.tokenizer(text)
        return tuple((token.text, token.idx, token.idx + len(token)) for token in tokens if token.text not in _QUOTES)


@cache
def load_tokenizer() -> Language:
    """Return the spaCy pipeline whose tokenizer the parser was trained with."""
    from spacy.lang.en import English

    pipeline = English()
    # Hyphens stay inside words ("t-shirt"), and "cat." or "id" is never an abbreviation or a contraction.
    pipeline.tokenizer.infix_finditer = re.compile(r"(?<=[a-z])(?:[,;:/&!?()]|\.+|--+)(?=[a-z])").finditer  # type: ignore[union-attr]
    pipeline.tokenizer.rules = {}  # type: ignore[union-attr]
    return pipeline


@cache
def _load_sentencizer() -> Language:
    from spacy.lang.en import English

    pipeline = English()
    # The input is lowercase, so that letter case cannot change a graph, and spaCy's own abbreviations are capitalized.
    abbreviations = [f"{word}." for word in _ABBREVIATIONS.split()] + ["e.g.", "i.e.", "a.m.", "p.m."]
    abbreviations += [f"{letter}." for letter in "abcdefghijklmnopqrstuvwxyz"]
    pipeline.tokenizer.rules = {text: [{"ORTH": text}] for text in abbreviations}  # type: ignore[union-attr]
    pipeline.tokenizer.infix_finditer = _UNSPACED_SENTENCE_END.finditer  # type: ignore[union-attr]
    pipeline.tokenizer.url_match = re.compile(r"https?://|www\.").match  # type: ignore[union-attr]
    pipeline.add_pipe("sentencizer")
    return pipeline
