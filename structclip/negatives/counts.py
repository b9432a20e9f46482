"""Counts of each noun in each context, from which edits sample plausible words."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from structclip.graphs import SceneGraph
from structclip.negatives.inflection import singularize
from structclip.negatives.lexicon.nouns import NOUN_CATEGORIES

COUNTS_FILE = Path(__file__).parent / "counts.json"
TOTAL_KEY = "any"


def get_attribute_key(attribute: str) -> str:
    """Return the key for the nouns that have `attribute`."""
    return f"is {attribute}"


def get_head_key(relation: str) -> str:
    """Return the key for the heads of `relation`."""
    return f"_ {relation}"


def get_tail_key(relation: str) -> str:
    """Return the key for the tails of `relation`."""
    return f"{relation} _"


def get_cooccurrence_key(noun: str) -> str:
    """Return the key for the nouns in the same caption as `noun`."""
    return f"and {noun}"


def count_cooccurrences(graphs: Iterable[SceneGraph]) -> dict[str, dict[str, int]]:
    """Return {key: {noun: count}} over `graphs`. Rare keys and rare nouns outside the lexicon are dropped."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for graph in graphs:
        nouns = [singularize(entity.name) for entity in graph.entities]
        counts[TOTAL_KEY].update(nouns)
        for noun in nouns:
            counts[get_cooccurrence_key(noun)].update(
                other for other in nouns if other != noun and other in NOUN_CATEGORIES
            )
        for attribute in graph.attributes:
            counts[get_attribute_key(attribute.name)][nouns[attribute.owner]] += 1
        for relation in graph.relations:
            counts[get_head_key(relation.name)][nouns[relation.head]] += 1
            counts[get_tail_key(relation.name)][nouns[relation.tail]] += 1
    return {
        key: {noun: count for noun, count in sorted(noun_counts.items()) if count > 1 or noun in NOUN_CATEGORIES}
        for key, noun_counts in sorted(counts.items())
        if noun_counts.total() >= 5
    }


class CooccurrenceCounts:
    """The packaged output of `count_cooccurrences`."""

    def __init__(self) -> None:
        self._counts: dict[str, dict[str, int]] = json.loads(COUNTS_FILE.read_bytes())
        self._category_sizes = {
            key: Counter(NOUN_CATEGORIES[noun] for noun in noun_counts if noun in NOUN_CATEGORIES)
            for key, noun_counts in self._counts.items()
        }

    def get_noun_counts(self, key: str) -> Mapping[str, int]:
        """Return the count of each noun under `key`."""
        return self._counts.get(key, {})

    def get_plausibility(self, key: str, noun: str) -> float:
        """Return the count of `noun` under `key`, smoothed by its category. Zero means implausible."""
        noun_counts = self._counts.get(key)
        if not noun_counts:
            return 0
        if noun not in NOUN_CATEGORIES and noun not in noun_counts:
            noun = noun.rpartition(" ")[2]
        category_size = self._category_sizes[key].get(NOUN_CATEGORIES.get(noun, ""), 0)
        return noun_counts.get(noun, 0) + 0.1 * max(category_size - 1, 0)
