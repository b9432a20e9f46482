"""Wording that the words alone determine: requests, sides of the image, counts and alternatives.

The network does not read a request ("show me photos of"), a side ("on the left") or the bound of a count ("at least").
`apply_qualifiers` records the last two in the resulting graph.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple, cast

from structclip.graphs.english import (
    CLAUSE_BOUNDARIES,
    COPULAS,
    PREPOSITIONS,
    QUANTITY_NOUNS,
    RELATIVE_PRONOUNS,
    parse_word_set,
)
from structclip.graphs.graph import Count, SceneGraph, Side

# "A pile of hay" is just hay. FACTUAL's training graphs give only groups, pieces and slices as attributes.
_MEASURE_NOUNS = QUANTITY_NOUNS - {"group", "groups", "piece", "pieces", "slice", "slices"}
_IMAGE = r"(?:photo(?:graph)?|picture|image|pic|snapshot)"
_REQUEST = re.compile(
    r"(?:please )?(?:(?:can|could|would) you (?:please )?)?"
    r"(?:(?:show|find|get|give|fetch|bring) (?:me|us) |(?:show|display|get|list) (?=(?:an?|the|all|some|any) )"
    rf"|(?:show|display|get|list|search) (?={_IMAGE}s )|find |(?:i am |i'm |i 'm |im )?(?:search|look)(?:ing)? for "
    r"|i(?: would| ?'d)? (?:want|need|like) (?:to (?:see|find) )?|do you have )?(?:all (?:of )?(?:my )?)?"
    rf"(?:(?:(?:an?|the|some|any|my|this is an?) )?(?:(?!(?:{'|'.join(sorted(PREPOSITIONS - {'close', 'up'}))}"
    rf"|an?|the|and an?|\w+ing) )[\w-]+ ){{0,3}}?{_IMAGE}"
    r"(?:s? (?:of|showing|containing|featuring|where|that (?:show|contain|have)s?) |s (?=with(?:out)? |excluding ))"
    rf"|(?:(?:an?|the) )?{_IMAGE}s? (?=$|without |with no |excluding ))?"
)
_SIDE = re.compile(
    r"(?P<preposition>on|at|in|to|towards?|near) the (?:far |very )?(?:(?:top|bottom|upper|lower)[ -](?=left|right))?"
    r"(?P<side>left|right|top|bottom)(?:[ -]hand(?= side| corner))? (?:(?:side|half|part|corner|edge) )?"
    rf"(?P<image>(?:of|in) (?:the|this) (?:{_IMAGE}|frame|shot|scene) )?"
)
_WORDS_AFTER_SIDE = CLAUSE_BOUNDARIES | COPULAS | RELATIVE_PRONOUNS | (PREPOSITIONS - {"of"}) | {"or", "excluding"}
_ARTICLES = parse_word_set("a an the")

_NUMBER_WORDS = "one two three four five six seven eight nine ten eleven twelve"
_NUMBERS = {word: value for value, word in enumerate(_NUMBER_WORDS.split(), 1)} | {"single": 1}
_NUMBERS |= {str(value): value for value in range(1, 100)}
_BOUND = re.compile(
    r"\b(?:(?P<minimum>at least|a minimum of|not? (?:fewer|less) than)"
    r"|(?P<maximum>at most|a maximum of|not? more than|^up to|(?<=with )up to)"
    r"|(?P<above>more than)|(?P<below>(?:fewer|less) than)|exactly|precisely|only|just|between)$"
)
_UNITS = parse_word_set(
    "year years month months week day inch foot feet story storey tier layer piece pack way star wheel door tone lane"
)
"""A number before one of these describes the object instead of counting it: "two story houses"."""
_WORDS_BEFORE_LABEL = parse_word_set("a an number no size #")
_UNINFLECTED_PLURALS = parse_word_set("sheep deer fish cattle moose bison elk aircraft people")
_MAX_COUNT_DISTANCE = 5


class Qualifier(NamedTuple):
    """The phrase `words[start:stop]`. With neither `side` nor `count`, it is a request."""

    start: int
    stop: int
    side: Side | None = None
    count: Count | None = None  # type: ignore[assignment]  # shadows tuple.count
    number_index: int | None = None
    """The index of a count's first number, which is the only word of a qualifier that the network reads."""


def find_qualifiers(words: Sequence[str]) -> list[Qualifier]:
    """Return the qualifiers in the lowercase `words` of one sentence, in order."""
    request = _REQUEST.match(" ".join(words) + " ")
    request_length = request[0].count(" ") if request else 0
    qualifiers = [Qualifier(0, request_length)] if request_length else []
    for index, word in enumerate(words):
        lower_bound = qualifiers[-1].stop if qualifiers else 0
        if index >= lower_bound and word in _NUMBERS:
            qualifiers.append(_match_count(words, index, lower_bound))
        elif index > lower_bound and word == "the" and (qualifier := _match_side(words, index - 1)):
            qualifiers.append(qualifier)
    return qualifiers


