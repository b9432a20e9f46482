"""For each text query, rank its positive images above its negative ones, measured by AUC: binding and negation.

A query's text is the same for all of its images, so a preference for one wording cannot change the AUC.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from structclip.evaluation.benchmark import Benchmark, ItemScores, TaskResult, factorize, group_indices
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.similarity_matrix import TIE_TOLERANCE, SimilarityMatrix

QueryValues = list[tuple[np.ndarray, np.ndarray]]
"""For each query, one value for each positive image and one for each negative image."""


@dataclass(frozen=True, eq=False)
class RankingQuery:
    """One query, with at least one positive and one negative. `weight` is its weight in every mean over queries."""

    text_index: int
    positive_indices: np.ndarray
    negative_indices: np.ndarray
    split: str
    weight: float = 1.0
    auxiliary_metrics: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class ImageRankingTask:
    """The score is the weighted mean AUC over all queries."""

    queries: Sequence[RankingQuery]

    shuffle_count: ClassVar[int] = 10

    def compute_similarities(self, matrix: SimilarityMatrix) -> QueryValues:
        """Return each query's score against its positive and its negative images."""
        sides = [side for query in self.queries for side in (query.positive_indices, query.negative_indices)]
        sizes = [len(side) for side in sides]
        text_indices = np.repeat([query.text_index for query in self.queries], 2).repeat(sizes)
        scores = np.split(matrix.compute_paired(np.concatenate(sides), text_indices), np.cumsum(sizes)[:-1])
        return list(zip(scores[::2], scores[1::2], strict=True))

    def compute_aucs(self, similarities: QueryValues) -> np.ndarray:
        """Return each query's AUC, from 0 to 1. A tie counts as half."""
        return np.array([_compute_win_rates(positives, negatives).mean() for positives, negatives in similarities])

    def score(self, matrix: SimilarityMatrix) -> TaskResult:
        return self._build_result(
            [
                (_compute_win_rates(positives, negatives), 1 - _compute_win_rates(negatives, positives))
                for positives, negatives in self.compute_similarities(matrix)
            ]
        )

    def score_chance(self) -> TaskResult:
        return self._build_result(
            [
                (np.full(len(query.positive_indices), 0.5), np.full(len(query.negative_indices), 0.5))
                for query in self.queries
            ]
        )

    def _build_result(self, accuracies: QueryValues) -> TaskResult:
        """`accuracies` has, for each image of a query, the fraction of its pairs that are ordered correctly."""
        split_queries = group_indices([query.split] for query in self.queries)
        auxiliary_queries = group_indices(query.auxiliary_metrics for query in self.queries)
        splits, auxiliary_metrics = (
            {name: self._pool_queries(indices, accuracies) for name, indices in groups.items()}
            for groups in (split_queries, auxiliary_queries)
        )
        score = self._pool_queries(np.arange(len(self.queries)), accuracies)
        return TaskResult([score], len(self.queries), splits, auxiliary_metrics)

    def _pool_queries(self, query_indices: np.ndarray, accuracies: QueryValues) -> ItemScores:
        """Express the weighted mean AUC as per-image terms, so that the image bootstrap applies to it.

        Each side of a query gets half of its weight. An AUC varies with the mean of both sides, not their average, so
        deviations are doubled: the first-order expansion of the statistic, as in DeLong's variance.
        """
        queries = [self.queries[index] for index in query_indices]
        sides = [side for query in queries for side in (query.positive_indices, query.negative_indices)]
        sizes = [len(side) for side in sides]
        weights = (np.repeat([query.weight for query in queries], 2) / sizes).repeat(sizes)
        values = np.concatenate([side for index in query_indices for side in accuracies[index]])
        return ItemScores(
            np.concatenate(sides), 2 * values - np.average(values, weights=weights), weights, len(queries)
        )


def _compute_win_rates(scores: np.ndarray, other_scores: np.ndarray) -> np.ndarray:
    """Return, for each score, the fraction of `other_scores` below it, with ties as half."""
    scores, other_scores = scores.astype(np.float64), np.sort(other_scores).astype(np.float64)
    lower_counts = np.searchsorted(other_scores, scores - TIE_TOLERANCE, side="left")
    lower_or_equal_counts = np.searchsorted(other_scores, scores + TIE_TOLERANCE, side="right")
    return (lower_counts + lower_or_equal_counts) / (2 * len(other_scores))


@dataclass(frozen=True)
class ImageRankingItem:
    """A RankingQuery as a reader states it: with its text, and with indices into the reader's own list of images."""

    text: str
    positive_indices: Sequence[int]
    negative_indices: Sequence[int]
    split: str
    weight: float = 1.0
    auxiliary_metrics: tuple[str, ...] = ()


def build_image_ranking_benchmark(
    name: str, description: str, regions: Sequence[ImageRegion], items: Sequence[ImageRankingItem]
) -> Benchmark:
    """Build a benchmark from one or more items. It keeps only the `regions` that some item uses, in their order."""
    used_indices = np.unique(np.concatenate([[*item.positive_indices, *item.negative_indices] for item in items]))
    texts, text_indices = factorize(item.text for item in items)
    queries = [
        RankingQuery(
            text_index,
            np.searchsorted(used_indices, item.positive_indices),
            np.searchsorted(used_indices, item.negative_indices),
            item.split,
            item.weight,
            item.auxiliary_metrics,
        )
        for item, text_index in zip(items, text_indices.tolist(), strict=True)
    ]
    return Benchmark(name, description, [regions[index] for index in used_indices], texts, ImageRankingTask(queries))
