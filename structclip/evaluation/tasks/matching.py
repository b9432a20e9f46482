"""Match two images with two captions in both directions: Winoground."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from structclip.evaluation.benchmark import ItemScores, TaskResult
from structclip.evaluation.similarity_matrix import SimilarityMatrix


@dataclass(frozen=True, eq=False)
class MatchingTask:
    """Both arrays are [items, 2]. The caption in column k describes the image in column k."""

    image_indices: np.ndarray
    text_indices: np.ndarray

    shuffle_count: ClassVar[int] = 10

    def score(self, matrix: SimilarityMatrix) -> TaskResult:
        scores = matrix.compute_paired(self.image_indices[:, :, None], self.text_indices[:, None, :])
        matched, mismatched = scores[:, [0, 1], [0, 1]], scores[:, [0, 1], [1, 0]]  # Both are [items, images].
        text, image = (matched - mismatched).min(axis=1) > 0, (matched - mismatched[:, ::-1]).min(axis=1) > 0
        return self._build_result(text=text, image=image, group=text & image)

    def score_chance(self) -> TaskResult:
        ones = np.ones(len(self.image_indices))
        return self._build_result(text=ones / 4, image=ones / 4, group=ones / 6)

    def _build_result(self, **values_by_split: np.ndarray) -> TaskResult:
        # An item's two images are resampled together, under the first one's index.
        splits = {name: ItemScores(self.image_indices[:, 0], values) for name, values in values_by_split.items()}
        return TaskResult([splits["group"]], len(self.image_indices), splits)
