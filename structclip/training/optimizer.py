"""Which parameters are trained, with which optimizer and learning-rate schedule."""

from __future__ import annotations

import math
from collections.abc import Mapping

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from structclip.config.settings import Settings


def select_trainable_parameters(model: nn.Module, loss: nn.Module, settings: Settings) -> dict[str, nn.Parameter]:
    """Freeze what `settings` lock, and return the other parameters by name. The loss's are named `loss.*`."""
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(_is_trainable(name, settings))
    named = [*model.named_parameters(), *loss.named_parameters(prefix="loss")]
    return {name: parameter for name, parameter in named if parameter.requires_grad}


def _is_trainable(parameter_name: str, settings: Settings) -> bool:
    train, lora = settings.train, settings.lora
    if not parameter_name.startswith("clip."):
        return not (train.lock_kee and parameter_name.startswith("kee."))
    if parameter_name.startswith("clip.logit_"):
        return not train.lock_text
    is_image = parameter_name.startswith("clip.visual.")
    is_locked, rank = (train.lock_image, lora.image_rank) if is_image else (train.lock_text, lora.text_rank)
    return not is_locked and (rank == 0 or ".lora_" in parameter_name)


def build_optimizer(parameters: Mapping[str, nn.Parameter], settings: Settings) -> torch.optim.Optimizer:
    """Return AdamW. Parameters that are not pretrained have their own rate, and only matrices decay."""
    groups: dict[tuple[float, float], list[tuple[str, nn.Parameter]]] = {}
    for name, parameter in parameters.items():
        rate = _get_learning_rate(name, settings)
        decay = settings.train.weight_decay if parameter.ndim > 1 else 0.0
        groups.setdefault((rate, decay), []).append((name, parameter))
    options = [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()]
    return torch.optim.AdamW(options, betas=(0.9, 0.98), eps=1e-6, fused=True)


def _get_learning_rate(parameter_name: str, settings: Settings) -> float:
    if parameter_name == "grounding.caption_log_gains":
        return settings.grounding.weight_learning_rate
    if parameter_name.startswith("grounding."):
        return settings.grounding.learning_rate
    if ".lora_" in parameter_name:
        return settings.lora.learning_rate
    return settings.train.learning_rate if parameter_name.startswith("clip.") else settings.train.kee_learning_rate


def build_scheduler(optimizer: torch.optim.Optimizer, first_step: int, step_count: int, warmup: float) -> LambdaLR:
    """Return the schedule from `first_step` on. It has no state besides the step."""
    return LambdaLR(optimizer, lambda offset: compute_lr_multiplier(first_step + offset, step_count, warmup))


def compute_lr_multiplier(step: int, step_count: int, warmup: float) -> float:
    """Return a linear warm-up over the fraction `warmup` of the steps, and then a cosine decay to 0."""
    warmup_steps = math.ceil(warmup * step_count)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return (1 + math.cos(math.pi * (step - warmup_steps) / max(1, step_count - warmup_steps))) / 2
