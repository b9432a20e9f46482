"""Frozen: the rules of parser formats 1 and 2, which only stored models and shards use.

A stored model's KEE learned from these triples, so its cosines change if they do. Format 1 has no rules. Format 2 finds
negation cues by word lists, and corrects its network next to negations and spatial prepositions.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from structclip.graphs.analysis import SentenceAnalysis
from structclip.graphs.assemble import Arc
from structclip.graphs.cues import Cue, remove_cues
from structclip.graphs.english import CONJUNCTIONS, COPULAS, PREPOSITIONS, RELATIVE_PRONOUNS, parse_word_set
from structclip.graphs.network import Array, Role
from structclip.graphs.tagger import Tagger

_CONTRACTIONS = {"isn't": "is", "aren't": "are", "wasn't": "was", "weren't": "were", "hasn't": "has", "haven't": "have"}
_CONTRACTIONS |= {"doesn't": "", "don't": "", "didn't": "", "can't": "", "cannot": "", "won't": ""}
_CONTRACTIONS |= {word.replace("'", ""): verb for word, verb in _CONTRACTIONS.items() if word not in ("can't", "won't")}
_NOMINAL_CUES = {"no": "the", "without": "with", "w/o": "with", "sans": "with", "neither": "", "lacking": "with"}
_NOMINAL_CUES |= {"lacks": "has", "nobody": "someone", "nothing": "something", "none": "some"}
_TWO_WORD_CUES = {("devoid", "of"), ("free", "of"), ("absence", "of"), ("negative", "for"), ("lack", "of")}
_CUE_WORDS = frozenset(
    [*_CONTRACTIONS, *_NOMINAL_CUES, *(word for word, _ in _TWO_WORD_CUES), "not", "never", "missing"]
)
_CUE_WORDS |= {"absent"}
_AUXILIARIES = parse_word_set("do does did can could will")
_QUOTING_WORDS = parse_word_set("says say saying said stating states reads read reading words")
_SIGN_NOUNS = parse_word_set("sign signs signage zone")
_ARTICLES = parse_word_set("a an any")

_COMPOUND_NOUNS = """baseball bat, baseball glove, cell phone, dining table, fire hydrant, hair drier, hair dryer,
    hot dog, parking meter, potted plant, sports ball, stop sign, teddy bear, tennis racket, traffic light,
    wine glass"""
_COMPOUNDS = {tuple(noun.split()) for noun in _COMPOUND_NOUNS.split(",")}
_SPATIAL_LABELS = {"left": "at the left of", "right": "on the right side of", "above": "above", "below": "under"}
"""FACTUAL's name for each relation."""
_SPATIAL_PHRASE = re.compile(r"(?:(?:to|on|at) the )?(left|right) (?:side )?of |(above|below) ")
_DETERMINERS = parse_word_set("a an the some")
_IMAGE_NOUNS = parse_word_set("photo photograph picture image frame")
_NON_OBJECTS = _IMAGE_NOUNS | {"it", "them", "him", "and", ","}
_DISTANCE_ADVERBS = parse_word_set("high low far just right well directly")
_PHRASE_BOUNDARIES = PREPOSITIONS | COPULAS | CONJUNCTIONS | RELATIVE_PRONOUNS | _DETERMINERS | {"but", "while", "'s"}


class _Link(NamedTuple):
    """A preposition at `words[start:stop]` whose relation is certain to exist and to be called `label`."""

    start: int
    stop: int
    label: str


def analyze_stored_format(
    tagger: Tagger, sentences: Sequence[Sequence[str]], format_version: int
) -> list[SentenceAnalysis]:
    """Return the analysis of the words of each of `sentences` under the rules of `format_version`."""
    inputs = [_build_input(words, format_version) for words in sentences]
    batch = tagger.tag_sentences([words for words, *_ in inputs])
    for (words, _, _, links), word_slice in zip(inputs, batch.slices, strict=True):
        if links:
            _correct_roles(words, links, batch.roles[word_slice], batch.tags[word_slice])
    analyses = []
    for (words, indices, cues, links), word_slice, arcs in zip(
        inputs, batch.slices, tagger.decode_arcs(batch), strict=True
    ):
        roles, tags = batch.roles[word_slice].tolist(), batch.tags[word_slice].tolist()
        analyses.append(SentenceAnalysis(words, indices, roles, tags, _correct_arcs(words, links, roles, arcs), cues))
    return analyses


