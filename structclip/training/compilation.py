"""Decide whether a run compiles the towers' blocks."""

from __future__ import annotations

import logging

import torch

from structclip.config.settings import Settings
from structclip.errors import StructclipError

logger = logging.getLogger(__name__)

# A run compiles a graph for each of about 20 shapes, which takes minutes.
_MIN_STEP_COUNT = 5000


def should_compile(settings: Settings, device: torch.device, step_count: int) -> bool:
    """`auto` compiles a long run on a GPU, if this machine has the C compiler and the Python headers for it."""
    requested = settings.runtime.compile
    # Each block with an adapter has a class of its own, and so would be compiled separately.
    is_worthwhile = device.type == "cuda" and step_count >= _MIN_STEP_COUNT and not settings.lora.enabled
    if not (is_worthwhile if requested == "auto" else requested):
        return False
    try:
        torch.compile(lambda x: x + 1)(torch.ones(2, device=device))
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        if requested != "auto":
            raise StructclipError(f"runtime.compile=true, but torch.compile fails on this machine: {cause}") from error
        logger.warning("Training is not compiled, because torch.compile fails on this machine: %s", cause)
        return False
    return True
