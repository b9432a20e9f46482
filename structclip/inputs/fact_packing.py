"""Pack the facts of many texts into index arrays, so that each distinct word and phrase is evaluated once."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from structclip.inputs.facts import DIRECTIONS, SIDES, EntityPhrase, Fact, Facts

TERMS = ("presence", "binding", "position", "side", "count", "negation")
"""A fact's term is its kind, or the last if it is negated. Each term has its own constants."""

_Key = TypeVar("_Key", bound=Hashable)


class Words(NamedTuple):
    nouns: Sequence[str] = ()
    attributes: Sequence[str] = ()
    counted_nouns: Sequence[str] = ()


class Phrases(NamedTuple):
    """Distinct phrases, as indices into `Words`. They are NumPy arrays here, and tensors on the device.

    The logit table has a row for each noun, and then one for each row of every field but `entities`.
    """

    entities: Any  # [entities, 3]: noun, then two attributes counted from 1, with 0 for none
    bindings: Any  # [bindings, 2]: noun, attribute
    positions: Any  # [positions, 3]: head entity, index into DIRECTIONS, tail entity
    sides: Any  # [sides, 2]: entity, index into SIDES
    counts: Any  # [counts, 4]: entity, counted noun, minimum, maximum
    absences: Any  # [absences, 2]: the rows of a negated entity's noun and of its attribute or side


class Entries(NamedTuple):
    """One row for each fact of each text."""

    text_indices: Any
    logit_indices: Any
    terms: Any  # into TERMS
    signs: Any  # -1 for a negated fact, otherwise 1
    graph_sizes: Any
    members: Any  # the index of the fact's alternative, counted from 1, or 0 if the fact is required
    member_groups: Any  # [members + 1]: each alternative's group, counted likewise


class PackedFacts(NamedTuple):
    words: Words
    phrases: Phrases
    entries: Entries
    entities: list[EntityPhrase]  # for each row of `phrases.entities`


def pack_facts(texts: Sequence[Facts], locate_all: bool = False) -> PackedFacts:
    """Pack the facts of each text. With `locate_all`, every entity gets a row in `Phrases.entities`."""
    builder, rows = _PhraseBuilder(), []
    members: dict[Hashable, int] = {None: 0}
    groups: dict[Hashable, int] = {None: 0}
    member_groups = {0: 0}
    for text_index, facts in enumerate(texts):
        for fact in facts:
            member = _intern(members, fact.alternative and (text_index, fact.alternative))
            member_groups[member] = _intern(groups, fact.alternative and (text_index, fact.alternative[0]))
            term, sign = (len(TERMS) - 1, -1) if fact.negated else (TERMS.index(fact.kind), 1)
            rows.append((text_index, term, sign, fact.graph_size, member, *builder.add_fact(fact)))
            if locate_all:
                _intern(builder.entities, fact.head)
    text_indices, terms, signs, graph_sizes, member_indices, tables, table_rows = _to_array(rows, 7).T.copy()
    entities = [builder.index_entity(phrase) for phrase in builder.entities]
    offsets = np.cumsum([0, len(builder.nouns), *map(len, builder.tables)])
    bindings, positions, sides, counts, absences = map(_to_array, builder.tables, (2, 3, 2, 4, 3))
    absences = np.stack([absences[:, 0], offsets[absences[:, 1]] + absences[:, 2]], 1)
    logit_indices, group_indices = offsets[tables] + table_rows, np.array(list(member_groups.values()))
    return PackedFacts(
        Words(list(builder.nouns), list(builder.attributes), list(builder.counted_nouns)),
        Phrases(_to_array(entities, 3), bindings, positions, sides, counts, absences),
        Entries(text_indices, logit_indices, terms, signs, graph_sizes, member_indices, group_indices),
        list(builder.entities),
    )


class _PhraseBuilder:
    """Numbers words and phrases in order of first use."""

    def __init__(self) -> None:
        self.nouns: dict[str, int] = {}
        self.attributes: dict[str, int] = {}
        self.counted_nouns: dict[str, int] = {}
        self.entities: dict[EntityPhrase, int] = {}
        self.tables: list[dict[tuple[int, ...], int]] = [{} for _ in Phrases._fields[1:]]

    def add_fact(self, fact: Fact) -> tuple[int, int]:
        """Return the field of `Phrases` that has the logit of `fact`, or 0 for a noun, and its row there."""
        head, name = fact.head, fact.name
        noun = _intern(self.nouns, head.noun)
        if fact.kind == "binding":
            return self._add_row("bindings", noun, _intern(self.attributes, name))
        if fact.kind == "presence":
            if not (fact.negated and (name or head.attributes)):
                return 0, noun
            condition = Fact("side", head, name) if name else Fact("binding", head, head.attributes[0])
            return self._add_row("absences", noun, *self.add_fact(condition))
        entity = _intern(self.entities, head)
        if fact.tail:
            return self._add_row("positions", entity, DIRECTIONS.index(name), _intern(self.entities, fact.tail))
        if fact.kind == "side":
            return self._add_row("sides", entity, SIDES.index(name))
        return self._add_row("counts", entity, _intern(self.counted_nouns, head.noun), *map(int, name.split("-")))

    def index_entity(self, phrase: EntityPhrase) -> tuple[int, ...]:
        attributes = [1 + _intern(self.attributes, name) for name in phrase.attributes]
        return (_intern(self.nouns, phrase.noun), *attributes, 0, 0)[:3]

    def _add_row(self, field_name: str, *row: int) -> tuple[int, int]:
        field_index = Phrases._fields.index(field_name)
        return field_index, _intern(self.tables[field_index - 1], row)


def _to_array(rows: Any, width: int) -> np.ndarray:
    return np.array(list(rows), np.int64).reshape(-1, width)


def _intern(table: dict[_Key, int], key: _Key) -> int:
    return table.setdefault(key, len(table))
