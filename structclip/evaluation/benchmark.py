"""The types that every benchmark shares: its inputs, its task, and the task's per-item scores."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, TypeVar

import numpy as np

from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.similarity_matrix import SimilarityMatrix

Value = TypeVar("Value", bound=Hashable)


@dataclass(frozen=True)
class ItemScores:
    """The terms of one metric, which is the mean of `values` weighted by `weights` (default: equally).

    `group_ids` names the image that each value is resampled with. All three arrays have the same length. There is one
    value for each item, unless `query_count` gives the number of ranking queries that the values belong to.
    """

    group_ids: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None = None
    query_count: int | None = None

    @property
    def item_count(self) -> int:
        return self.query_count or len(self.values)

    def compute_mean(self) -> float:
        """Return the metric, from 0 to 1."""
        return float(np.average(self.values, weights=self.weights))

    def select(self, indices: np.ndarray) -> ItemScores:
        """Return the scores of the unweighted items at `indices`."""
        return ItemScores(self.group_ids[indices], self.values[indices])


@dataclass(frozen=True)
class TaskResult:
    """One model's or control's metrics on one task.

    The benchmark's score is the unweighted mean of `primary_metrics`: one for each split for a macro mean, or a single
    one over all items. `splits` and `auxiliary_metrics` are reported beside the score.
    """

    primary_metrics: Sequence[ItemScores]
    item_count: int
    splits: dict[str, ItemScores]
    auxiliary_metrics: dict[str, ItemScores] = field(default_factory=dict)
    is_exact: bool = False
    """Whether the values follow from a definition, so that unseen images cannot differ."""

    def list_metrics(self) -> list[ItemScores]:
        """Return the splits, the auxiliary metrics and the primary metrics, in that order."""
        return [*self.splits.values(), *self.auxiliary_metrics.values(), *self.primary_metrics]

    def count_groups(self) -> int:
        """Return the number of distinct images that the score is resampled over."""
        return len(np.unique(np.concatenate([metric.group_ids for metric in self.primary_metrics])))


class Task(Protocol):
    """Turns similarities into per-item scores. Indices refer to the benchmark's `images` and `texts`."""

    shuffle_count: ClassVar[int]
    """The number of image permutations that the shuffled-image control averages."""

    def score(self, matrix: SimilarityMatrix) -> TaskResult:
        """Return the metrics of the model behind `matrix`."""

    def score_chance(self) -> TaskResult:
        """Return the expected metrics of random guesses."""


@dataclass(frozen=True)
class Benchmark:
    """Images, distinct texts, and the task that scores a model on them."""

    name: str
    description: str
    images: Sequence[ImageRegion] = field(repr=False)
    texts: Sequence[str] = field(repr=False)
    task: Task = field(repr=False)
    missing_count: int = 0
    """The number of images or rows that could not be used."""
    warning: str = ""
    """A limit of this data that readers of the score must know."""
    tolerance: float = 0.0
    """The largest decrease from the baseline, in points, that is not reported as worse."""


def group_indices(names_by_item: Iterable[Iterable[str]]) -> dict[str, np.ndarray]:
    """Return the indices of the items that have each name, sorted by name."""
    indices: dict[str, list[int]] = {}
    for index, names in enumerate(names_by_item):
        for name in names:
            indices.setdefault(name, []).append(index)
    return {name: np.array(indices[name]) for name in sorted(indices)}


def factorize(values: Iterable[Value]) -> tuple[list[Value], np.ndarray]:
    """Return the distinct values in order of first appearance, and each input's index among them."""
    index_by_value: dict[Value, int] = {}
    indices = np.fromiter((index_by_value.setdefault(value, len(index_by_value)) for value in values), dtype=np.int64)
    return list(index_by_value), indices