def _build_input(
    words: Sequence[str], format_version: int
) -> tuple[Sequence[str], Sequence[int], list[Cue], list[_Link]]:
    if format_version == 2 and not _CUE_WORDS.union(_SPATIAL_LABELS).isdisjoint(words):
        cues = _find_cues(words)
        affirmative_words, indices = remove_cues(words, cues)
        if affirmative_words:
            return affirmative_words, indices if cues else (), cues, _find_links(affirmative_words, indices, cues)
    return words, (), [], []


def _find_cues(words: Sequence[str]) -> list[Cue]:
    """Return the cues in the lowercase `words` of one sentence, in order."""
    cues: list[Cue] = []
    for index, word in enumerate(words):
        if word in _CUE_WORDS and (not cues or cues[-1].stop <= index) and (cue := _match_cue(words, index)):
            cues.append(cue)
    return cues


def _match_cue(words: Sequence[str], index: int) -> Cue | None:
    word, previous = words[index], words[index - 1] if index else ""
    following = words[index + 1] if index + 1 < len(words) else ""
    if word in ("no", "not", "don't", "dont") and _is_quoted_text(words, index):
        return None
    if word in _CONTRACTIONS:
        return Cue(index, index + 1, _CONTRACTIONS[word], False)
    if word in ("not", "never"):
        if following in ("only", "just", ""):
            return None
        is_nominal = following in _ARTICLES or (following == "the" and previous in ("but", "and", ","))
        return Cue(index - (previous in _AUXILIARIES), index + 1, "", is_nominal)
    if (word, following) == ("no", "longer"):
        return Cue(index, index + 2, "", False)
    if (word, following) == ("no", "one"):
        return Cue(index, index + 2, "someone", True)
    if (word, following) in _TWO_WORD_CUES:
        return Cue(index, index + 2, "" if word in ("absence", "lack") else "with", True)
    if word in ("missing", "absent"):
        if following in _ARTICLES or following in ("its", "his", "her", "their"):
            return Cue(index, index + 1, "with", True)
        return Cue(index, index + 1, "visible", False) if previous in COPULAS else None
    if word == "without" and following.endswith("ing") and not _ARTICLES.isdisjoint(words[index + 2 : index + 3]):
        return Cue(index, index + 1, "while", False)
    if word == "no" and (not following[:1].isalpha() or previous in ("a", "the")):
        return None  # "No. 5", "a no parking area"
    if word in _NOMINAL_CUES and following != "but":
        return Cue(index, index + 1, _NOMINAL_CUES[word], True)
    return None


def _is_quoted_text(words: Sequence[str], index: int) -> bool:
    """Return whether word `index` belongs to text in the image: "a sign that says no parking", "do not enter sign"."""
    if not _QUOTING_WORDS.isdisjoint(words[max(index - 3, 0) : index]):
        return True
    if words[max(index - 2, 0) : index] == ["a", "do"]:
        return True
    following = words[index + 1 : index + 4]
    modifiers = following[: next((offset for offset, word in enumerate(following) if word in _SIGN_NOUNS), 0)]
    if not modifiers or not (PREPOSITIONS | _ARTICLES).isdisjoint(modifiers):
        return False
    # "no parking signs" are signs; "no stop sign" and "no obvious sign of" are negations.
    return words[index] != "no" or any(word.endswith(("ing", "turn", "entry")) for word in modifiers)


def _find_links(words: Sequence[str], indices: Sequence[int], cues: Sequence[Cue]) -> list[_Link]:
    """Return the spatial prepositions and the negated "with" phrases of a sentence.

    Args:
        words: the affirmative words that the network reads.
        indices: the index in the original sentence of each of `words`.
        cues: the negation cues, with indices into the original sentence.
    """
    links: list[_Link] = []
    cue_indices = {cue.stop - 1 for cue in cues if cue.is_nominal}
    for start, word in enumerate(words):
        if links and start < links[-1].stop:
            continue
        if match := _SPATIAL_PHRASE.match(" ".join(words[start : start + 6]) + " "):
            stop = start + len(match[0].split())
            is_noun = match[1] and start and words[start - 1] in _DETERMINERS
            if not is_noun and stop < len(words) and _NON_OBJECTS.isdisjoint(words[stop : stop + 2]):
                links.append(_Link(start, stop, _SPATIAL_LABELS[match[1] or match[2]]))
        elif word == "with" and start + 1 < len(words) and not cue_indices.isdisjoint(indices[start : start + 2]):
            links.append(_Link(start, start + 1, "with"))
        elif indices[start] in cue_indices and word == "the":
            links.append(_Link(start, start, ""))  # "no axolotl": a noun phrase, but no relation
    return links


