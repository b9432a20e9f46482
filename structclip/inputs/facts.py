"""Turn a scene graph into the facts that grounded scoring checks against an image's patches."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from structclip.graphs import Parser, SceneGraph

FactKind = Literal["presence", "binding", "position", "side", "count"]

# In both, the order is left, right, up, down.
DIRECTIONS = ("left of", "right of", "above", "below")
SIDES = ("left", "right", "top", "bottom")
NUMBER_WORDS = ("one", "two", "three", "four", "five")
"""The last stands for five or more."""

_DIRECTION_PATTERNS = (
    re.compile(r"\bleft( side)? of$"),
    re.compile(r"\bright( side)? of$"),
    re.compile(r"\b(above|on top of|atop)$"),
    re.compile(r"\b(below|under|beneath|underneath)$"),
)
_MAX_LOCATING_ATTRIBUTES = 2
_COLORS = (
    "red orange yellow green blue purple violet pink brown tan beige black white gray grey silver gold maroon navy "
    "teal turquoise blond blonde"
)
_MATERIALS = "wooden wood metal metallic steel plastic glass stone concrete marble brick leather"
_PATTERNS = "striped plaid checkered floral"
_APPEARANCE_WORDS = frozenset(f"{_COLORS} {_MATERIALS} {_PATTERNS}".split())
# Stands for a caption that only negates, such as "no people".
_NEUTRAL_CAPTION = "a photo."


class EntityPhrase(NamedTuple):
    """A noun and the attributes that help to locate it: a red car and a blue car attend to different patches."""

    noun: str
    attributes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join((*self.attributes, self.noun))


class Fact(NamedTuple):
    """One statement about an image.

    `name` is an attribute, one of `DIRECTIONS`, one of `SIDES`, or a range of counts such as "2-3", by `kind`. A
    negated presence can name the side on which the entity is absent. `alternative` is (group, member) for a fact under
    "or": the facts of one member of each group suffice. `graph_size` is the number of affirmative entities, attributes
    and relations in the fact's text.
    """

    kind: FactKind
    head: EntityPhrase
    name: str = ""
    tail: EntityPhrase | None = None
    negated: bool = False
    alternative: tuple[int, int] | None = None
    graph_size: int = 1

    def __str__(self) -> str:
        negation, noun = "not " * self.negated, self.head.noun
        if self.kind == "presence":
            return f"no {self.head}{self.name and f' on the {self.name}'}" if self.negated else noun
        if self.kind == "count":
            return f"{'-'.join(dict.fromkeys(self.name.split('-')))}{'+' * self.name.endswith('5')} {noun}"
        if self.kind == "side":
            return f"{self.head} on the {self.name}"
        return f"{self.head} {negation}{self.name} {self.tail}" if self.tail else f"{noun} is {negation}{self.name}"


Facts = tuple[Fact, ...]
Label = Sequence[str]
"""An affirmative fact as shards store it: its kind, noun and name."""
MAX_LABELED_CAPTIONS = 10
"""Bounds the labels of an image that has very many captions."""


def describes_appearance(attribute: str) -> bool:
    """Return whether `attribute` is a color, a material or a pattern. "light blue" counts as "blue"."""
    return attribute.rpartition(" ")[2] in _APPEARANCE_WORDS


def parse_facts(parser: Parser, texts: Sequence[str]) -> tuple[list[SceneGraph], list[Facts]]:
    """Return the graph of each of `texts` without its negated phrases, and the facts of the whole text.

    The affirmative facts come from a parse of that shorter text, so that a negated clause changes none of them.
    """
    graphs = parser.parse(texts)
    shortened = [graph.affirmative_caption or _NEUTRAL_CAPTION for graph in graphs if graph.negated_spans]
    reparsed = iter(parser.parse(shortened))
    affirmative_graphs = [next(reparsed) if graph.negated_spans else graph for graph in graphs]
    facts = []
    for graph, affirmative in zip(graphs, affirmative_graphs, strict=True):
        stated = extract_facts(affirmative) if graph.affirmative_caption else ()
        size = max(1, len(affirmative.entities) + len(affirmative.attributes) + len(affirmative.relations))
        facts.append(tuple(fact._replace(graph_size=size) for fact in stated + extract_facts(graph, negated=True)))
    return affirmative_graphs, facts


def extract_facts(graph: SceneGraph, negated: bool = False) -> Facts:
    """Return the distinct affirmative facts of `graph`, or with `negated` the negated ones."""
    if negated and not graph.negated_spans:
        return ()
    return tuple(dict.fromkeys(fact for fact in _iter_facts(graph) if fact.negated == negated))


def _iter_facts(graph: SceneGraph) -> Iterator[Fact]:
    """A negated entity gives one fact, and none for its attributes or positions."""
    name_span = _find_name(graph)
    attributes = [item for item in graph.attributes if not (item.is_count or item.start in name_span)]
    phrases = []
    for index, entity in enumerate(graph.entities):
        names = [a.name for a in attributes if a.owner == index and not a.negated and describes_appearance(a.name)]
        noun = " ".join(graph.words[name_span.start : name_span.stop]) if name_span else entity.name
        phrases.append(EntityPhrase(noun, tuple(names[:_MAX_LOCATING_ATTRIBUTES])))
    alternatives = {member: (group[0], member) for group in graph.alternatives for member in group}
    for index, (entity, phrase) in enumerate(zip(graph.entities, phrases, strict=True)):
        if entity.negated:
            yield Fact("presence", phrase, entity.side or "", negated=True)
            continue
        alternative = alternatives.get(index)
        yield Fact("presence", phrase, alternative=alternative)
        owned = [attribute for attribute in attributes if attribute.owner == index]
        has_choice = any("or" in graph.words[a.stop : b.start] for a, b in itertools.pairwise(owned))
        for member, attribute in enumerate(owned):
            choice = (~index, member) if has_choice and not attribute.negated else None
            yield Fact("binding", phrase, attribute.name, None, attribute.negated, alternative or choice)
        if entity.side:
            yield Fact("side", phrase, entity.side, alternative=alternative)
        if entity.count:
            minimum, maximum = (min(count or len(NUMBER_WORDS), len(NUMBER_WORDS)) for count in entity.count)
            yield Fact("count", phrase, f"{minimum}-{maximum}", alternative=alternative)
    for relation in graph.relations:
        matches = (name for name, p in zip(DIRECTIONS, _DIRECTION_PATTERNS, strict=True) if p.search(relation.name))
        head, tail, direction = relation.head, relation.tail, next(matches, None)
        if direction and not (graph.entities[head].negated or graph.entities[tail].negated or name_span):
            alternative = alternatives.get(head) or alternatives.get(tail)
            yield Fact("position", phrases[head], direction, phrases[tail], relation.negated, alternative)


def _find_name(graph: SceneGraph) -> range:
    """Return the word indices of the name in a text that is one noun phrase, such as "a dog sled", or an empty range.

    The image need not show each noun of a compound, and an adjective is usually part of the name, as in "Siberian
    husky", unless it is a number or describes appearance.
    """
    entities = graph.entities
    if not entities or graph.negated_spans or any(a.stop != b.phrase_start for a, b in itertools.pairwise(entities)):
        return range(0)
    start = entities[0].start
    for attribute in sorted(graph.attributes, key=lambda attribute: -attribute.stop):
        if attribute.stop == start and not (attribute.is_count or describes_appearance(attribute.name)):
            start = attribute.start
    return range(start, entities[-1].stop)


def list_labels(graph: SceneGraph) -> list[Label]:
    """Return what the caption `graph` states of single entities in its image, without an "or"."""
    return [
        (fact.kind, fact.head.noun, fact.name) for fact in extract_facts(graph) if not (fact.alternative or fact.tail)
    ]
