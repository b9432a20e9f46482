"""Decides whether a caption is English."""

from __future__ import annotations

import runpy
from collections.abc import Container, Sequence
from functools import cache
from importlib.resources import files

_LATIN_SCRIPT_LANGUAGES = ("de", "fr", "es", "it", "pt", "nl", "sv", "da", "pl", "cs", "ro", "fi", "tr")
_FIRST_NON_LATIN_CHARACTER = "\u0250"


def is_mostly_known(words: Sequence[str], vocabulary: Container[str]) -> bool:
    """Return whether there are alphabetic `words` and at least half of them are in `vocabulary`."""
    alphabetic = [word.rpartition("-")[2] for word in words if word[0].isalpha()]
    return bool(alphabetic) and 2 * sum(word in vocabulary for word in alphabetic) >= len(alphabetic)


def is_english(words: Sequence[str], vocabulary: Container[str]) -> bool:
    """Return whether the lowercase `words` are English.

    Brand names and technical terms are out of `vocabulary`, so unknown words alone are no evidence of another language.
    Another script is, and so are another language's stop words and accented letters when they outnumber English stop
    words.
    """
    if is_mostly_known(words, vocabulary):
        return True
    alphabetic = [word for word in words if word[0].isalpha()]
    if 2 * sum(max(word) >= _FIRST_NON_LATIN_CHARACTER for word in alphabetic) >= len(alphabetic):
        return False
    english_stop_words, foreign_stop_words = _load_stop_words()
    english_count = sum(word in english_stop_words and len(word) > 1 for word in alphabetic)
    foreign_count = max(
        sum(word in stop_words or not word.isascii() for word in alphabetic) for stop_words in foreign_stop_words
    )
    # One foreign word can be part of a name: "La Roche", "Eau de Parfum spray".
    starts_foreign = any(alphabetic[0] in stop_words for stop_words in foreign_stop_words)
    allows_tie = starts_foreign or any(len(word) > 4 and word in vocabulary for word in alphabetic)
    return foreign_count < max(english_count, 1) + allows_tie


@cache
def _load_stop_words() -> tuple[set[str], list[set[str]]]:
    """Return spaCy's English stop words, and for each other language those that English does not share."""
    english = _read_stop_words("en")
    return english, [
        {word for word in _read_stop_words(code) - english if len(word) > 1} for code in _LATIN_SCRIPT_LANGUAGES
    ]


def _read_stop_words(language_code: str) -> set[str]:
    # The module is run by path, because importing its package compiles a tokenizer: 6 seconds for French.
    return runpy.run_path(str(files("spacy") / "lang" / language_code / "stop_words.py"))["STOP_WORDS"]
