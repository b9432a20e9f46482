"""Train grounding on phrases. A phrase is labelled true of the images whose captions contain it.

Every phrase is true of some images and false of others, so no wording can satisfy these losses without the image.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from structclip.backbones.devices import to_device
from structclip.inputs.fact_packing import PackedFacts, pack_facts
from structclip.inputs.facts import Facts, describes_appearance
from structclip.model.features import ImageFeatures
from structclip.model.grounding import QUERY_OFFSET, GroundingScorer
from structclip.model.grounding_logits import PhraseLogits
from structclip.training.logits import MASKED_LOGIT, compute_masked_mean

_MAX_GROUP_SIZE = 128
_QUERY_NOUN_COUNT = 12
_RANKING_SCALE = 50.0
# A query's positives must outrank its hard negatives, and, with this weight, the images that lack its noun.
_UNRELATED_IMAGE_WEIGHT = 0.5


class PhraseLabels(NamedTuple):
    """Boolean [rows, images], for the tables of `PhraseLogits` with these names and for the attribute words."""

    nouns: Tensor
    bindings: Tensor
    relations: Tensor
    attributes: Tensor


def compute_phrase_losses(
    scorer: GroundingScorer, images: ImageFeatures, image_ids: Sequence[int], facts: Sequence[Facts]
) -> dict[str, Tensor]:
    """Return `phrases`, which trains the head, and `queries`, which trains the weights of the query roles.

    `facts` holds the facts of each image's captions. An id of 0 marks padding, and a repeated image counts once.
    """
    rows = np.array(list({image_id: row for row, image_id in enumerate(image_ids) if image_id}.values()), np.int64)
    images = ImageFeatures(images.embeddings.detach(), images.patches)
    # Phrases grow in number with the images, so one group of all images would take quadratic time and memory.
    groups = np.array_split(rows, max(1, math.ceil(len(rows) / _MAX_GROUP_SIZE)))
    losses = [_compute_group_losses(scorer, images.select(group), [facts[row] for row in group]) for group in groups]
    return {name: torch.stack([group[name] for group in losses]).mean() for name in losses[0]}


def _compute_group_losses(scorer: GroundingScorer, images: ImageFeatures, facts: Sequence[Facts]) -> dict[str, Tensor]:
    packed = pack_facts([[(fact, fact.kind) for fact in image_facts if not fact.negated] for image_facts in facts])
    if not packed.nouns:
        return dict.fromkeys(("phrases", "queries"), scorer.query_log_gains.sum() * 0)
    device = images.embeddings.device
    logits = scorer.build_matcher(packed).compute_logits(images)
    labels, phrases = to_device(_build_labels(packed), device), to_device(packed.phrases, device)
    nouns, attributes = phrases.bindings.unbind(1)
    heads, tails = (phrases.entities[:, 0][phrases.relations[:, column]] for column in (0, 2))
    noun_and_binding = logits.nouns.detach()[nouns] + logits.bindings
    phrase_loss = (
        _compute_balanced_loss(logits.nouns, labels.nouns, ~labels.nouns)
        + 0.3 * _compute_contrastive_loss(logits.nouns, labels.nouns)
        # The hard negatives of "red shirt" are the images with another shirt, and those with something else red.
        + _compute_balanced_loss(logits.bindings, labels.bindings, labels.nouns[nouns])
        + 0.5 * _compute_balanced_loss(logits.bindings, labels.bindings, labels.attributes[attributes])
        + 0.3 * _compute_contrastive_loss(noun_and_binding, labels.bindings)
        + 0.5 * _compute_balanced_loss(logits.relations, labels.relations, labels.nouns[heads] | labels.nouns[tails])
        + 0.3 * compute_masked_mean(F.softplus(-logits.reversal_margins), labels.relations)
    )
    return {"phrases": phrase_loss, "queries": _compute_query_loss(scorer, images, packed, logits, labels)}


def _build_labels(packed: PackedFacts) -> PhraseLabels:
    """Return the labels as NumPy arrays."""
    phrases = packed.phrases
    offsets = np.cumsum([len(packed.nouns), len(phrases.bindings), len(phrases.relations), len(phrases.positions)])
    table = np.zeros((offsets[-1], packed.text_count), bool)
    table[packed.entries.logit_indices, packed.entries.text_indices] = True
    nouns, bindings, relations, _ = np.split(table, offsets[:-1])
    attributes = np.zeros((len(packed.attributes), packed.text_count), bool)
    np.logical_or.at(attributes, phrases.bindings[:, 1], bindings)
    return PhraseLabels(nouns, bindings, relations, attributes)  # type: ignore[arg-type]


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


def _compute_query_loss(
    scorer: GroundingScorer, images: ImageFeatures, packed: PackedFacts, logits: PhraseLogits, labels: PhraseLabels
) -> Tensor:
    """Rank the images for synthetic queries, "X without Y" and "red X", whose cosine is estimated from word vectors."""
    device = images.embeddings.device
    negation_weight, context_weight, binding_weight = scorer.get_query_weights()[:, 1]
    words = scorer.word_encoder.encode(packed, device)
    cosines = words.nouns @ images.embeddings.T

    common = labels.nouns.sum(1).argsort(descending=True, stable=True)[:_QUERY_NOUN_COUNT]
    presence, has_noun = logits.nouns.detach()[common], labels.nouns[common]
    scores = (cosines[common] + context_weight * _saturate(presence))[:, None] + negation_weight * _saturate(-presence)
    has_first = has_noun[:, None].expand_as(scores).flatten(0, 1)
    has_both = (has_noun[:, None] & has_noun).flatten(0, 1)
    negation_loss = _compute_ranking_loss(scores.flatten(0, 1), has_first & ~has_both, has_both, ~has_first)

    is_appearance = np.array([describes_appearance(attribute) for attribute in packed.attributes], bool)
    rows = np.flatnonzero(is_appearance[packed.phrases.bindings[:, 1]])
    rows, nouns, attributes = to_device([rows, *packed.phrases.bindings[rows].T.copy()], device)
    scores = cosines[nouns] + words.attributes[attributes] @ images.embeddings.T
    scores = scores + binding_weight * _saturate(logits.bindings.detach()[rows])
    has_pair, has_noun = labels.bindings[rows], labels.nouns[nouns]
    return negation_loss + _compute_ranking_loss(scores, has_pair, has_noun & ~has_pair, ~has_noun)


def _saturate(logits: Tensor) -> Tensor:
    return F.logsigmoid(logits) + QUERY_OFFSET


def _compute_ranking_loss(scores: Tensor, is_positive: Tensor, is_hard: Tensor, is_unrelated: Tensor) -> Tensor:
    """Return a smooth 1 - AUC. It is bounded, because a caption often omits what its image shows."""
    errors = (_RANKING_SCALE * (scores[:, None, :] - scores[:, :, None])).sigmoid()
    errors = (errors * is_positive[:, :, None]).sum(1) / is_positive.sum(1, keepdim=True).clamp(min=1)
    has_positive = is_positive.any(1, keepdim=True)
    hard_loss = compute_masked_mean(errors, is_hard & has_positive)
    return hard_loss + _UNRELATED_IMAGE_WEIGHT * compute_masked_mean(errors, is_unrelated & has_positive)
