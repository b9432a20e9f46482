"""Pack the facts of many texts into index arrays, so that each distinct word and phrase is evaluated once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence, Sized
from typing import Any, NamedTuple, TypeVar

import numpy as np

from structclip.inputs.facts import DIRECTIONS, EntityPhrase, Fact, Facts, describes_appearance

ROLES = ("presence", "binding", "relation", "position", "negation", "negation_context", "single_entity_binding")
"""How a fact enters its text's score. Each role has its own weights."""

_Key = TypeVar("_Key", bound=Hashable)


class Phrases(NamedTuple):
    """Distinct phrases, as indices into word lists. They are NumPy arrays here, and tensors on the device.

    Each row of `bindings`, `relations`, `positions` and `absences`, and each noun, has one logit for each image.
    """

    entities: Any  # [entities, 3]: noun, then two attributes counted from 1, with 0 for none
    bindings: Any  # [bindings, 2]: noun, attribute
    relations: Any  # [relations, 3]: head entity, relation word, tail entity
    positions: Any  # [positions, 3]: head entity, index into DIRECTIONS, tail entity
    absences: Any  # [absences, 2]: noun and binding of a negated entity with an attribute


class Entries(NamedTuple):
    """One row for each use of a fact in a text's score."""

    text_indices: Any
    logit_indices: Any  # into the logits of nouns, bindings, relations, positions and absences, concatenated
    roles: Any  # into ROLES
    signs: Any  # -1 for a negated fact, otherwise 1
    fractions: Any  # 1 / the number of the text's entries with this role


class PackedFacts(NamedTuple):
    text_count: int
    nouns: list[str]
    attributes: list[str]
    relation_words: list[str]
    phrases: Phrases
    entries: Entries
    entry_facts: list[Fact]


def assign_roles(facts: Facts) -> Iterator[tuple[Fact, str]]:
    """Yield each fact that affects its text's score, with its role in `ROLES`.

    A text with one entity is often a class name, which should keep its cosine. Only a color, material or pattern is
    checked there, because another adjective is usually part of the name: "Siberian husky".
    """
    has_negation = any(fact.negated and fact.kind != "position" for fact in facts)
    if not has_negation and sum(fact.kind == "presence" for fact in facts) == 1:
        bindings = (fact for fact in facts if fact.kind == "binding" and describes_appearance(fact.name))
        yield from ((fact, "single_entity_binding") for fact in bindings)
        return
    for fact in facts:
        if fact.negated and fact.kind != "position":
            yield fact, "negation"
        elif has_negation and fact.kind == "presence":
            # With the negation term alone, an empty image would be the best match for "a man without a hat".
            yield fact, "negation_context"
        else:
            yield fact, fact.kind


def pack_facts(texts: Sequence[Sequence[tuple[Fact, str]]], entities: Sequence[EntityPhrase] = ()) -> PackedFacts:
    """Pack the (fact, role) pairs of each text, as `assign_roles` gives them.

    `entities`, which must be distinct, become the first rows of `Phrases.entities` even if no relation has them.
    """
    builder = _PhraseBuilder()
    for entity in entities:
        builder.add_entity(entity)
    rows, fractions, entry_facts = [], [], []
    for text_index, pairs in enumerate(texts):
        role_counts = Counter(role for _, role in pairs)
        for fact, role in pairs:
            rows.append((text_index, *builder.add_fact(fact), ROLES.index(role), -1 if fact.negated else 1))
            fractions.append(1 / role_counts[role])
            entry_facts.append(fact)
    text_indices, table_indices, row_indices, roles, signs = np.array(rows, np.int64).reshape(-1, 5).T.copy()
    offsets = np.cumsum([0, *map(len, builder.logit_tables)])
    entries = Entries(text_indices, offsets[table_indices] + row_indices, roles, signs, np.array(fractions, np.float32))
    words = (list(builder.nouns), list(builder.attributes), list(builder.relation_words))
    return PackedFacts(len(texts), *words, builder.build(), entries, entry_facts)


class _PhraseBuilder:
    """Numbers words and phrases in order of first use."""

    def __init__(self) -> None:
        self.nouns: dict[str, int] = {}
        self.attributes: dict[str, int] = {}
        self.relation_words: dict[str, int] = {}
        self.entities: dict[tuple[int, ...], int] = {}
        self.bindings: dict[tuple[int, ...], int] = {}
        self.relations: dict[tuple[int, ...], int] = {}
        self.positions: dict[tuple[int, ...], int] = {}
        self.absences: dict[tuple[int, ...], int] = {}
        self.logit_tables: tuple[Sized, ...] = (
            self.nouns,
            self.bindings,
            self.relations,
            self.positions,
            self.absences,
        )

    def add_fact(self, fact: Fact) -> tuple[int, int]:
        """Return the index into `logit_tables`, and the row there, of the logit of `fact`."""
        noun = _intern(self.nouns, fact.head.noun)
        if fact.kind == "binding":
            return 1, self._add_binding(noun, fact.name)
        if fact.tail is not None:
            head, tail = self.add_entity(fact.head), self.add_entity(fact.tail)
            if fact.kind == "relation":
                return 2, _intern(self.relations, (head, _intern(self.relation_words, fact.name), tail))
            return 3, _intern(self.positions, (head, DIRECTIONS.index(fact.name), tail))
        if fact.negated and fact.head.attributes:
            return 4, _intern(self.absences, (noun, self._add_binding(noun, fact.head.attributes[0])))
        return 0, noun

    def build(self) -> Phrases:
        tables = (self.entities, self.bindings, self.relations, self.positions, self.absences)
        widths = (3, 2, 3, 3, 2)
        return Phrases(
            *(np.array(list(table), np.int64).reshape(-1, width) for table, width in zip(tables, widths, strict=True))
        )

    def _add_binding(self, noun: int, attribute: str) -> int:
        return _intern(self.bindings, (noun, _intern(self.attributes, attribute)))

    def add_entity(self, phrase: EntityPhrase) -> int:
        attributes = [1 + _intern(self.attributes, name) for name in phrase.attributes]
        return _intern(self.entities, (_intern(self.nouns, phrase.noun), *attributes, 0, 0)[:3])


def _intern(table: dict[_Key, int], key: _Key) -> int:
    return table.setdefault(key, len(table))
