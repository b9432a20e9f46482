"""The one function that scores images against texts."""

from __future__ import annotations

from torch import Tensor

from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.grounding import GroundingScorer


def compute_similarity(
    images: ImageFeatures, texts: TextFeatures, paired: bool = False, grounding: GroundingScorer | None = None
) -> Tensor:
    """Return the score of each image against each text, [images, texts]: the cosine plus the terms of `grounding`.

    With `paired`, both sides have the same length and the result is [pairs]: image i against text i. Texts
    without `facts`, such as those of a training batch, get the cosine.
    """
    cosines = (images.embeddings * texts.embeddings).sum(dim=-1) if paired else images.embeddings @ texts.embeddings.T
    if grounding is None or texts.facts is None or not cosines.numel():
        return cosines
    if images.patches is None:
        raise ValueError("grounded scoring needs images.patches: extract them with a grounded model")
    return cosines + grounding(images, texts.facts, paired)
