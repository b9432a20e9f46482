"""Finds the words of a sentence that no edit may move, replace or delete."""

from __future__ import annotations

from collections.abc import Container

from structclip.graphs import SceneGraph
from structclip.graphs.english import PREPOSITIONS, parse_word_set
from structclip.graphs.graph import Span
from structclip.negatives.inflection import is_singular_noun, singularize
from structclip.negatives.lexicon.adjectives import COLORS, NUMERALS
from structclip.negatives.lexicon.domains import (
    DEPARTMENTS,
    PRODUCT_ATTRIBUTES,
    PRODUCT_COLORS,
    PRODUCT_MARKERS,
    PRODUCT_NOUNS,
)
from structclip.negatives.lexicon.nouns import IMAGE_NOUNS, NOUN_CATEGORIES, is_person
from structclip.negatives.style import Style, is_title_case

_POSITION_WORDS = parse_word_set(
    """left right upper lower leftmost rightmost left-hand right-hand left-sided right-sided upper-left upper-right
    lower-left lower-right top-left top-right bottom-left bottom-right foreground background"""
)
_IMAGE_PARTS = parse_word_set("top bottom corner corners side edge edges half center centre middle part third")
_REGIONS = parse_word_set("top bottom center centre central middle")
_IMAGE_WORDS = IMAGE_NOUNS | {"frame"}
_FUNCTION_WORDS = PREPOSITIONS | parse_word_set(
    "a an the this these some several many no one two three four five there"
)
_COLOR_NAME_ADJECTIVES = parse_word_set("royal hot off sterling neon electric dusty burnt")
_SCOPE_BOUNDARIES = parse_word_set("; but while whereas although")


def find_negated_words(graph: SceneGraph) -> set[int]:
    """Return the indices of the words in the scope of a negation, where an edit can leave the sentence true."""
    indices: set[int] = set()
    words = graph.words
    for start, stop in graph.negated_spans:
        # The scope can continue past the negated phrase: "no cat on the bed", "without a hat on his head".
        is_subject = not any(entity.stop <= start for entity in graph.entities) or words[start] in ("and", "but", ",")
        if not start and words[start] == "without" and words[stop - 1] == ",":
            stop -= 1  # "Without a helmet, a boy rides a bike"
        elif is_subject or (stop < len(words) and words[stop] in PREPOSITIONS | {"or", "nor", "that", "which", ","}):
            stop = next((index for index in range(stop, len(words)) if words[index] in _SCOPE_BOUNDARIES), len(words))
        elif stop < len(words) and graph.tags[stop] in ("VBG", "VBN") and "no" in words[start:stop]:
            stop = len(words)
        indices.update(range(start, stop))
    return indices


def find_position_words(graph: SceneGraph) -> set[int]:
    """Return the indices of the words that locate something in the image: "upper left corner of the image"."""
    words = graph.words
    if _POSITION_WORDS.isdisjoint(words) and _IMAGE_WORDS.isdisjoint(words[2:]) and _REGIONS.isdisjoint(words):
        return set()
    indices = {index for index, word in enumerate(words) if word in _POSITION_WORDS}
    # "in the bottom corner" and "at the top" are positions; "the top of a hill" and "the top shelf" are not.
    indices.update(
        index
        for index, (previous, word, following) in enumerate(zip(["", *words], words, [*words[1:], ","], strict=False))
        if previous == "the" and word in _REGIONS and (following in _IMAGE_PARTS or following in (",", "and", "is"))
    )
    indices.update(
        index for index in range(2, len(words)) if words[index] in _IMAGE_WORDS and words[index - 1] in ("the", "this")
    )
    return indices | {
        index
        for index, word in enumerate(words)
        if word in _IMAGE_PARTS and not indices.isdisjoint((index - 1, index + 1, index + 3))
    }


def find_color_names(graph: SceneGraph, name_words: Container[int]) -> list[Span]:
    """Return the spans of two-word color names, which are edited whole or not at all: "bottle green", "navy blue".

    A color precedes the nouns that modify an object, so a noun or a color directly before it is part of its name.
    """

    def starts_name(index: int) -> bool:
        word = graph.words[index]
        if word in COLORS or word in PRODUCT_COLORS or word in _COLOR_NAME_ADJECTIVES:
            return word != "off" or graph.words[index + 1] == "white"
        is_other_class = word in _FUNCTION_WORDS or word in NUMERALS or word in DEPARTMENTS or word.endswith("ing")
        is_verb = graph.tags[index][0] == "V" and index and graph.tags[index - 1] in ("NNS", "TO")
        return not is_other_class and not is_verb and is_singular_noun(word) and (word == "baby" or not is_person(word))

    indices = [index for index, word in enumerate(graph.words[1:]) if word in COLORS and index not in name_words]
    return [(index, index + 2) for index in indices if starts_name(index)]


def find_name_words(graph: SceneGraph, style: Style, vocabulary: Container[str]) -> set[int]:
    """Return the indices of the words of proper names and brands, judged by letter case and by `vocabulary`."""
    words, caption = graph.words, graph.caption
    if style is Style.TITLE:
        return _find_brand_words(graph, vocabulary)
    if caption.isupper() or (caption[1:].islower() and words[0] in vocabulary):
        return set()
    if is_title_case(caption):
        return {index for index, word in enumerate(words) if word.isalpha() and word not in vocabulary}
    capitalized = {index for index, (start, stop) in enumerate(graph.offsets) if caption[start:stop] != words[index]}
    capitalized = {index for index in capitalized if words[index][0].isalpha() and "'" not in words[index]}
    # The first word is always capitalized, so it is a name only if it is unknown or begins a longer name.
    continues_name = 1 in capitalized and caption[slice(*graph.offsets[1])].istitle()
    is_unknown = words[0].rpartition("-")[2] not in vocabulary and style is not Style.SPECIALIST
    if words[0] in _FUNCTION_WORDS or not (continues_name or is_unknown):
        capitalized.discard(0)
    noun_indices = {entity.stop - 1 for entity in graph.entities}
    # A capitalized everyday noun by itself is no name: "a Frisbee", "a TV".
    return {
        index
        for index in capitalized
        if index not in noun_indices
        or singularize(words[index]) not in NOUN_CATEGORIES
        or not capitalized.isdisjoint((index - 1, index + 1))
    }


def _find_brand_words(graph: SceneGraph, vocabulary: Container[str]) -> set[int]:
    """Return the indices of a title's brand, which comes first or after "by", and can look like a term: "Red Wing"."""
    words = graph.words
    indices = {index + offset for index, word in enumerate(words) if word == "by" for offset in (1, 2)}
    if not is_title_case(graph.caption) and not graph.caption.isupper():
        return indices
    if not graph.caption.isupper():  # "iPad", "USB", "XL"
        texts = (graph.caption[start:stop].partition("-")[0] for start, stop in graph.offsets)
        indices.update(index for index, text in enumerate(texts) if any(map(str.isupper, text[1:])))
    is_term = [word in PRODUCT_ATTRIBUTES.compatible or word in PRODUCT_NOUNS.compatible for word in words[:2]]
    has_shop_words = not (DEPARTMENTS | PRODUCT_MARKERS | {"'s"}).isdisjoint(words)
    names_product = not PRODUCT_NOUNS.compatible.keys().isdisjoint((words[-1], singularize(words[-1])))
    is_alt_text = words[0] in vocabulary and not has_shop_words and not names_product
    if all(is_term) or is_alt_text:
        return indices
    return indices | ({0} if words[0] in DEPARTMENTS or len(words) < 4 else {0, 1})
