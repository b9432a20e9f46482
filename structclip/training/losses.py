"""The loss interface, and Structure-CLIP's loss."""

from __future__ import annotations

from abc import ABC, abstractmethod

from torch import Tensor, nn
from torch.nn import functional as F

from structclip.backbones.base import LogitParameters
from structclip.config.settings import LossSettings, Settings
from structclip.model.structure_clip import StructureClip
from structclip.plugins import load_plugin
from structclip.training.logits import (
    BatchFeatures,
    ContrastiveLogits,
    build_contrastive_logits,
    compute_margins,
    compute_masked_mean,
)


class Loss(nn.Module, ABC):
    """A loss over the global batch. Its own parameters are trained and checkpointed, but not saved with the model."""

    def __init__(self, settings: LossSettings) -> None:
        super().__init__()
        self.settings = settings

    @abstractmethod
    def forward(self, batch: BatchFeatures, model: StructureClip) -> dict[str, Tensor]:
        """Return named scalars, which are logged. The one named `total` is minimized.

        The encoders have already run. Use `model` only for `compute_similarity`, which gives the cosines here, and for
        the backbone's logit parameters.
        """


class StructureClipLoss(Loss):
    """A hinge on each caption's negatives, plus InfoNCE in both directions or SigLIP's sigmoid loss."""

    def forward(self, batch: BatchFeatures, model: StructureClip) -> dict[str, Tensor]:
        similarities = model.compute_similarity(batch.images, batch.texts)
        return self.compute_terms(batch, similarities, *get_loss_logit_parameters(model, self.settings))

    def compute_terms(
        self, batch: BatchFeatures, similarities: Tensor, logit_scale: Tensor, logit_bias: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return `total`, `hinge` and `contrastive` for `similarities` [images, texts].

        `contrastive` is the sigmoid loss if there is a `logit_bias`, and otherwise InfoNCE.
        """
        margins, valid_mask = compute_margins(batch, similarities)
        hinge = compute_masked_mean(F.relu(self.settings.margin - margins), valid_mask)
        slot_count = batch.text_ids.shape[2] if self.settings.contrast_negatives else batch.positive_count
        logits = logit_scale * similarities
        if logit_bias is None:
            contrastive = _compute_info_nce(build_contrastive_logits(batch, logits, slot_count))
        else:
            contrastive = _compute_sigmoid_loss(build_contrastive_logits(batch, logits + logit_bias, slot_count))
        return {"total": self.settings.hinge_weight * hinge + contrastive, "hinge": hinge, "contrastive": contrastive}


def get_loss_logit_parameters(model: StructureClip, settings: LossSettings) -> LogitParameters:
    """Return the logit scale of `model`, and its bias if it has one and `settings` allow the sigmoid loss."""
    scale, bias = model.backbone.get_logit_parameters()
    return LogitParameters(scale, bias if settings.sigmoid else None)


def _compute_info_nce(logits: ContrastiveLogits) -> Tensor:
    # softplus(logsumexp(negatives) - positive) is the cross-entropy of the positive against its negatives.
    positives = logits.positive_logits
    image_to_text = F.softplus(logits.negative_text_logits.logsumexp(1)[:, None, None] - positives)
    text_to_image = F.softplus(logits.negative_image_logits.logsumexp(0).view_as(positives) - positives)
    return compute_masked_mean(image_to_text + text_to_image, logits.valid_mask) / 2


def _compute_sigmoid_loss(logits: ContrastiveLogits) -> Tensor:
    """The binary cross-entropy of every image-text pair, summed and divided by the true pairs (Zhai et al. 2023)."""
    negative_loss = F.softplus(logits.negative_text_logits).sum() / logits.valid_mask.sum().clamp(min=1)
    return compute_masked_mean(F.softplus(-logits.positive_logits), logits.valid_mask) + negative_loss


def build_loss(settings: Settings) -> Loss:
    """Return the loss that `settings` select."""
    address = settings.loss.custom
    return (load_plugin(address, Loss, "loss.custom") if address else StructureClipLoss)(settings.loss)
