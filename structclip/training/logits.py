"""From a global batch's similarities to the margins and logits that losses and validation metrics are made of."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from structclip.model.features import ImageFeatures, TextFeatures

# Stands for minus infinity, which would make the gradient of a fully masked row NaN.
MASKED_LOGIT = -1e4


class BatchFeatures(NamedTuple):
    """A global batch. A caption's slots have itself, its positives and then its negatives. An id of 0 marks padding."""

    images: ImageFeatures  # [images]
    texts: TextFeatures  # [images * captions * slots]
    image_ids: Tensor  # [images]
    text_ids: Tensor  # [images, captions, slots]
    positive_count: int  # the slots with true texts, the caption's included


class ContrastiveLogits(NamedTuple):
    """Each true text's logit with its image, and the in-batch negatives that it is contrasted with."""

    positive_logits: Tensor  # [images, captions, positives]
    valid_mask: Tensor  # [images, captions, positives]
    negative_text_logits: Tensor  # [images, texts]; MASKED_LOGIT where a text is not a negative
    negative_image_logits: Tensor  # [images, images * captions * positives]


def compute_margins(batch: BatchFeatures, similarities: Tensor) -> tuple[Tensor, Tensor]:
    """Return (margins, valid_mask), both [images, captions, positives, negatives].

    A margin is sim(image, positive) - sim(image, negative). `similarities` is [images, texts].
    """
    count = batch.positive_count
    scores = similarities.view(-1, *batch.text_ids.shape).diagonal().movedim(-1, 0)
    positive_ids, negative_ids = batch.text_ids[:, :, :count, None], batch.text_ids[:, :, None, count:]
    # A negative can equal a true text of its image: another caption, or its own after truncation.
    is_true = (negative_ids[..., None] == positive_ids.flatten(1)[:, None, None, None]).any(-1)
    margins = scores[:, :, :count, None] - scores[:, :, None, count:]
    return margins, (positive_ids != 0) & (negative_ids != 0) & ~is_true


def build_contrastive_logits(batch: BatchFeatures, logits: Tensor, slot_count: int) -> ContrastiveLogits:
    """Split `logits` [images, texts] into positives and negatives, using each caption's first `slot_count` slots."""
    count = min(batch.positive_count, slot_count)
    text_ids = batch.text_ids[:, :, :slot_count]
    logits = logits.view(-1, *batch.text_ids.shape)[..., :slot_count]
    positive_logits = logits.diagonal().movedim(-1, 0)[:, :, :count]
    is_padding = (text_ids == 0) | (batch.image_ids == 0)[:, None, None, None]
    is_masked = _build_false_negative_mask(batch.image_ids, text_ids[:, :, :count], text_ids) | is_padding
    negatives = logits.masked_fill(is_masked, MASKED_LOGIT)
    valid_mask = text_ids[:, :, :count] != 0
    return ContrastiveLogits(positive_logits, valid_mask, negatives.flatten(1), negatives[..., :count].flatten(1))


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or 0 if it is nowhere."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def _build_false_negative_mask(image_ids: Tensor, positive_ids: Tensor, text_ids: Tensor) -> Tensor:
    """Return [images, *text_ids.shape]: whether the batch gives that text as true of that image, or of a copy of it."""
    positive_ids = positive_ids.flatten(1)
    sorted_ids = positive_ids.flatten().sort().values
    # Equal ids get equal indices. Unlike torch.unique, this doesn't make the host wait for a GPU.
    image_indices = torch.searchsorted(image_ids.sort().values, image_ids)
    text_indices = torch.searchsorted(sorted_ids, text_ids.contiguous()).clamp(max=len(sorted_ids) - 1)
    table = sorted_ids.new_zeros(len(image_indices) * len(sorted_ids), dtype=torch.bool)
    cells = image_indices[:, None] * len(sorted_ids) + torch.searchsorted(sorted_ids, positive_ids.contiguous())
    table = table.index_fill_(0, cells.flatten(), True).view(-1, len(sorted_ids))
    return table[image_indices][:, text_indices] & (sorted_ids[text_indices] == text_ids)
