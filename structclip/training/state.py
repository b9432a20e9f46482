"""The state of training besides its tensors."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class TrainState:
    """`step` also determines the learning rate and the position in the data. A `best_step` of 0 is the start."""

    step: int = 0
    best_step: int = 0
    best_score: float = -1.0
    metric_history: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    timestamps: dict[int, int] = field(default_factory=dict)  # by step, in milliseconds since the epoch

    def record_metrics(self, metrics: Mapping[str, float]) -> None:
        self.timestamps.setdefault(self.step, int(1000 * time.time()))
        for name, value in metrics.items():
            self.metric_history.setdefault(name, []).append((self.step, value))

    def select_after(self, step: int) -> TrainState:
        """Return this state with only the points after `step`."""
        history = {name: [p for p in points if p[0] > step] for name, points in self.metric_history.items()}
        timestamps = {key: timestamp for key, timestamp in self.timestamps.items() if key > step}
        return TrainState(self.step, self.best_step, self.best_score, history, timestamps)

    def update(self, later: TrainState, after_step: int) -> None:
        """Add `later`, a result of `select_after(after_step)`. A whole history, after step -1, replaces this one."""
        self.step, self.best_step, self.best_score = later.step, later.best_step, later.best_score
        if after_step < 0:
            self.metric_history, self.timestamps = {}, {}
        self.timestamps |= later.timestamps
        for name, points in later.metric_history.items():
            self.metric_history.setdefault(name, []).extend(points)

    def get_latest_metrics(self) -> dict[str, float]:
        return {name: points[-1][1] for name, points in self.metric_history.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "best_step": self.best_step,
            "best_score": self.best_score,
            "curves": {name: list(points) for name, points in self.metric_history.items()},
            "timestamps": list(self.timestamps.items()),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TrainState:
        history = {name: [(step, value) for step, value in points] for name, points in stored["curves"].items()}
        return cls(
            stored["step"], stored["best_step"], stored["best_score"], history, dict(stored.get("timestamps", []))
        )


ReportHandler = Callable[[TrainState, int], None]  # takes the state and the total number of steps
