"""Recall@K from image to text and from text to image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from structclip.evaluation.benchmark import ItemScores, TaskResult
from structclip.evaluation.similarity_matrix import SimilarityMatrix, is_ranked_ahead

CUTOFFS = (1, 5, 10)


@dataclass(frozen=True, eq=False)
class RetrievalTask:
    """`caption_pairs` is [captions, 2]: the image and text index of every caption, repeated ones included."""

    caption_pairs: np.ndarray

    shuffle_count: ClassVar[int] = 1

    def score(self, matrix: SimilarityMatrix) -> TaskResult:
        """Count, for each query, the irrelevant candidates that outrank its best relevant one."""
        pair_images, pair_texts = np.unique(self.caption_pairs, axis=0).T
        pair_scores = matrix.compute_paired(pair_images, pair_texts)
        best_pair_by_image = _find_best_pairs(pair_images, pair_scores)
        best_pair_by_text = _find_best_pairs(pair_texts, pair_scores)
        text_counts = np.bincount(self.caption_pairs[:, 1])
        text_indices = np.arange(len(text_counts))
        caption_ranks = np.zeros(len(best_pair_by_image), dtype=np.int64)
        image_ranks = np.zeros(len(text_counts), dtype=np.int64)
        for block, scores in matrix.iter_score_rows(text_indices):
            pairs = slice(*np.searchsorted(pair_images, [block.start, block.stop]))
            scores[pair_images[pairs] - block.start, pair_texts[pairs]] = -np.inf
            is_earlier = np.arange(block.start, block.stop)[:, None] < pair_images[best_pair_by_text]
            image_ranks += is_ranked_ahead(scores, pair_scores[best_pair_by_text], is_earlier).sum(axis=0)
            best_pairs = best_pair_by_image[block, None]
            is_earlier = text_indices < pair_texts[best_pairs]
            is_ahead = is_ranked_ahead(scores, pair_scores[best_pairs], is_earlier)
            caption_ranks[block] = is_ahead @ text_counts
        return self._build_result(lambda k: caption_ranks < k, lambda k: image_ranks < k)

    def score_chance(self) -> TaskResult:
        pair_images, pair_texts = np.unique(self.caption_pairs, axis=0).T
        text_counts = np.bincount(self.caption_pairs[:, 1])
        relevant_caption_counts = np.bincount(pair_images, text_counts[pair_texts])
        return self._build_result(
            lambda k: _compute_hit_probability(relevant_caption_counts, len(self.caption_pairs), k),
            lambda k: _compute_hit_probability(np.bincount(pair_texts), len(relevant_caption_counts), k),
        )

    def _build_result(
        self, compute_image_hits: Callable[[int], np.ndarray], compute_text_hits: Callable[[int], np.ndarray]
    ) -> TaskResult:
        """The callables map a cutoff to the recall of each image and of each distinct text."""
        images, texts = self.caption_pairs.T
        splits = {f"image_to_text_r{k}": ItemScores(np.unique(images), compute_image_hits(k)) for k in CUTOFFS}
        splits |= {f"text_to_image_r{k}": ItemScores(images, compute_text_hits(k)[texts]) for k in CUTOFFS}
        return TaskResult(list(splits.values()), len(self.caption_pairs), splits)


def _find_best_pairs(query_indices: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the index of the highest score for each distinct query, in query order. The first of equal scores wins."""
    order = np.lexsort((-scores, query_indices))
    return order[np.unique(query_indices[order], return_index=True)[1]]


def _compute_hit_probability(relevant_counts: np.ndarray, candidate_count: int, k: int) -> np.ndarray:
    """Return the probability that k candidates drawn without replacement include a relevant one."""
    remaining_counts = candidate_count - np.arange(min(k, candidate_count))[:, None]
    return 1 - (np.maximum(remaining_counts - relevant_counts, 0) / remaining_counts).prod(axis=0)