def _match_side(words: Sequence[str], start: int) -> Qualifier | None:
    match = _SIDE.match(" ".join(words[start:]) + " ")
    if not match:
        return None
    stop = start + match[0].count(" ")
    # "on the top shelf", "on the left of a laptop", "looking to the left" and "with a cherry on the top" are no sides.
    is_complete = stop == len(words) or words[stop] in _WORDS_AFTER_SIDE or not _ARTICLES.isdisjoint(words[stop:][:2])
    is_side = (
        words[stop : stop + 1] != ["of"]
        and (match["preposition"] in ("on", "at", "in") or (start > 1 and words[start - 2] in _ARTICLES))
        and (match["side"] in ("left", "right") or match["preposition"] != "on" or "with" not in words[:start])
    )
    return Qualifier(start, stop, cast(Side, match["side"])) if match["image"] or (is_complete and is_side) else None


def _match_count(words: Sequence[str], index: int, lower_bound: int) -> Qualifier:
    number, stop = _NUMBERS[words[index]], index + 1
    bound = _BOUND.search(" ".join(words[lower_bound:index]))
    start, kind = (index - len(bound[0].split()), bound.lastgroup) if bound else (index, None)
    conjunction, other = [*words[stop : stop + 2], "", ""][:2]
    maximum = number
    if conjunction == "or" and other in ("more", "fewer", "less"):
        kind, stop = "minimum" if other == "more" else "maximum", stop + 2
    elif conjunction in ("or", "to", "and") and _NUMBERS.get(other, 0) > number:
        maximum, stop = _NUMBERS[other], stop + 2
    counts: dict[str | None, Count] = {
        "minimum": (number, None),
        "above": (number + 1, None),
        "maximum": (1, number),
        "below": (1, max(number - 1, 1)),
    }
    return Qualifier(start, stop, None, counts.get(kind, (number, maximum)), index)


def apply_qualifiers(graph: SceneGraph, qualifiers: Sequence[Qualifier]) -> None:
    """Set the sides, the counts and the alternatives of the one-sentence `graph`, in place."""
    if qualifiers and qualifiers[0] == Qualifier(0, len(graph.words)):  # "a photo"
        graph.entities, graph.attributes, graph.relations = [], [], []
    graph.attributes = [
        attribute
        for attribute in graph.attributes
        if attribute.name not in _MEASURE_NOUNS or "of" not in graph.words[attribute.stop : attribute.stop + 1]
    ]
    graph.entities = entities = list(graph.entities)
    for qualifier in qualifiers:
        following = sum(entity.start < qualifier.stop for entity in entities)
        if qualifier.side and entities:
            starts_clause = graph.words[qualifier.start - 1] in CLAUSE_BOUNDARIES and following < len(entities)
            index = following if starts_clause or not following else following - 1
            entities[index] = entities[index]._replace(side=qualifier.side)
        elif qualifier.count and following < len(entities) and _counts_entity(graph, qualifier, following):
            phrase_start = min(entities[following].phrase_start, qualifier.start)
            entities[following] = entities[following]._replace(count=qualifier.count, phrase_start=phrase_start)
            graph.attributes = [
                attribute._replace(is_count=True) if attribute.stop - 1 == qualifier.number_index else attribute
                for attribute in graph.attributes
            ]
    if "or" in graph.words:
        graph.alternatives = groups = _find_alternatives(graph)
        graph.relations = [
            each for each in graph.relations if not any(each.head in group and each.tail in group for group in groups)
        ]


def _counts_entity(graph: SceneGraph, qualifier: Qualifier, index: int) -> bool:
    words, entity = graph.words, graph.entities[index]
    gap, number = words[qualifier.stop : entity.start], words[qualifier.number_index or 0]
    is_label = qualifier.start and words[qualifier.start - 1] in _WORDS_BEFORE_LABEL and number != "single"
    is_plural = graph.tags[entity.stop - 1] == "NNS" or words[entity.stop - 1] in _UNINFLECTED_PLURALS
    return (
        not is_label
        and len(gap) < _MAX_COUNT_DISTANCE
        and (PREPOSITIONS | COPULAS | _ARTICLES).isdisjoint(gap)
        and (words[qualifier.stop] not in _UNITS or qualifier.stop + 1 == entity.stop)
        and (is_plural or _NUMBERS[number] == 1)
    )


def _find_alternatives(graph: SceneGraph) -> list[tuple[int, ...]]:
    """Return the lists of entities that "or" closes: "a cat, a dog or a bird"."""
    entities = graph.entities
    groups: list[tuple[int, ...]] = []
    first = 0
    for index in range(1, len(entities)):
        gap = graph.words[entities[index - 1].stop : entities[index].phrase_start]
        if not gap or not {",", "or"}.issuperset(gap) or entities[index].negated or entities[index - 1].negated:
            first = index
        elif "or" in gap:
            groups = [*(group for group in groups if group[0] != first), tuple(range(first, index + 1))]
    return groups
