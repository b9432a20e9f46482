"""Given an image, score its true captions above one false caption: ARO, SugarCrepe, swaps and spatial."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from structclip.evaluation.benchmark import Benchmark, ItemScores, TaskResult, factorize, group_indices
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.similarity_matrix import SimilarityMatrix, iter_slices

_TEXT_BLOCK_SIZE = 2048


@dataclass(frozen=True)
class CaptionSelectionItem:
    """One question. `auxiliary_metrics` names the extra per-item means that it counts toward."""

    region: ImageRegion
    captions: tuple[str, ...]
    negative: str
    split: str
    auxiliary_metrics: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class CaptionSelectionTask:
    """`image_indices` and `group_ids` are [items]; `text_indices` is [items, true captions + 1], the negative last.

    `split_items` and `auxiliary_items` contain item indices by metric name. The score is the mean over the splits if
    `macro_average`, and otherwise over their items.
    """

    image_indices: np.ndarray
    group_ids: np.ndarray
    text_indices: np.ndarray
    split_items: dict[str, np.ndarray]
    auxiliary_items: dict[str, np.ndarray]
    macro_average: bool

    shuffle_count: ClassVar[int] = 10

    def compute_similarities(self, matrix: SimilarityMatrix) -> np.ndarray:
        """Return the score of each item's image against its texts, in the shape of `text_indices`."""
        return matrix.compute_paired(self.image_indices[:, None], self.text_indices)

    def score(self, matrix: SimilarityMatrix) -> TaskResult:
        scores = self.compute_similarities(matrix)
        result = self._build_result(scores[:, :-1].min(axis=1) > scores[:, -1])
        if self.text_indices.shape[1] == 3:
            result.auxiliary_metrics["text_only"] = ItemScores(self.group_ids, self._compare_paraphrases(matrix))
        return result

    def score_text_only(self, text_scores: np.ndarray) -> TaskResult:
        """Return the metrics of choosing by `text_scores`, [texts]. A tie counts as a random choice."""
        true_scores, negative_scores = np.split(text_scores[self.text_indices], [-1], axis=1)
        tie_counts = (true_scores == negative_scores).sum(axis=1)
        return self._build_result((true_scores >= negative_scores).all(axis=1) / (1 + tie_counts))

    def score_chance(self) -> TaskResult:
        return self._build_result(np.full(len(self.image_indices), 1 / self.text_indices.shape[1]))

    def _compare_paraphrases(self, matrix: SimilarityMatrix) -> np.ndarray:
        """Return where the two true captions are closer to each other than either is to the negative."""
        is_correct = np.empty(len(self.text_indices), dtype=bool)
        for block in iter_slices(len(is_correct), _TEXT_BLOCK_SIZE):
            first, second, negative = map(matrix.get_text_embeddings, self.text_indices[block].T)
            to_negative = np.maximum((first * negative).sum(axis=1), (second * negative).sum(axis=1))
            is_correct[block] = (first * second).sum(axis=1) > to_negative
        return is_correct

    def _build_result(self, values: np.ndarray) -> TaskResult:
        all_items = ItemScores(self.group_ids, values)
        splits = {name: all_items.select(items) for name, items in self.split_items.items()}
        scored_items = all_items.select(np.concatenate(list(self.split_items.values())))
        auxiliary_metrics = {name: all_items.select(items) for name, items in self.auxiliary_items.items()}
        primary_metrics = list(splits.values()) if self.macro_average else [scored_items]
        return TaskResult(
            primary_metrics, scored_items.item_count, splits, {"plain_mean": all_items, **auxiliary_metrics}
        )


def build_caption_selection_benchmark(
    name: str,
    description: str,
    items: Sequence[CaptionSelectionItem],
    *,
    macro_average: bool,
    missing_count: int = 0,
    excluded_splits: Collection[str] = (),
) -> Benchmark:
    """Build a benchmark from one or more items. Those of `excluded_splits` count only toward auxiliary metrics."""
    regions, image_indices = factorize(item.region for item in items)
    _, region_group_ids = factorize(ImageRegion(region.source) for region in regions)
    texts, text_indices = factorize(text.strip() for item in items for text in (*item.captions, item.negative))
    task = CaptionSelectionTask(
        image_indices,
        region_group_ids[image_indices],
        text_indices.reshape(len(items), -1),
        group_indices([] if item.split in excluded_splits else [item.split] for item in items),
        group_indices(item.auxiliary_metrics for item in items),
        macro_average,
    )
    return Benchmark(name, description, regions, texts, task, missing_count)