def _correct_roles(words: Sequence[str], links: Sequence[_Link], roles: Array, tags: Array) -> None:
    """Make the noun phrase on each side of each link one object. `roles` and `tags` are modified in place."""
    if len(words) > 2 and words[1] in _IMAGE_NOUNS and words[2] == "of":
        roles[:3] = Role.OTHER
    for link in links:
        roles[link.start : link.stop] = Role.OTHER
        stop = link.stop - 1
        while stop < link.stop or (link.label in ("", "with") and words[stop : stop + 1] == ["or"]):
            phrase_start = stop + 1
            start = phrase_start + (not _DETERMINERS.isdisjoint(words[phrase_start : phrase_start + 1]))
            stop = next((index for index in range(start, len(words)) if words[index] in _PHRASE_BOUNDARIES), len(words))
            # In "a group of people" and "a gold and white ceiling", the noun comes after the boundary.
            is_complete = {"of", "and", ","}.isdisjoint(words[stop : stop + 1])
            if is_complete and (start > phrase_start or link.label in ("", "with")):
                _correct_noun_phrase(words[start:stop], roles[start:stop], tags[start:stop])
        start = stop = link.start
        if start and words[start - 1] in _DISTANCE_ADVERBS:
            continue
        while start and words[start - 1] not in _PHRASE_BOUNDARIES:
            start -= 1
        if start and words[start - 1] in _DETERMINERS:
            _correct_noun_phrase(words[start:stop], roles[start:stop], tags[start:stop])


def _correct_noun_phrase(words: Sequence[str], roles: Array, tags: Array) -> None:
    """Correct the words between a determiner and the next function word, which may end with a verb."""
    if not words or not words[-1][0].isalpha() or words[-1] in ("it", "them", "one", "something"):
        return
    is_compound = tuple(words[-2:]) in _COMPOUNDS
    object_indices = [index for index, role in enumerate(roles) if role == Role.OBJECT]
    is_inflected = words[-1].endswith(("ing", "ed", "s", "ly")) or tags[-1] in ("VBN", "VBP", "VBD", "RB", "RP")
    if is_compound or not object_indices or (len(words) == 2 and not is_inflected):
        roles[-1], tags[-1] = Role.OBJECT, tags[-1] if tags[-1] == "NNS" else "NN"
    if is_compound:
        roles[-2], tags[-2] = Role.OBJECT_INNER, "NN"
    for index in range(len(words) - 1):
        if (roles[index] == Role.OBJECT and roles[index + 1] in (Role.OBJECT, Role.OBJECT_INNER)) or (
            roles[index] == Role.OTHER and len(words) == 2 and roles[-1] == Role.OBJECT and tags[index] == "NN"
        ):
            roles[index] = Role.OBJECT_INNER


def _correct_arcs(words: Sequence[str], links: Sequence[_Link], roles: Sequence[int], arcs: Sequence[Arc]) -> list[Arc]:
    """Return `arcs` with one relation for each link, from an earlier object to the object that follows the link."""
    corrected = list(arcs)
    objects = [index for index, role in enumerate(roles) if role == Role.OBJECT]
    for link in links:
        nearest_head = max((index for index in objects if index < link.start), default=None)
        tail = min((index for index in objects if index >= link.stop), default=None)
        if not link.label or nearest_head is None or tail is None:
            continue
        crossing = [arc for arc in corrected if arc.label != "is" and min(arc[:2]) < tail == max(arc[:2])]
        if link.label == "with":
            # The network's labels are more specific ("wear"), and "with no people in it" reverses the direction.
            may_be_reversed = not PREPOSITIONS.isdisjoint(words[tail + 1 : tail + 2])
            replacements = [arc for arc in crossing if arc.tail == tail or may_be_reversed]
        else:
            replacements = [arc._replace(label=link.label) for arc in crossing if arc.tail == tail]
        corrected = [arc for arc in corrected if arc not in crossing]
        corrected += replacements or [Arc(nearest_head, tail, link.label, None)]
    return corrected
