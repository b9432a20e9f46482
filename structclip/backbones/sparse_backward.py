"""A linear layer whose backward pass skips the tokens that have no gradient.

A negative that satisfies the hinge's margin has none, and neither has padding. In the default recipe, those are two
fifths of the tokens or more.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Above this fraction of rows with a gradient, selecting them costs more than it saves.
_MAX_ACTIVE_FRACTION = 0.85


class SparseBackwardLinear(torch.autograd.Function):
    """`apply(x, weight, bias)` has the result and gradients of `F.linear`. For CPUs: a GPU would wait for the host."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        needs_input, needs_weight, needs_bias = ctx.needs_input_grad
        inputs, gradient = x.flatten(0, -2), gradients[0].flatten(0, -2)
        row_count, rows = len(gradient), torch.linalg.vector_norm(gradient, 1, dim=1).nonzero()[:, 0]
        if is_sparse := len(rows) <= _MAX_ACTIVE_FRACTION * row_count:
            gradient = gradient.index_select(0, rows)
            inputs = inputs.index_select(0, rows) if needs_weight else inputs
        input_gradient = None
        if needs_input:
            input_gradient = gradient @ weight
            if is_sparse:
                input_gradient = x.new_zeros(row_count, x.shape[-1]).index_copy_(0, rows, input_gradient)
            input_gradient = input_gradient.view(x.shape)
        return input_gradient, gradient.T @ inputs if needs_weight else None, gradient.sum(0) if needs_bias else None
