"""Run open_clip's Transformer blocks with less work and the same result."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from open_clip.transformer import ResidualAttentionBlock
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from structclip.backbones.sparse_backward import SparseBackwardLinear

_MAX_COMPILED_SHAPES = 64


def has_standard_blocks(transformer: Any) -> bool:
    return all(type(block) is ResidualAttentionBlock for block in transformer.resblocks)


@dataclass
class BlockRunner:
    checkpoint_activations: bool = False
    compiled: bool = False

    def __call__(self, blocks: Sequence[Any], x: Tensor, mask: Tensor | None, output_indices: Tensor | None) -> Tensor:
        """Run `x` [rows, tokens, width] through `blocks`. `mask` is true where a token may attend.

        With `output_indices` into the flattened tokens, the last block computes only those, and the result is
        [outputs, width].
        """
        run_block = _run_block
        if self.compiled:
            run_block = _compile_block()
            if mask is not None:
                x, mask = _pad_rows(x, mask)
        for block in blocks:
            arguments = (block, x, mask, output_indices if block is blocks[-1] else None)
            if self.checkpoint_activations and torch.is_grad_enabled():
                x = checkpoint(run_block, *arguments, use_reentrant=False)
            else:
                x = run_block(*arguments)
        return x


@functools.cache
def _compile_block() -> Any:
    torch.compiler.config.recompile_limit = max(torch.compiler.config.recompile_limit, _MAX_COMPILED_SHAPES)
    return torch.compile(_run_block, dynamic=False)


def _pad_rows(x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Round the number of rows up to one of eight sizes an octave, so that few shapes are compiled."""
    extra = -len(x) % (1 << max(2, len(x).bit_length() - 4))
    return F.pad(x, (0, 0, 0, 0, 0, extra)), F.pad(mask, (0, 0, 0, 0, 0, 0, 0, extra), value=True)


def _run_block(block: Any, x: Tensor, mask: Tensor | None, output_indices: Tensor | None) -> Tensor:
    attention = block.attn
    projected = linear(block.ln_1(x), attention.in_proj_weight, attention.in_proj_bias)
    query, key, value = (
        part.transpose(1, 2) for part in projected.unflatten(-1, (3, attention.num_heads, -1)).unbind(2)
    )
    attended = F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)
    if output_indices is not None:
        x, attended = (
            x.flatten(0, 1).index_select(0, output_indices),
            attended.flatten(0, 1).index_select(0, output_indices),
        )
    x = x + block.ls_1(run_layer(attention.out_proj, attended))
    hidden = block.mlp.gelu(run_layer(block.mlp.c_fc, block.ln_2(x)))
    return x + block.ls_2(run_layer(block.mlp.c_proj, hidden))


def run_layer(layer: Any, x: Tensor) -> Tensor:
    """Apply a block's linear `layer`. One that has an adapter must be called, because its `weight` lacks the update."""
    return linear(x, layer.weight, layer.bias) if isinstance(layer, nn.Linear) else layer(x)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `F.linear`. In fp32 on a CPU, the backward pass skips the tokens that have no gradient."""
    is_eager = not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
    if x.is_cpu and x.dtype == torch.float32 and x.numel() and is_eager and torch.is_grad_enabled():
        return SparseBackwardLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)
