"""The input and the output of a rewrite rule."""

from __future__ import annotations

import random
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple, TypeVar

from structclip.graphs import Triple
from structclip.graphs.assemble import CanonicalNames
from structclip.negatives.counts import CooccurrenceCounts
from structclip.negatives.image_facts import ImageFacts
from structclip.negatives.sentence import Sentence, Splice

T = TypeVar("T")


class CandidateEdit(NamedTuple):
    """One edit of a sentence. The rewriter discards it if it touches a protected word or repeats a caption."""

    splices: list[Splice]
    triples: list[Triple] | None
    """The triples of the edited sentence, or None if it must be parsed again."""
    may_edit: frozenset[int] = frozenset()
    """Indices of protected words that this edit changes on purpose."""


class WeightedChoices(NamedTuple):
    """A discrete distribution over `words`."""

    words: Sequence[str]
    cumulative_weights: Sequence[float]

    @classmethod
    def from_weights(cls, weighted_words: Iterable[tuple[str, float]]) -> WeightedChoices:
        """Return the distribution of the (word, weight) pairs whose weight is positive."""
        weights = {word: weight for word, weight in weighted_words if weight > 0}
        return cls(list(weights), list(accumulate(weights.values())))


@dataclass(slots=True)
class RewriteContext:
    """The sentence to edit, the facts about its image, word statistics and the caption's random generator."""

    sentence: Sentence
    caption_words: Sequence[str]
    """The words of the whole caption, which can have several sentences."""
    facts: ImageFacts
    counts: CooccurrenceCounts
    names: CanonicalNames
    rng: random.Random

    def shuffle(self, items: Iterable[T]) -> list[T]:
        """Return `items` in random order."""
        get_random = self.rng.random
        return sorted(items, key=lambda _: get_random())

    def sample(self, choices: WeightedChoices, exclude: Callable[[str], bool]) -> str | None:
        """Return a word drawn from `choices` for which `exclude` is false, or None if there is none."""
        words, totals = choices
        while words:
            index = bisect(totals, self.rng.random() * totals[-1], hi=len(words) - 1)
            if not exclude(words[index]):
                return words[index]
            weight = totals[index] - (totals[index - 1] if index else 0)
            words = [*words[:index], *words[index + 1 :]]
            totals = [*totals[:index], *(total - weight for total in totals[index + 1 :])]
        return None


RewriteRule = Callable[[RewriteContext], Iterator[CandidateEdit]]
"""Yields at most one edit for each position that it can edit, best first or else in random order."""
