"""A model's similarities on one benchmark, computed in blocks so that memory does not grow with images x texts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

    from structclip.model.features import ImageFeatures, TextFeatures

IMAGE_BLOCK_SIZE, TEXT_BLOCK_SIZE = 256, 512
# A matrix product can round the scores of equal features differently by position, by a few float32 steps.
TIE_TOLERANCE = 5e-7


class SimilarityModel(Protocol):
    """The part of a model that scoring needs once the images are encoded."""

    def extract_text_features(self, captions: list[str], /) -> TextFeatures: ...

    def compute_similarity(self, images: ImageFeatures, texts: TextFeatures, /, paired: bool = False) -> Tensor: ...


def iter_slices(length: int, block_size: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `block_size` that cover `range(length)`."""
    return (slice(start, min(start + block_size, length)) for start in range(0, length, block_size))


@dataclass(frozen=True, eq=False)
class SimilarityMatrix:
    """The only way that a task reaches a model. Its methods take indices into the benchmark's images and texts.

    `image_rows` and `text_rows` map those indices to rows of the features, which several benchmarks share.
    `baseline` is the first model's matrix on the same benchmark, and None for the first model itself.
    """

    model: SimilarityModel
    image_features: ImageFeatures
    text_features: TextFeatures
    image_rows: np.ndarray
    text_rows: np.ndarray
    baseline: SimilarityMatrix | None = None

    def compute_paired(self, image_indices: np.ndarray, text_indices: np.ndarray) -> np.ndarray:
        """Return the score of each (image, text) pair, in the indices' broadcast shape. Equal pairs tie exactly."""
        text_count = len(self.text_rows)
        pair_ids = image_indices * text_count + text_indices
        distinct_ids, inverse = np.unique(pair_ids.ravel(), return_inverse=True)
        scores = np.empty(len(distinct_ids), dtype=np.float32)
        for block in iter_slices(len(distinct_ids), IMAGE_BLOCK_SIZE):
            images = self.image_features.select(self.image_rows[distinct_ids[block] // text_count])
            texts = self.text_features.select(self.text_rows[distinct_ids[block] % text_count])
            scores[block] = self.model.compute_similarity(images, texts, paired=True).numpy(force=True)
        return scores[inverse].reshape(pair_ids.shape)

    def iter_score_rows(self, text_indices: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield a slice of the images and its scores against `text_indices`, [images, texts], for all images."""
        text_blocks = [
            self.text_features.select(self.text_rows[text_indices[block]])
            for block in iter_slices(len(text_indices), TEXT_BLOCK_SIZE)
        ]
        for block in iter_slices(len(self.image_rows), IMAGE_BLOCK_SIZE):
            images = self.image_features.select(self.image_rows[block])
            scores = [self.model.compute_similarity(images, texts).numpy(force=True) for texts in text_blocks]
            yield block, np.hstack(scores)

    def compute_cosines(self) -> np.ndarray:
        """Return the whole matrix of the embeddings' dot products, whatever the model's scoring."""
        images = self.image_features.embeddings[self.image_rows].numpy(force=True)
        return images @ self.get_text_embeddings(np.arange(len(self.text_rows))).T

    def get_text_embeddings(self, text_indices: np.ndarray) -> np.ndarray:
        """Return unit embeddings, [texts, dim], for comparisons between texts."""
        return self.text_features.embeddings[self.text_rows[text_indices]].numpy(force=True)

    def permute_images(self, permutation: np.ndarray) -> SimilarityMatrix:
        """Return a matrix that sees image `permutation[i]` in place of image i. Its baseline sees the true images."""
        return replace(self, image_rows=self.image_rows[permutation], baseline=self.baseline or self)


def is_ranked_ahead(scores: np.ndarray, target_scores: np.ndarray, is_earlier: np.ndarray) -> np.ndarray:
    """Return where a candidate outranks the target: by a higher score, or by an equal score and a lower index."""
    difference = scores - target_scores
    return (difference > TIE_TOLERANCE) | ((difference >= -TIE_TOLERANCE) & is_earlier)
