"""Zero-shot classification, with one or more prompts for each class."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from structclip.evaluation.benchmark import ItemScores, TaskResult
from structclip.evaluation.similarity_matrix import SimilarityMatrix, is_ranked_ahead


@dataclass(frozen=True, eq=False)
class ClassificationTask:
    """`labels` is [images], and `prompt_indices` is [classes, templates]."""

    labels: np.ndarray
    prompt_indices: np.ndarray

    shuffle_count: ClassVar[int] = 1

    def score(self, matrix: SimilarityMatrix) -> TaskResult:
        # For cosine scoring, summed scores over this norm equal the cosine with the normalized mean prompt.
        norms = np.linalg.norm(sum(map(matrix.get_text_embeddings, self.prompt_indices.T)), axis=1)
        class_indices = np.arange(len(self.prompt_indices))
        ranks = np.empty(len(self.labels), dtype=np.int64)
        for block, prompt_scores in matrix.iter_score_rows(self.prompt_indices.ravel()):
            scores = prompt_scores.reshape(-1, *self.prompt_indices.shape).sum(axis=2) / norms
            labels = self.labels[block, None]
            label_scores = np.take_along_axis(scores, labels, axis=1)
            ranks[block] = is_ranked_ahead(scores, label_scores, class_indices < labels).sum(axis=1)
        return self._build_result(lambda k: ranks < k)

    def score_chance(self) -> TaskResult:
        return self._build_result(lambda k: np.full(len(self.labels), min(1.0, k / len(self.prompt_indices))))

    def _build_result(self, compute_top_k: Callable[[int], np.ndarray]) -> TaskResult:
        splits = {f"top{k}": ItemScores(np.arange(len(self.labels)), compute_top_k(k)) for k in (1, 5)}
        return TaskResult([splits["top1"]], len(self.labels), splits)
