"""Average trained weights with the starting ones (WiSE-FT), which restores most of what fine-tuning forgets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from structclip.backbones.parameter_groups import ParameterGroup
from structclip.config.settings import TrainSettings


def compute_trained_fraction(settings: TrainSettings, step_count: int) -> float:
    """Return the trained weights' share of the average, which is lower in a run of under `average_steps` steps.

    At the full share, such a run lowers image-to-text retrieval on other data.
    """
    if settings.average == 1:
        return 1.0
    return settings.average * min(1.0, math.sqrt(step_count / settings.average_steps))


class WeightAverager:
    """Remembers the current values of `parameters` as the starting weights. `groups` say which are averaged."""

    def __init__(
        self, parameters: Mapping[str, nn.Parameter], groups: Sequence[ParameterGroup], trained_fraction: float
    ) -> None:
        self._parameters = parameters
        self._fractions = {
            p: trained_fraction if group.is_averaged else 1.0 for group in groups for p in group.parameters
        }
        self._starting_weights = copy_weights(parameters)

    @torch.no_grad()
    def load_average(self, trained_weights: Mapping[str, Tensor] | None) -> None:
        """Set the parameters to their average with `trained_weights`, or for None to the starting weights."""
        for name, parameter in self._parameters.items():
            parameter.copy_(self._starting_weights[name])
            if trained_weights and name in trained_weights:
                parameter.lerp_(trained_weights[name].to(parameter.device), self._fractions[parameter])

    @contextmanager
    def use_average(self) -> Iterator[None]:
        """Load the averaged weights into the parameters, and restore the trained ones afterwards."""
        trained_weights = copy_weights(self._parameters)
        self.load_average(trained_weights)
        try:
            yield
        finally:
            load_weights(self._parameters, trained_weights)


def copy_weights(parameters: Mapping[str, nn.Parameter]) -> dict[str, Tensor]:
    """Return copies on the CPU, which take none of a GPU's memory."""
    return {name: parameter.detach().to("cpu", copy=True) for name, parameter in parameters.items()}


@torch.no_grad()
def load_weights(parameters: Mapping[str, nn.Parameter], weights: Mapping[str, Tensor]) -> None:
    for name, value in weights.items():
        parameters[name].copy_(value)
