"""Training curves as chart coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MAX_POINT_COUNT = 200


@dataclass(frozen=True)
class Curve:
    """`points` are (x, y) in a 100 by 100 box, with y increasing downwards."""

    points: list[tuple[float, float]]
    first_step: int
    last_step: int
    min_value: float
    max_value: float
    final_value: float
    non_finite_count: int


def build_curve(history: Sequence[tuple[int, float]]) -> Curve | None:
    """Average (step, value) pairs into at most MAX_POINT_COUNT windows. Return None if no value is finite."""
    rows = np.array(sorted(history), dtype=float).reshape(-1, 2)
    finite_rows = rows[np.isfinite(rows[:, 1])]
    if not len(finite_rows):
        return None
    windows = np.array_split(finite_rows, min(len(finite_rows), MAX_POINT_COUNT))
    steps, values = np.array([window.mean(axis=0) for window in windows]).T
    x, y = _scale_to_percent(steps), 100 - _scale_to_percent(values)
    points = list(zip(x.round(2).tolist(), y.round(2).tolist(), strict=True))
    first_step, last_step = int(finite_rows[0, 0]), int(finite_rows[-1, 0])
    return Curve(points, first_step, last_step, values.min(), values.max(), rows[-1, 1], len(rows) - len(finite_rows))


def _scale_to_percent(values: np.ndarray) -> np.ndarray:
    value_range = np.ptp(values)
    return 100 * (values - values.min()) / value_range if value_range else np.full(len(values), 50.0)
