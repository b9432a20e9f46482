"""The features of images and texts, from which scores are computed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from structclip.inputs.facts import Facts
from structclip.inputs.images import ImageInputs

Indices = np.ndarray | Tensor | slice


@dataclass(frozen=True)
class ImageFeatures:
    """`embeddings` is [images, dim]. `patches` is float16 [images, patches, dim], or None. All are unit vectors."""

    embeddings: Tensor
    patches: Tensor | None = None

    def __len__(self) -> int:
        return len(self.embeddings)

    def select(self, indices: Indices) -> ImageFeatures:
        """Return the features of the images at `indices`, in that order."""
        return ImageFeatures(self.embeddings[indices], None if self.patches is None else self.patches[indices])

    def to(self, device: torch.device | str) -> ImageFeatures:
        return ImageFeatures(self.embeddings.to(device), None if self.patches is None else self.patches.to(device))

    def to_arrays(self) -> ImageInputs:
        """Return the features as NumPy arrays, as the feature cache stores them."""
        features = self.to("cpu")
        return ImageInputs(
            None, features.embeddings.numpy(), None if features.patches is None else features.patches.numpy()
        )

    @classmethod
    def from_arrays(cls, arrays: ImageInputs) -> ImageFeatures:
        return cls(
            torch.from_numpy(arrays.embeddings), None if arrays.patches is None else torch.from_numpy(arrays.patches)
        )

    @classmethod
    def concatenate(cls, batches: Sequence[ImageFeatures]) -> ImageFeatures:
        """Join one or more batches along the image axis."""
        patches = [batch.patches for batch in batches if batch.patches is not None]
        return cls(torch.cat([batch.embeddings for batch in batches]), torch.cat(patches) if patches else None)


@dataclass(frozen=True)
class TextFeatures:
    """`embeddings` is [texts, dim], with rows of unit length. For grounded scoring, `facts` has each text's facts."""

    embeddings: Tensor
    facts: Sequence[Facts] | None = None

    def __len__(self) -> int:
        return len(self.embeddings)

    def select(self, indices: Indices) -> TextFeatures:
        """Return the features of the texts at `indices`, in that order."""
        if self.facts is None or isinstance(indices, slice):
            return TextFeatures(self.embeddings[indices], None if self.facts is None else self.facts[indices])  # type: ignore[index]
        return TextFeatures(self.embeddings[indices], [self.facts[index] for index in indices.tolist()])

    def to(self, device: torch.device | str) -> TextFeatures:
        return TextFeatures(self.embeddings.to(device), self.facts)

    @classmethod
    def concatenate(cls, batches: Sequence[TextFeatures]) -> TextFeatures:
        """Join one or more batches along the text axis."""
        facts = None if batches[0].facts is None else [facts for batch in batches for facts in batch.facts or ()]
        return cls(torch.cat([batch.embeddings for batch in batches]), facts)
