"""Classifies a caption by style. The style selects the rules that can edit it reliably."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from enum import Enum
from itertools import pairwise

from structclip.graphs import SceneGraph
from structclip.graphs.english import COPULAS, PREPOSITIONS, parse_word_set
from structclip.negatives.counts import TOTAL_KEY, CooccurrenceCounts
from structclip.negatives.inflection import singularize
from structclip.negatives.lexicon.domains import (
    DEPARTMENTS,
    MEDICAL_MARKERS,
    OVERHEAD_MARKERS,
    PRODUCT_MARKERS,
    PRODUCT_NOUNS,
)
from structclip.negatives.lexicon.nouns import NOUN_CATEGORIES

_MAX_EVERYDAY_WORDS = 30
_DETERMINERS = parse_word_set("a an the some his her their its this these there")
_QUANTIFIERS = parse_word_set("two three four five six several many lots")
_HEADLINE_MARKERS = parse_word_set("how why what")
_WEB_TEXT_MARKERS = parse_word_set(
    """: | ; ( - \u2013 \u2014 you your our we my i vector illustration isolated royalty-free logo diagram infographic
    screenshot rendering seamless concept icon icons stock clipart"""
)
_MID_SENTENCE_CAPITAL = re.compile(r"(?<=[^.!?\s]\s)[A-Z][a-z]+")


class Style(Enum):
    """How far the parser and the lexicon, which were built from COCO-like captions, apply to a caption."""

    EVERYDAY = "everyday"
    """One plain description of an everyday scene. Every rule applies."""
    PROSE = "prose"
    """Everyday vocabulary in long, web or remote-sensing text. Only unambiguous parts of the graph are edited."""
    TITLE = "title"
    """A product title or a headline, whose graph is unreliable. Only single terms are replaced."""
    SPECIALIST = "specialist"
    """Mostly technical vocabulary, in which everyday words can have other senses. Only single terms are replaced."""


def is_title_case(text: str) -> bool:
    """Return whether at least 70% of the words of `text`, and at least three, start with a capital letter."""
    initials = [
        word[0] for word in text.split() if word[0].isalpha() and word not in ("with", "for", "in", "and", "of")
    ]
    capital_count = sum(map(str.isupper, initials))
    return capital_count >= max(3, 0.7 * len(initials)) and not text.isupper()


def classify_style(graph: SceneGraph, vocabulary: Container[str], counts: CooccurrenceCounts) -> Style:
    """Return the style of the parsed caption `graph`, given the parser's `vocabulary`."""
    words, caption = graph.words, graph.caption
    if not MEDICAL_MARKERS.isdisjoint(words):
        return Style.SPECIALIST
    nouns = [singularize(words[entity.stop - 1]) for entity in graph.entities]
    if _is_product_title(graph, nouns) or not _HEADLINE_MARKERS.isdisjoint(words[:1]) or "?" in caption:
        return Style.TITLE
    seen_nouns = counts.get_noun_counts(TOTAL_KEY)
    rare_words = {noun for noun in nouns if noun not in seen_nouns and noun not in NOUN_CATEGORIES}
    rare_words.update(singularize(word) for word in words if word not in vocabulary and word.isalpha())
    capitalized_words = [] if caption.isupper() else _MID_SENTENCE_CAPITAL.findall(caption)
    technical_words = rare_words.difference(word.lower() for word in capitalized_words)
    if len(technical_words) > max(3 * sum(noun in NOUN_CATEGORIES for noun in nouns), len(words) // 6):
        return Style.SPECIALIST
    is_irregular = (
        len(rare_words) + len(capitalized_words) > 2
        or len(capitalized_words) > 1
        or not _WEB_TEXT_MARKERS.isdisjoint(words)
        or not OVERHEAD_MARKERS.isdisjoint(words)
        or len(graph.sentences) > 2
        or _ends_with_keywords(graph)
    )
    return Style.PROSE if is_irregular or len(words) > _MAX_EVERYDAY_WORDS else Style.EVERYDAY


def _ends_with_keywords(graph: SceneGraph) -> bool:
    """Return whether the last comma is followed only by keywords, as in "cookies on a rack, top view"."""
    if "," not in graph.words[-4:]:
        return False
    return {"CC", "IN", "DT", "VBG", "VBZ"}.isdisjoint(graph.tags[graph.words.index(",", -4) :])


def _is_product_title(graph: SceneGraph, nouns: Sequence[str]) -> bool:
    words = graph.words
    if is_title_case(graph.caption) and words[0] not in ("a", "an"):
        # An article or a pronoun can be part of a product's name, so only a verb phrase makes such text a sentence.
        has_verb_phrase = any(tag in ("VBG", "VBZ") and after in ("DT", "IN") for tag, after in pairwise(graph.tags))
        if not DEPARTMENTS.isdisjoint(words[1:3]) or not (has_verb_phrase or COPULAS.intersection(words)):
            return True
    if not _DETERMINERS.isdisjoint(words) or not COPULAS.isdisjoint(words) or graph.negated_spans:
        return False
    if is_title_case(graph.caption) or not PRODUCT_MARKERS.isdisjoint(words) or "'s" in words[:3]:
        return True
    if "VBG" in graph.tags or "VBZ" in graph.tags or words[0] in _QUANTIFIERS:
        return False
    return PREPOSITIONS.isdisjoint(words) or any(noun in PRODUCT_NOUNS.compatible for noun in nouns[:1])
