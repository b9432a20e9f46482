"""The optimizer and the learning-rate schedule."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from structclip.backbones.parameter_groups import ParameterGroup


def build_optimizer(
    groups: Sequence[ParameterGroup], parameters: Mapping[str, nn.Parameter], weight_decay: float
) -> torch.optim.Optimizer:
    """Return AdamW over `groups`, in which only matrices decay. `parameters` names them, for checkpoints."""
    names = {parameter: name for name, parameter in parameters.items()}
    options = [
        {"params": named, "lr": group.learning_rate, "weight_decay": weight_decay * is_matrix}
        for group in groups
        for is_matrix in (False, True)
        if (named := [(names[p], p) for p in group.parameters if (p.ndim > 1) == is_matrix])
    ]
    return torch.optim.AdamW(options, betas=(0.9, 0.98), eps=1e-6, fused=True)


def build_scheduler(optimizer: torch.optim.Optimizer, first_step: int, step_count: int, warmup: float) -> LambdaLR:
    """Return the schedule from `first_step` on. It has no state besides the step."""
    return LambdaLR(optimizer, lambda offset: compute_lr_multiplier(first_step + offset, step_count, warmup))


def compute_lr_multiplier(step: int, step_count: int, warmup: float) -> float:
    """Return a linear warm-up over the fraction `warmup` of the steps, and then a cosine decay to 0."""
    warmup_steps = math.ceil(warmup * step_count)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return (1 + math.cos(math.pi * (step - warmup_steps) / max(1, step_count - warmup_steps))) / 2
