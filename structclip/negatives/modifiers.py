"""Groups adjectives into the phrases that move as a unit: "black and white", "very tall", "light blue"."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from structclip.graphs import Triple
from structclip.graphs.english import CONJUNCTIONS, COPULAS, PREPOSITIONS
from structclip.graphs.graph import build_triples
from structclip.negatives.lexicon.adjectives import (
    ADJECTIVES,
    COLORS,
    LEADING_ADJECTIVES,
    NON_VISUAL_ADJECTIVES,
    NUMERALS,
    SHADES,
)
from structclip.negatives.lexicon.nouns import IMAGE_NOUNS
from structclip.negatives.sentence import Sentence


class Modifier(NamedTuple):
    """The attributes `names` of entity `owner`, at `words[start:stop]`."""

    owner: int
    start: int
    stop: int
    names: tuple[str, ...]


@lru_cache(maxsize=32)  # called by several rules for each sentence of an image
def find_modifiers(sentence: Sentence) -> list[Modifier]:
    """Return the modifiers of `sentence` that can be moved or replaced."""
    return [modifier for modifier in _group_modifiers(sentence) if _is_movable(sentence, modifier)]


def _group_modifiers(sentence: Sentence) -> list[Modifier]:
    modifiers: list[Modifier] = []
    for name, start, stop, owner, *_ in sorted(sentence.graph.attributes, key=lambda a: (a.owner, a.start)):
        if modifiers and modifiers[-1].owner == owner:
            last = modifiers[-1]
            between = sentence.words[last.stop : start]
            is_shade = last.names[-1] in SHADES | COLORS and name in COLORS
            if CONJUNCTIONS.issuperset(between) and (between or is_shade):
                modifiers[-1] = Modifier(owner, last.start, stop, (*last.names, name))
                continue
        modifiers.append(Modifier(owner, start - (sentence.get_tag(start - 1) == "RB"), stop, (name,)))
    return modifiers


def _is_movable(sentence: Sentence, modifier: Modifier) -> bool:
    """Return whether `modifier` is an attributive or predicative adjective, and not part of a longer expression."""
    owner, start, stop, names = modifier
    last, entity = sentence.words[stop - 1], sentence.entities[owner]
    if (
        not NON_VISUAL_ADJECTIVES.isdisjoint(names)
        or last in PREPOSITIONS
        or "of" in sentence.words[start : entity.start]
    ):
        return False
    if sentence.nouns[owner] in IMAGE_NOUNS:
        return False  # In "a black and white photo of a dog", the dog is black and white too.
    if sentence.tags[stop - 1] not in ("JJ", "JJR", "VBN") and last not in ADJECTIVES.compatible:
        return False
    if sentence.get_tag(stop) == "VBN" and stop < entity.start and last not in NUMERALS:
        return False  # "red haired"
    if entity.phrase_start <= start < entity.start:
        return sentence.get_word(stop) not in ("and", "&")
    return (
        sentence.get_word(start - 1) in COPULAS
        and sentence.tags[stop - 1] == "JJ"
        and sentence.get_word(stop) not in ("of", "to")
    )


def reassign_modifiers(sentence: Sentence, owners: Mapping[Modifier, int | None]) -> list[Triple]:
    """Return the triples after each modifier in `owners` moves to that entity, or is deleted for None."""
    attributes = []
    for attribute in sentence.graph.attributes:
        for modifier, owner in owners.items():
            if modifier.start <= attribute.start < modifier.stop:
                if owner is not None:
                    attributes.append(attribute._replace(owner=owner))
                break
        else:
            attributes.append(attribute)
    return build_triples(sentence.names, attributes, sentence.graph.relations)


def find_adjective_index(sentence: Sentence, index: int) -> int | None:
    """Return the word index for a new adjective of entity `index`: after "two large", before "wooden bench"."""
    entity, position = sentence.entities[index], sentence.entities[index].start
    while (
        position > entity.phrase_start
        and sentence.tags[position - 1][0] in "NVJ"
        and sentence.words[position - 1] not in LEADING_ADJECTIVES
    ):
        position -= 1
    is_inside_list = position > entity.phrase_start and sentence.words[position - 1] in CONJUNCTIONS
    if is_inside_list or sentence.get_tag(position - 1) == "RB":
        return None
    return position if sentence.is_complete_noun_phrase(index) else None
