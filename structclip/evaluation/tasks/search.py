"""Every query ranks the whole collection, measured by average precision (AP)."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from structclip.evaluation.benchmark import Benchmark, ItemScores, TaskResult
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.similarity_matrix import TEXT_BLOCK_SIZE, SimilarityMatrix, iter_slices

MIN_RELEVANT_COUNT = 3
TOP_COUNT = 5


@dataclass(frozen=True)
class SearchQuery:
    """`relevant_images` answer the query; without them it has no AP. `object_images` show its (first) object."""

    text: str
    family: str
    relevant_images: Set[int] | None
    object_images: Set[int]


@dataclass(frozen=True, eq=False)
class SearchTask:
    """Query i has the benchmark's text i. The score is the mean over the families of their mean AP."""

    queries: Sequence[SearchQuery]
    image_count: int

    shuffle_count: ClassVar[int] = 1

    def score(self, matrix: SimilarityMatrix) -> TaskResult:
        def iter_rankings() -> Iterator[np.ndarray]:
            for block in iter_slices(len(self.queries), TEXT_BLOCK_SIZE):
                scores = np.vstack([rows for _, rows in matrix.iter_score_rows(np.arange(block.start, block.stop))])
                yield from (np.argsort(-column, kind="stable") for column in scores.T)

        return self._build_result(iter_rankings())

    def score_chance(self) -> TaskResult:
        return self._build_result(None for _ in self.queries)

    def _build_result(self, rankings: Iterable[np.ndarray | None]) -> TaskResult:
        """A ranking lists the image indices, best first. None gives the expected values of a random one."""
        totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(self.image_count))
        query_counts: Counter[str] = Counter()
        for query, ranking in zip(self.queries, rankings, strict=True):
            for name, images, compute_terms in (
                (query.family, query.relevant_images, _compute_precision_terms),
                (f"{query.family}_object_in_top{TOP_COUNT}", query.object_images, _compute_top_terms),
            ):
                if images is not None:
                    is_hit = np.bincount(list(images), minlength=self.image_count) > 0
                    order = slice(None) if ranking is None else ranking
                    totals[name][order] += compute_terms(is_hit[order], is_random=ranking is None)
                    query_counts[name] += 1
        metrics = {
            name: ItemScores(np.arange(self.image_count), totals[name] / count, query_count=count)
            for name, count in query_counts.items()
        }
        families = dict.fromkeys(query.family for query in self.queries if query.relevant_images is not None)
        splits = {family: metrics.pop(family) for family in families}
        return TaskResult(list(splits.values()), sum(query_counts[family] for family in splits), splits, metrics)


def _compute_precision_terms(is_hit: np.ndarray, is_random: bool) -> np.ndarray | float:
    """Return a term for each rank, whose mean is the AP. `is_hit` is by rank, with at least two hits."""
    image_count, hit_count = len(is_hit), is_hit.sum()
    ranks, hits_so_far = np.arange(1, image_count + 1), is_hit.cumsum()
    if is_random:
        return (hit_count - 1 + (image_count - hit_count) * np.mean(1 / ranks)) / (image_count - 1)
    precisions = is_hit * hits_so_far / ranks
    # Without an image, each later hit is one rank earlier, and has one hit fewer before it if that image is a hit.
    shifted = is_hit * np.stack([hits_so_far, hits_so_far - 1]) / np.maximum(ranks - 1, 1)
    later_sums = shifted.sum(axis=1, keepdims=True) - shifted.cumsum(axis=1)
    left_out = (precisions.cumsum() - precisions + np.choose(is_hit, later_sums)) / (hit_count - is_hit)
    return _compute_jackknife_terms(precisions.sum() / hit_count, left_out)


def _compute_top_terms(is_hit: np.ndarray, is_random: bool) -> np.ndarray | float:
    """Return a term for each rank, whose mean is the fraction of hits among the first TOP_COUNT."""
    if is_random or len(is_hit) <= TOP_COUNT:
        return is_hit.mean()
    left_out = np.full(len(is_hit), fraction := is_hit[:TOP_COUNT].mean())
    left_out[:TOP_COUNT] += (float(is_hit[TOP_COUNT]) - is_hit[:TOP_COUNT]) / TOP_COUNT
    return _compute_jackknife_terms(fraction, left_out)


def _compute_jackknife_terms(value: float, left_out: np.ndarray) -> np.ndarray:
    """Return pseudo-values with the mean `value`, from the statistic without each image, for the image bootstrap."""
    return value + (len(left_out) - 1) * (left_out.mean() - left_out)


def assemble_search_benchmark(
    label_source: str, regions: Sequence[ImageRegion], queries: Iterable[SearchQuery]
) -> Benchmark | None:
    """Keep the queries with at least MIN_RELEVANT_COUNT relevant images and one other. Return None if none has."""
    usable = {
        query.text: query
        for query in queries
        if query.relevant_images is None or MIN_RELEVANT_COUNT <= len(query.relevant_images) < len(regions)
    }
    if not any(query.relevant_images for query in usable.values()):
        return None
    description = (
        f"Each query ranks all {len(regions):,} images, and their {label_source} give the right answers. A family's "
        "score is its mean average precision, and the score is the mean over the families."
    )
    task = SearchTask(list(usable.values()), len(regions))
    return Benchmark("search", description, regions, list(usable), task)
