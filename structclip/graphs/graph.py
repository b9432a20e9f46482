"""The scene graph of a caption. Each element records its source words as the slice `start:stop` of `words`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Triple = tuple[str, str, str]
Span = tuple[int, int]
Count = tuple[int, int | None]
Side = Literal["left", "right", "top", "bottom"]


class Entity(NamedTuple):
    """One mention of an object."""

    name: str
    start: int
    stop: int
    phrase_start: int
    """Index of the first word of its noun phrase: "a" in "a red stop sign"."""
    negated: bool = False
    """Whether the caption states that the object is absent: "hat" in "a man without a hat"."""
    count: Count | None = None  # type: ignore[assignment]  # shadows tuple.count
    """The stated minimum and maximum: (3, 3) for "three dogs", (3, None) for "at least three", None for "a dog"."""
    side: Side | None = None
    """The stated side of the image: "left" in "a clock on the left"."""


class Attribute(NamedTuple):
    """A property of one entity."""

    name: str
    start: int
    stop: int
    owner: int
    """Index into `SceneGraph.entities`."""
    negated: bool = False
    """Whether the caption denies the property: "red" in "a shirt that is not red"."""
    is_count: bool = False
    """Whether it is the number of its owner's `count`, which FACTUAL's triples list as an attribute."""


class Relation(NamedTuple):
    """A directed edge. `head` and `tail` are indices into `SceneGraph.entities`; `name` has no "not " prefix."""

    name: str
    start: int
    stop: int
    head: int
    tail: int
    negated: bool = False
    """Whether the caption denies the relation, or states that its head or tail is absent."""


@dataclass(slots=True)
class SceneGraph:
    """The entities, attributes and relations of `caption`."""

    caption: str
    problem: str | None = None
    """Why the graph is empty: "empty", "too long", "not English" or "parser error"."""
    words: Sequence[str] = ()
    """Lowercase tokens, without quotation marks and without each sentence's closing punctuation."""
    offsets: Sequence[Span] = ()
    """The character span of each word in `caption`."""
    tags: Sequence[str] = ()
    """The Penn Treebank part-of-speech tag of each word."""
    entities: Sequence[Entity] = ()
    attributes: Sequence[Attribute] = ()
    relations: Sequence[Relation] = ()
    alternatives: Sequence[tuple[int, ...]] = ()
    """Groups of indices into `entities` of which one suffices: "a cat or a dog". Negated entities are in no group."""
    negated_spans: Sequence[Span] = ()
    """The word span of each negated phrase, in order and without overlap."""
    sentences: Sequence[tuple[int, SceneGraph]] = ()
    """For a caption of several sentences, the character offset and the graph of each; otherwise empty."""

    @property
    def objects(self) -> list[str]:
        """The distinct entity names, negated ones included, in order of appearance."""
        return list(dict.fromkeys(entity.name for entity in self.entities))

    @property
    def triples(self) -> list[Triple]:
        """The sorted (head, relation, tail) and (owner, "is", attribute) triples; see `build_triples`."""
        return build_triples([entity.name for entity in self.entities], self.attributes, self.relations)

    @property
    def affirmative_caption(self) -> str:
        """`caption` without its negated phrases. It is the empty string if the whole caption is negated."""
        if not self.negated_spans:
            return self.caption
        if self.sentences:
            text = self.caption
            for offset, graph in reversed(self.sentences):
                text = text[:offset] + graph.affirmative_caption + text[offset + len(graph.caption) :]
            return text.strip().removesuffix(",").rstrip()
        text = self.caption
        for start, stop in reversed(self.negated_spans):
            if start:
                begin, end = self.offsets[start - 1][1], self.offsets[stop - 1][1]
                has_open_quote = text.count('"', begin, end) % 2
                text = text[:begin] + text[end:].removeprefix('"' * has_open_quote)
            elif stop < len(self.words):
                text = text[: self.offsets[0][0]] + text[self.offsets[stop - 1][1] :].lstrip()
            else:
                return ""
        return text

    def get_sentences(self) -> Sequence[tuple[int, SceneGraph]]:
        """Return the character offset and the graph of each parsed sentence, even if there is only one."""
        return self.sentences or [(0, self)]

    def merge_sentences(self) -> None:
        """Set the words and elements of this graph to the concatenation of those of `sentences`."""
        self.sentences = [(offset, graph) for offset, graph in self.sentences if not graph.problem]
        self.problem = None if self.sentences else "parser error"
        self.words, self.offsets, self.tags, self.negated_spans = [], [], [], []
        self.entities, self.attributes, self.relations, self.alternatives = [], [], [], []
        for offset, graph in self.sentences:
            word_count, entity_count = len(self.words), len(self.entities)
            self.words += graph.words
            self.tags += graph.tags
            self.offsets += [(start + offset, stop + offset) for start, stop in graph.offsets]
            self.negated_spans += [(start + word_count, stop + word_count) for start, stop in graph.negated_spans]
            self.alternatives += [tuple(index + entity_count for index in group) for group in graph.alternatives]
            self.entities += [
                Entity(name, start + word_count, stop + word_count, phrase_start + word_count, *rest)  # type: ignore[arg-type]
                for name, start, stop, phrase_start, *rest in graph.entities
            ]
            self.attributes += [
                Attribute(name, start + word_count, stop + word_count, owner + entity_count, *flags)
                for name, start, stop, owner, *flags in graph.attributes
            ]
            self.relations += [
                Relation(name, start + word_count, stop + word_count, head + entity_count, tail + entity_count, negated)
                for name, start, stop, head, tail, negated in graph.relations
            ]

    def span(self, part: Entity | Attribute | Relation) -> Span:
        """Return the character span of `part`. It is empty for a relation with no words, as in "a giraffe head"."""
        start = self.offsets[part.start][0]
        return start, self.offsets[part.stop - 1][1] if part.stop > part.start else start


def build_triples(names: Sequence[str], attributes: Sequence[Attribute], relations: Sequence[Relation]) -> list[Triple]:
    """Return the distinct triples of `attributes` and `relations`, given the entity `names`.

    A negated relation is (man, "not wear", hat) and a negated attribute is (shirt, "is not", red). The list is sorted,
    so that its order does not reveal how the caption was worded or edited.
    """
    triples = {
        (names[relation.head], f"not {relation.name}" if relation.negated else relation.name, names[relation.tail])
        for relation in relations
    }
    triples.update(
        [(names[attribute.owner], "is not" if attribute.negated else "is", attribute.name) for attribute in attributes]
    )
    return sorted(triples)
