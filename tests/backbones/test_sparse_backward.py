import pytest
import torch
from torch.nn import functional as F

from structclip.backbones.sparse_backward import SparseBackwardLinear


@pytest.mark.parametrize("active_fraction", [0, 0.3, 0.8, 1])
@pytest.mark.parametrize("trained", [(0, 1, 2), (0,), (1, 2)])
def test_gradients_equal_those_of_the_dense_layer(active_fraction, trained):
    torch.manual_seed(0)
    arguments = [torch.randn(3, 7, 5), torch.randn(4, 5), torch.randn(4)]
    leaves = [arguments[index].requires_grad_() for index in trained]
    # The entries of a row sum to zero, which must not make it count as having no gradient.
    gradient = torch.randn(3, 7, 1) * torch.tensor([1, -1, 2, -2]) * (torch.rand(3, 7, 1) < active_fraction)
    actual, expected = (
        torch.autograd.grad(function(*arguments), leaves, gradient)
        for function in (SparseBackwardLinear.apply, F.linear)
    )
    torch.testing.assert_close(actual, expected)
