"""The workers that train together. A single worker needs no process group."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor


class DistributedContext:
    def __init__(self) -> None:
        self.world_size = dist.get_world_size() if dist.is_initialized() else 1
        self.rank = dist.get_rank() if dist.is_initialized() else 0

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Return every rank's `tensor`, concatenated along the first axis, without gradients."""
        if self.world_size == 1:
            return tensor.detach()
        gathered = tensor.new_empty(self.world_size * len(tensor), *tensor.shape[1:])
        dist.all_gather(list(gathered.chunk(self.world_size)), tensor.detach().contiguous())
        return gathered

    def average_in_place(self, tensors: Sequence[Tensor]) -> None:
        """Replace each of `tensors` by its mean over the ranks, in one collective."""
        if self.world_size > 1 and tensors:
            flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.world_size
            dist.all_reduce(flat)
            for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(mean.view_as(tensor))

    def broadcast_flags(self, *flags: bool) -> list[bool]:
        """Return rank 0's `flags`. They travel as a CPU tensor, so the host doesn't wait for a GPU."""
        if self.world_size == 1:
            return list(flags)
        tensor = torch.tensor(flags, dtype=torch.uint8)
        dist.broadcast(tensor, 0)
        return tensor.bool().tolist()
