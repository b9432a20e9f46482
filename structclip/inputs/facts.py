"""Turn a scene graph into the facts that grounded scoring checks against an image's patches."""

from __future__ import annotations

import itertools
import re
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from structclip.graphs import SceneGraph

FactKind = Literal["presence", "binding", "relation", "position"]

DIRECTIONS = ("left of", "right of", "above", "below")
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


class EntityPhrase(NamedTuple):
    """A noun and the attributes that help to locate it: a red car and a blue car attend to different patches."""

    noun: str
    attributes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join((*self.attributes, self.noun))


class Fact(NamedTuple):
    """One statement about an image. `name` is an attribute, a relation or one of `DIRECTIONS`, by `kind`."""

    kind: FactKind
    head: EntityPhrase
    name: str = ""
    tail: EntityPhrase | None = None
    negated: bool = False

    def __str__(self) -> str:
        if self.kind == "presence":
            return f"no {self.head}" if self.negated else self.head.noun
        name = f"not {self.name}" if self.negated else self.name
        return f"{self.head.noun} is {name}" if self.kind == "binding" else f"{self.head} {name} {self.tail}"


Facts = tuple[Fact, ...]


def describes_appearance(attribute: str) -> bool:
    """Return whether `attribute` is a color, a material or a pattern. "light blue" counts as "blue"."""
    return attribute.rpartition(" ")[2] in _APPEARANCE_WORDS


def extract_facts(graph: SceneGraph) -> Facts:
    """Return one presence fact for each entity of `graph`, then its bindings, then its relations and positions.

    A negated entity gives one negated presence fact, and none for its attributes or relations. A caption that is one
    compound noun, such as "a dog sled", has only its last entity, since the image need not show the others.
    """
    attributes: list[list[str]] = [[] for _ in graph.entities]
    for attribute in graph.attributes:
        if not attribute.negated and describes_appearance(attribute.name):
            attributes[attribute.owner].append(attribute.name)
    phrases = [
        EntityPhrase(entity.name, tuple(names[:_MAX_LOCATING_ATTRIBUTES]))
        for entity, names in zip(graph.entities, attributes, strict=True)
    ]
    is_absent = [entity.negated for entity in graph.entities]
    facts = [Fact("presence", phrase, negated=negated) for phrase, negated in zip(phrases, is_absent, strict=True)]
    facts += [
        Fact("binding", phrases[attribute.owner], attribute.name, negated=attribute.negated)
        for attribute in graph.attributes
        if not is_absent[attribute.owner]
    ]
    if _is_compound_noun(graph):
        return tuple(fact for fact in facts if fact.head is phrases[-1])
    for relation in graph.relations:
        if not (is_absent[relation.head] or is_absent[relation.tail]):
            direction = _find_direction(relation.name)
            kind: FactKind = "position" if direction else "relation"
            head, tail = phrases[relation.head], phrases[relation.tail]
            facts.append(Fact(kind, head, direction or relation.name, tail, relation.negated))
    return tuple(facts)


def _is_compound_noun(graph: SceneGraph) -> bool:
    are_adjacent = (first.stop == second.phrase_start for first, second in itertools.pairwise(graph.entities))
    return len(graph.entities) > 1 and not graph.negated_spans and all(are_adjacent)


def _find_direction(relation: str) -> str | None:
    matches = (name for name, pattern in zip(DIRECTIONS, _DIRECTION_PATTERNS, strict=True) if pattern.search(relation))
    return next(matches, None)
