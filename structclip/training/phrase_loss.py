"""Train the grounding head on phrases. A phrase is labeled true of the images whose captions contain it.

Every phrase is true of some images and false of others, so no wording can satisfy this loss without the image.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional as F

from structclip.backbones.devices import to_device
from structclip.inputs.fact_packing import Words, pack_facts
from structclip.model.features import ImageFeatures
from structclip.model.grounding import GroundingScorer
from structclip.model.grounding_logits import EVIDENCE_SCALE, PhraseMatcher
from structclip.training.logits import MASKED_LOGIT, compute_masked_mean

if TYPE_CHECKING:
    from structclip.data.phrase_labels import PhraseLabels, Vocabulary


class PhraseLoss:
    """A loss over a rank's local batch. The vocabulary is embedded once, so a step runs no text tower for it."""

    def __init__(self, scorer: GroundingScorer, vocabulary: Vocabulary) -> None:
        device = scorer.coordinates.device
        self._scorer = scorer
        self._words = scorer.word_encoder.encode(Words(list(vocabulary.nouns), list(vocabulary.attributes)), device)
        self._no_phrases = to_device(pack_facts([]).phrases, device)

    def __call__(self, images: ImageFeatures, groups: Sequence[PhraseLabels]) -> Tensor:
        return torch.stack([self._compute_loss(images.select(labels.rows), labels) for labels in groups]).mean()

    def _compute_loss(self, images: ImageFeatures, labels: PhraseLabels) -> Tensor:
        words, scorer = self._words, self._scorer
        words = words._replace(nouns=words.nouns[labels.nouns], attributes=words.attributes[labels.attributes])
        phrases = self._no_phrases._replace(bindings=labels.bindings)
        evidence, _ = PhraseMatcher(phrases, words, scorer.coordinates, scorer.head).compute_evidence(images)
        noun_logits, binding_logits = EVIDENCE_SCALE * evidence.nouns, EVIDENCE_SCALE * evidence.bindings
        nouns, attributes = labels.bindings.unbind(1)
        return (
            _compute_balanced_loss(noun_logits, labels.has_noun, ~labels.has_noun)
            + 0.3 * _compute_contrastive_loss(noun_logits, labels.has_noun)
            # The hard negatives of "red shirt" are the images with another shirt, and those with something else red.
            + _compute_balanced_loss(binding_logits, labels.has_binding, labels.has_noun[nouns])
            + 0.5 * _compute_balanced_loss(binding_logits, labels.has_binding, labels.has_attribute[attributes])
            + 0.3 * _compute_contrastive_loss(noun_logits.detach()[nouns] + binding_logits, labels.has_binding)
        )


def _compute_balanced_loss(logits: Tensor, is_positive: Tensor, is_candidate: Tensor) -> Tensor:
    """Return a logistic loss in which each row's positives and its other candidates have equal weight.

    The optimal logit is then a log-likelihood ratio, with no offset for how common the phrase is.
    """
    is_negative = is_candidate & ~is_positive
    positive_counts, negative_counts = is_positive.sum(1), is_negative.sum(1)
    losses = (F.softplus(-logits) * is_positive).sum(1) / positive_counts.clamp(min=1)
    losses = losses + (F.softplus(logits) * is_negative).sum(1) / negative_counts.clamp(min=1)
    return compute_masked_mean(losses, positive_counts.sqrt() * (negative_counts > 0))


def _compute_contrastive_loss(logits: Tensor, is_positive: Tensor) -> Tensor:
    """Return InfoNCE over the images, for rows with several positives."""
    negatives = logits.masked_fill(is_positive, MASKED_LOGIT).logsumexp(1, keepdim=True)
    counts = is_positive.sum(1).clamp(min=1)
    return compute_masked_mean((F.softplus(negatives - logits) * is_positive).sum(1) / counts, counts.sqrt())
