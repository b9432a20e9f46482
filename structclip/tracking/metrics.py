"""Send a run's metric history to MLflow, each point once."""

from __future__ import annotations

import time
from collections.abc import Collection

from mlflow.entities import Metric

from structclip.training.state import TrainState


def list_unlogged_metrics(state: TrainState, logged: Collection[tuple[str, int]]) -> list[Metric]:
    """Return the points of `state` whose (name, step) is not in `logged`.

    A point's timestamp is that of its step, so MLflow drops it if it is sent again after a lost response.
    """
    now = int(1000 * time.time())
    return [
        Metric(name, value, state.timestamps.get(step, now), step)
        for name, points in state.metric_history.items()
        for step, value in points
        if (name, step) not in logged
    ]
