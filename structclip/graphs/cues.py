"""Finds the words that may negate a part of a sentence, and removes them from the network's input.

The network builds graphs of affirmative sentences. It therefore reads each sentence with its cues replaced or removed
("with" for "without"), and `structclip.graphs.negation` marks their scope in the resulting graph.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from structclip.graphs.english import COPULAS, parse_word_set

_CONTRACTIONS = {"isn't": "is", "aren't": "are", "wasn't": "was", "weren't": "were", "hasn't": "has", "haven't": "have"}
_CONTRACTIONS |= {"doesn't": "", "don't": "", "didn't": ""}
_CONTRACTIONS |= {word.replace("'", ""): verb for word, verb in _CONTRACTIONS.items()}
_NOMINAL_CUES = dict.fromkeys(["without", "w/o", "sans", "lacking", "excluding", "exclude", "except", "minus"], "with")
_NOMINAL_CUES |= {"no": "the", "neither": "", "lacks": "has", "nobody": "someone", "nothing": "something"}
_NOMINAL_CUES |= {"none": "some"}
_TWO_WORD_CUES = dict.fromkeys(["devoid of", "free of", "negative for", "except for", "other than"], "with")
_TWO_WORD_CUES |= {"absence of": "", "lack of": "", "no one": "someone"}
CUE_WORDS = frozenset(
    [*_CONTRACTIONS, *_NOMINAL_CUES, *(cue.split()[0] for cue in _TWO_WORD_CUES), "not", "missing", "absent"]
)
"""A sentence without one of these has no negation. "can't" and "never" state nothing that an image can show."""

_AUXILIARIES = parse_word_set("do does did")
_ARTICLES = parse_word_set("a an any")
_NOUN_TAGS = ("NN", "NNS")


class Cue(NamedTuple):
    """A negation cue at `words[start:stop]`."""

    start: int
    stop: int
    replacement: str
    """The word that the network reads instead, or the empty string for none."""
    is_nominal: bool
    """Whether it negates the following noun phrase ("no", "without") rather than a predicate ("not")."""


def find_cues(words: Sequence[str], tags: Sequence[str], indices: Iterable[int]) -> list[Cue]:
    """Return the cues of one sentence whose negation word is at one of the ascending `indices`."""
    cues: list[Cue] = []
    for index in indices:
        is_candidate = words[index] in CUE_WORDS and (not cues or cues[-1].stop <= index)
        if is_candidate and (cue := _match_cue(words, tags, index)):
            cues.append(cue)
    return cues


def _match_cue(words: Sequence[str], tags: Sequence[str], index: int) -> Cue | None:
    word, previous = words[index], words[index - 1] if index else ""
    if index + 1 == len(words):
        return (
            Cue(index, index + 1, "visible", False) if word in ("missing", "absent") and previous in COPULAS else None
        )
    following, follows_noun = words[index + 1], bool(index) and tags[index - 1] in _NOUN_TAGS
    if word in _CONTRACTIONS:
        return Cue(index, index + 1, _CONTRACTIONS[word], False)
    if word == "not":
        next_tag = next((tag for tag in tags[index + 1 :] if tag != "JJ"), "")
        if (follows_noun and next_tag in (*_NOUN_TAGS, "DT")) or following == "including":  # "cats not dogs"
            return Cue(index, index + 1 + (following == "including"), "with", True)
        is_nominal = following in _ARTICLES or (following == "the" and previous in ("but", "and", ","))
        return Cue(index - (previous in _AUXILIARIES), index + 1, "", is_nominal)
    if (word, following) == ("no", "longer"):
        return Cue(index, index + 2, "", False)
    if f"{word} {following}" in _TWO_WORD_CUES:
        return Cue(index, index + 2, _TWO_WORD_CUES[f"{word} {following}"], True)
    if word in ("missing", "absent"):
        if following in _ARTICLES or following in ("its", "his", "her", "their"):
            return Cue(index, index + 1, "with", True)
        return Cue(index, index + 1, "visible", False) if previous in COPULAS else None
    if word == "without" and following.endswith("ing") and not _ARTICLES.isdisjoint(words[index + 2 : index + 3]):
        return Cue(index, index + 1, "while", False)
    if word == "no" and follows_noun:  # "beach no people"
        return Cue(index, index + 1, "with", True)
    return Cue(index, index + 1, _NOMINAL_CUES[word], True) if word in _NOMINAL_CUES and following != "but" else None


def remove_cues(
    words: Sequence[str], cues: Sequence[Cue], skipped_indices: Collection[int] = ()
) -> tuple[list[str], list[int]]:
    """Return the affirmative words that the network reads, and the index in `words` of each."""
    affirmative = ["or" if word == "nor" else "a" if word == "any" else word for word in words]
    for cue in cues:
        affirmative[cue.start : cue.stop] = [""] * (cue.stop - cue.start - 1) + [cue.replacement]
    indices = [index for index, word in enumerate(affirmative) if word and index not in skipped_indices]
    return [affirmative[index] for index in indices], indices
