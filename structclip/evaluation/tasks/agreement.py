"""Agreement with the baseline on how each image orders a list of prompts. It needs no labels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from structclip.evaluation.benchmark import ItemScores, TaskResult
from structclip.evaluation.similarity_matrix import TIE_TOLERANCE, SimilarityMatrix


@dataclass(frozen=True)
class AgreementTask:
    """The score is the fraction of prompt pairs that a model orders as the baseline does, averaged over the images.

    The top prompt alone would test only the few classes that resemble the user's images; pairs test every class.
    Both models are scored by cosine, because a change of scoring reorders the prompts without any loss of knowledge.
    """

    image_count: int
    prompt_count: int

    shuffle_count: ClassVar[int] = 1

    def score(self, matrix: SimilarityMatrix) -> TaskResult:
        if matrix.baseline is None:
            return replace(self._build_result(np.ones(self.image_count), np.ones(self.image_count)), is_exact=True)
        first, second = np.triu_indices(self.prompt_count, 1)

        def order_pairs(scores: np.ndarray) -> np.ndarray:
            differences = scores[first] - scores[second]
            return np.sign(differences) * (np.abs(differences) > TIE_TOLERANCE)

        scores, baseline_scores = matrix.compute_cosines(), matrix.baseline.compute_cosines()
        # A pair that only one of the models ties counts as half.
        disagreement = [
            np.abs(order_pairs(row) - order_pairs(baseline_row)).mean() / 2
            for row, baseline_row in zip(scores, baseline_scores, strict=True)
        ]
        same_top_prompt = scores.argmax(axis=1) == baseline_scores.argmax(axis=1)
        return self._build_result(1 - np.array(disagreement, dtype=np.float64), same_top_prompt)

    def score_chance(self) -> TaskResult:
        return self._build_result(np.full(self.image_count, 0.5), np.full(self.image_count, 1 / self.prompt_count))

    def _build_result(self, pair_agreement: np.ndarray, top_agreement: np.ndarray) -> TaskResult:
        group_ids = np.arange(self.image_count)
        score = ItemScores(group_ids, pair_agreement)
        auxiliary_metrics = {"top_class_agreement": ItemScores(group_ids, top_agreement)}
        return TaskResult([score], self.image_count, {"class_pair_agreement": score}, auxiliary_metrics)
