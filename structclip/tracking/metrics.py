"""Send a run's metric history to MLflow, each point once."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from structclip.training.state import TrainState

if TYPE_CHECKING:
    from mlflow.entities import Metric

logger = logging.getLogger(__name__)


def list_unlogged_metrics(state: TrainState, logged: Collection[tuple[str, int]]) -> list[Metric]:
    """Return the points of `state` whose (name, step) is not in `logged`.

    A point's timestamp is that of its step, so MLflow drops it if it is sent again after a lost response.
    """
    from mlflow.entities import Metric

    now = int(1000 * time.time())
    return [
        Metric(name, value, state.timestamps.get(step, now), step)
        for name, points in state.metric_history.items()
        for step, value in points
        if (name, step) not in logged
    ]


@dataclass
class MetricStreamer:
    """A picklable report handler that logs without blocking. The final synchronization adds what an outage drops."""

    uri: str = field(repr=False)
    run_id: str
    logged: set[tuple[str, int]]
    environment: dict[str, str] = field(repr=False)  # the driver's MLflow settings and credentials

    def __call__(self, state: TrainState, step_count: int) -> None:
        os.environ.update(self.environment)
        from mlflow import MlflowClient

        if metrics := list_unlogged_metrics(state, self.logged):
            self.logged.update((metric.key, metric.step) for metric in metrics)
            try:
                MlflowClient(self.uri).log_batch(self.run_id, metrics=metrics, synchronous=False)
            except Exception as error:  # training must go on, and the driver reports the cause at the end
                logger.debug("MLflow failed: %s", type(error).__name__)
