"""Builds a graph's entities, attributes and relations from per-word predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from structclip.graphs.english import CONJUNCTIONS, COPULAS, PREPOSITIONS, QUANTITY_NOUNS, RELATIVE_PRONOUNS
from structclip.graphs.graph import Attribute, Entity, Relation, SceneGraph
from structclip.graphs.lemmas import guess_lemma, guess_singular
from structclip.graphs.network import Role


class Arc(NamedTuple):
    """A labeled edge between two words. `head`, `tail` and `verb` are word indices."""

    head: int
    tail: int
    label: str
    verb: int | None


_OBJECT, _OBJECT_INNER = Role.OBJECT.value, Role.OBJECT_INNER.value
_ATTRIBUTE, _ATTRIBUTE_INNER = Role.ATTRIBUTE.value, Role.ATTRIBUTE_INNER.value
_MODIFIER_TAGS = frozenset(["JJ", "JJR", "JJS", "CD", "NN", "NNP"])
_DEGREE_ADVERBS = frozenset(["very", "really", "mostly", "fairly", "rather", "almost", "somewhat", "well"])


@dataclass(frozen=True, eq=False)
class CanonicalNames:
    """FACTUAL's names where they differ from the caption's words: "cell phone" is "cellphone", "sat" is "sit"."""

    objects: dict[str, str]
    attributes: dict[str, str]
    verbs: dict[str, str]

    def get_lemma(self, verb: str) -> str:
        """Return the name that `verb` has in a relation."""
        return self.verbs.get(verb) or guess_lemma(verb)


def assemble_graph(
    graph: SceneGraph, roles: list[int], tags: list[str], arcs: Sequence[Arc], names: CanonicalNames
) -> None:
    """Fill in the one-sentence `graph` from the `roles` and `tags` of its words and the `arcs` between them."""
    words = graph.words
    for _, _, _, verb in arcs:
        if verb is not None and tags[verb][0] != "V":
            tags[verb] = _guess_verb_tag(words[verb])

    entities: list[Entity] = []
    entity_indices, lower_bound = {}, 0
    for last, role in enumerate(roles):
        if role == _OBJECT:
            if tags[last][0] not in "NP":
                tags[last] = "NN" if guess_singular(words[last]) == words[last] else "NNS"
            start, text = _get_name(words, roles, last, _OBJECT_INNER)
            entity_indices[last] = len(entities)
            phrase_start = _find_phrase_start(words, roles, tags, start, lower_bound)
            entities.append(Entity(names.objects.get(text, text), start, lower_bound := last + 1, phrase_start))

    attributes, relations = [], []
    for head, tail, label, verb in arcs:
        if label == "is":
            start, text = _get_name(words, roles, tail, _ATTRIBUTE_INNER)
            attributes.append(Attribute(names.attributes.get(text, text), start, tail + 1, entity_indices[head]))
        elif label or verb is not None:
            name = label if verb is None else f"{names.get_lemma(words[verb])} {label}".rstrip()
            start, stop = _find_relation_span(words, tags, entities, entity_indices[max(head, tail)], verb)
            relations.append(Relation(name, start, stop, entity_indices[head], entity_indices[tail]))
    graph.tags, graph.entities, graph.attributes, graph.relations = tags, entities, attributes, relations


def _guess_verb_tag(word: str) -> str:
    return "VBG" if word.endswith("ing") else "VBN" if word.endswith("ed") else "VBZ" if word[-1] == "s" else "VBP"


def _get_name(words: Sequence[str], roles: list[int], last: int, inner_role: int) -> tuple[int, str]:
    start = last
    while start and roles[start - 1] == inner_role:
        start -= 1
    return start, " ".join(words[start : last + 1])


def _find_phrase_start(words: Sequence[str], roles: list[int], tags: list[str], start: int, lower_bound: int) -> int:
    """Return the first index of the noun phrase whose noun begins at `start`, not less than `lower_bound`."""

    def is_modifier(index: int) -> bool:
        if index < lower_bound or words[index] in PREPOSITIONS or words[index] in CONJUNCTIONS:
            return False
        if tags[index] in _MODIFIER_TAGS or words[index] in _DEGREE_ADVERBS:
            return True
        is_attribute = roles[index] in (_ATTRIBUTE, _ATTRIBUTE_INNER) and tags[index] not in ("DT", "PRP$", "VBZ")
        follows_determiner = index > lower_bound and (
            tags[index - 1] in ("DT", "PRP$", "JJ", "CD") or words[index - 1] in _DEGREE_ADVERBS
        )
        return is_attribute or (follows_determiner and tags[index] in ("VBN", "VBG", "VBD", "RB"))

    while start > lower_bound:
        before = start - 1
        if is_modifier(before):
            start = before
        elif words[before] in CONJUNCTIONS and roles[start] != _OBJECT and roles[start] != _OBJECT_INNER:
            before -= before > lower_bound and words[before - 1] in CONJUNCTIONS
            if before == lower_bound or roles[before - 1] != _ATTRIBUTE or tags[before - 1] == "VBG":
                break
            start = before - 1
        elif words[before] == "of" and before > lower_bound and words[before - 1] in QUANTITY_NOUNS:
            start = before - 1
        elif tags[before] in ("DT", "PRP$", "PDT") and words[before] not in RELATIVE_PRONOUNS:
            return before - (before > lower_bound and tags[before - 1] == "PDT")
        else:
            break
    return start


def _find_relation_span(
    words: Sequence[str], tags: list[str], entities: list[Entity], entity_index: int, verb: int | None
) -> tuple[int, int]:
    """Return a relation's word span: its verb and prepositions, or else the words before entity `entity_index`."""
    if verb is not None:
        limit = next((entity.phrase_start for entity in entities if entity.phrase_start > verb), len(words))
        stop = verb + 1
        for index in range(stop, limit):
            if words[index] in CONJUNCTIONS or tags[index][0] == "V":
                break
            if words[index] in PREPOSITIONS:
                stop = index + 1
        return verb, stop
    while entity_index:
        lower_bound, stop = entities[entity_index - 1].stop, entities[entity_index].phrase_start
        if lower_bound == stop or not CONJUNCTIONS.issuperset(words[lower_bound:stop]):
            start = stop
            while start > lower_bound and not _is_relation_boundary(words[start - 1], tags[start - 1]):
                start -= 1
            return start, stop
        entity_index -= 1  # "with rice and beans": both conjuncts have the same relation words.
    return entities[0].start, entities[0].start


def _is_relation_boundary(word: str, tag: str) -> bool:
    return word in CONJUNCTIONS or word in COPULAS or word in RELATIVE_PRONOUNS or tag in ("PRP", ".")
