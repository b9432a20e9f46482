"""Negatives that exchange "left" and "right"."""

from __future__ import annotations

import re
from collections.abc import Iterator

from structclip.graphs.english import parse_word_set
from structclip.negatives.context import CandidateEdit, RewriteContext
from structclip.negatives.sentence import Sentence
from structclip.negatives.style import Style

_DIRECTION = re.compile(r"\b(left|right)(?=\b|most)")
_OPPOSITES = {"left": "right", "right": "left"}
_OPPOSITE_RELATIONS = {"at the left of": "on the right side of", "on the right side of": "at the left of"}
_RELATION = re.compile("|".join(_OPPOSITE_RELATIONS))
_WORDS_BEFORE = parse_word_set(
    "the upper lower top bottom far his her its their your 's center centre facing pointing turning looking faces"
)
_WORDS_AFTER = parse_word_set("side hand arm leg foot corner edge half")
_NON_SPATIAL_NOUNS = parse_word_set("angle angles way time moment place size amount direction thing choice fit over")


def exchange_directions(context: RewriteContext, is_relation: bool) -> Iterator[CandidateEdit]:
    """Exchange every direction in the sentence at once, so that the result does not contradict itself.

    `is_relation` selects "a cat to the left of a dog", and otherwise attributes: "a fracture of the left femur".
    """
    sentence = context.sentence
    indices = [index for index in sorted(sentence.position_words) if _is_direction(sentence, index)]
    if not indices or is_relation != any(_ends_prepositional_phrase(sentence, index) for index in indices):
        return
    if not sentence.negated_words.isdisjoint(indices) or not sentence.name_words.isdisjoint(indices):
        return
    if re.search(r"(left|right)( \w+)? (and|or|&|/)( \w+){0,2} (left|right)\b", " ".join(sentence.words)):
        return  # "on the left and right" is symmetric.
    triples = [
        (_reverse_text(head), _RELATION.sub(lambda match: _OPPOSITE_RELATIONS[match[0]], relation), _reverse_text(tail))
        for head, relation, tail in sentence.triples
    ]
    splices = [(index, index + 1, _reverse_text(sentence.words[index])) for index in indices]
    yield CandidateEdit(splices, sorted(triples), may_edit=frozenset(indices))


def _reverse_text(text: str) -> str:
    return _DIRECTION.sub(lambda match: _OPPOSITES[match[0]], text)


def _ends_prepositional_phrase(sentence: Sentence, index: int) -> bool:
    following = sentence.get_word(index + 1)
    return following in ("", "of", "side", "corner", ",", "and") or sentence.get_tag(index + 1) in ("IN", "DT", "VBZ")


def _is_direction(sentence: Sentence, index: int) -> bool:
    """Return whether word `index` is a direction, unlike in "right next to", "left on a plate" or "a right angle"."""
    word, previous, following = sentence.words[index], sentence.get_word(index - 1), sentence.get_word(index + 1)
    if not _DIRECTION.search(word) or following in _NON_SPATIAL_NOUNS:
        return False
    if word not in _OPPOSITES or following in _WORDS_AFTER or following == "of" or previous == "from":
        return previous not in ("is", "was") or word == "right" or following != "of"
    if sentence.get_word(index - 2) in _OPPOSITES and previous == "to":
        return True
    if previous in _WORDS_BEFORE:
        return not previous.endswith(("ing", "faces", "'s")) or sentence.get_tag(index + 1) not in ("IN", "RB", "TO")
    is_modifier = sentence.get_tag(index + 1)[:1] in ("N", "J", "V") or following in ("lower", "upper", "middle")
    return is_modifier and (sentence.style is Style.SPECIALIST or previous == "a")
