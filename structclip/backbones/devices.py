"""Choose a device, and move arrays to it."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np
import torch


@functools.cache
def can_use_gpu() -> bool:
    """Return whether torch can run a kernel on a CUDA device. A visible GPU can have too old a driver or design."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return torch.cuda.is_available() and torch.ones(1, device="cuda").sum().item() == 1
        except RuntimeError:
            return False


def get_default_device() -> torch.device:
    return torch.device("cuda" if can_use_gpu() else "cpu")


def to_device(value: Any, device: torch.device) -> Any:
    """Return `value`, a nesting of lists and named tuples, with each NumPy array as a tensor on `device`.

    Copies to a GPU are pinned, so they don't block the host.
    """
    if isinstance(value, np.ndarray):
        tensor = torch.from_numpy(value)
        return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)
    if isinstance(value, list):
        return [to_device(item, device) for item in value]
    if isinstance(value, tuple):
        return type(value)(*(to_device(item, device) for item in value))
    return value
