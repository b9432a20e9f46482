"""Average trained weights with the starting ones (WiSE-FT), which restores most of what fine-tuning forgets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from structclip.config.settings import TrainSettings


def compute_trained_fraction(settings: TrainSettings, step_count: int) -> float:
    """Return the trained weights' share of the average, which is lower in a run of under `average_steps` steps.

    At the full share, such a run lowers image-to-text retrieval on other data.
    """
    if settings.average == 1:
        return 1.0
    return settings.average * min(1.0, math.sqrt(step_count / settings.average_steps))


class WeightAverager:
    """Remembers the current values of `parameters` as the starting weights."""

    def __init__(self, parameters: Mapping[str, nn.Parameter], trained_fraction: float) -> None:
        self._parameters = parameters
        self._trained_fraction = trained_fraction
        self._starting_weights = copy_weights(parameters)

    @torch.no_grad()
    def load_average(self, trained_weights: Mapping[str, Tensor] | None) -> None:
        """Set the parameters to their average with `trained_weights`, or for None to the starting weights."""
        for name, parameter in self._parameters.items():
            parameter.copy_(self._starting_weights[name])
            if trained_weights and name in trained_weights:
                # Grounding changes no embedding, so there is nothing to retain. An adapter's update is B @ A, where B
                # starts at zero: averaging B alone averages the merged matrix.
                fraction = 1.0 if name.startswith("grounding.") or ".lora_A." in name else self._trained_fraction
                parameter.lerp_(trained_weights[name].to(parameter.device), fraction)

    @contextmanager
    def use_average(self) -> Iterator[None]:
        """Hold the averaged weights in the parameters, and restore the trained ones afterwards."""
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
