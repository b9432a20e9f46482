"""Groups of parameters that are trained alike, and those of a backbone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import nn

from structclip.config.settings import Settings


class ParameterGroup(NamedTuple):
    parameters: Sequence[nn.Parameter]
    learning_rate: float
    is_averaged: bool = True  # with the starting weights
    in_encoder: bool = True  # False for parameters that act on features


def list_backbone_groups(clip: Any, settings: Settings) -> list[ParameterGroup]:
    """Return the parameters of the open_clip module `clip` that `settings` train."""
    train, lora = settings.train, settings.lora
    logit_parameters = [p for p in (clip.logit_scale, getattr(clip, "logit_bias", None)) if p is not None]
    image_parameters = list(clip.visual.parameters())
    excluded = {*logit_parameters, *image_parameters}
    groups = []
    if not (train.lock_image or lora.image_rank):
        groups.append(ParameterGroup(image_parameters, train.learning_rate))
    if not (train.lock_text or lora.text_rank):
        groups.append(ParameterGroup([p for p in clip.parameters() if p not in excluded], train.learning_rate))
    if not train.lock_text:
        groups.append(ParameterGroup(logit_parameters, train.learning_rate, in_encoder=False))
    if lora.enabled:
        from structclip.backbones.lora import list_adapter_groups

        groups += list_adapter_groups(clip, lora)
    return groups
