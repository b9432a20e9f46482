"""Choose the floating-point precision for a device."""

from __future__ import annotations

import torch


def resolve_precision(requested: str, device: torch.device) -> str:
    """Return `bf16` or `fp32`. `auto` selects bf16 only with hardware support, because emulation is slower."""
    if requested != "auto":
        return requested
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if torch.cpu.get_capabilities().get("avx512_bf16") else "fp32"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    """Enclose only a tower's forward pass in it: on a CPU, operations on float16 patch features fail under bf16."""
    return torch.autocast(device.type, torch.bfloat16, enabled=resolve_precision(precision, device) == "bf16")
