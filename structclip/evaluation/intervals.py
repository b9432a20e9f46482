"""95% bootstrap intervals. Images are resampled instead of items, because the items of one image are correlated."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from structclip.evaluation.benchmark import TaskResult
from structclip.evaluation.results import Estimate, Scores
from structclip.evaluation.similarity_matrix import iter_slices

RESAMPLE_COUNT = 2000
TAIL_PROBABILITY = 0.025
_MAX_BLOCK_CELLS = 1 << 22
_EPSILON = 1e-9


@dataclass(frozen=True)
class BootstrapSamples:
    """The resampled metrics of one TaskResult.

    `percentages` is [metrics + 1, 1 + resamples]. Its rows are `result.list_metrics()` and then the score; column 0 is
    the observed data. `group_totals` is [metrics, groups]: the weighted sum of each image's values.
    """

    result: TaskResult
    percentages: np.ndarray
    group_totals: np.ndarray

    def compute_scores(self) -> Scores:
        """Return each metric with its interval."""
        return self._build_scores(*self._compute_bounds())

    def _compute_bounds(self) -> np.ndarray:
        """Return the metrics' values, lower bounds and upper bounds, [3, metrics + 1]."""
        values, lower_width, upper_width = _compute_percentile_widths(self.percentages)
        # If every image has the same mean, the bootstrap has no variance, although unseen images may differ.
        is_constant = (lower_width + upper_width < _EPSILON) & (not self.result.is_exact)
        lower_margin, upper_margin = self._compute_margins(is_constant * values, is_constant * (100 - values))
        low, high = values - np.hypot(lower_width, lower_margin), values + np.hypot(upper_width, upper_margin)
        return np.stack([values, low.clip(0, 100), high.clip(0, 100)])

    def compute_paired_difference(self, baseline: BootstrapSamples) -> Scores:
        """Return each metric minus the baseline's, with the interval of that difference over the same resamples."""
        if baseline.result.is_exact:
            return self._build_scores(*(self._compute_bounds() - baseline.percentages[:, 0]))
        values, lower_width, upper_width = _compute_percentile_widths(self.percentages - baseline.percentages)
        # If no image got worse (or better), no resample can, although unseen images may.
        group_changes = self.group_totals - baseline.group_totals
        primary_count = len(self.result.primary_metrics)
        no_decrease, no_increase = (
            np.append(flags, flags[-primary_count:].all())
            for flags in ((group_changes > -_EPSILON).all(axis=1), (group_changes < _EPSILON).all(axis=1))
        )
        lower_margin, upper_margin = self._compute_margins(100.0 * no_decrease, 100.0 * no_increase)
        low, high = values - np.hypot(lower_width, lower_margin), values + np.hypot(upper_width, upper_margin)
        return self._build_scores(values, low.clip(-100, 100), high.clip(-100, 100))

    def _compute_margins(self, lower_range: np.ndarray, upper_range: np.ndarray) -> np.ndarray:
        """Scale each range, in points, by the exact binomial bound on the fraction of images unlike the sample."""
        group_counts = [len(np.unique(metric.group_ids)) for metric in self.result.list_metrics()]
        unseen_fraction = 1 - TAIL_PROBABILITY ** (1 / np.array([*group_counts, self.result.count_groups()]))
        margins = np.stack([lower_range, upper_range]) * unseen_fraction
        primary_count = len(self.result.primary_metrics)
        inherited = np.linalg.norm(margins[:, -1 - primary_count : -1], axis=1) / primary_count
        margins[:, -1] = np.maximum(margins[:, -1], inherited)
        return margins

    def _build_scores(self, values: np.ndarray, low: np.ndarray, high: np.ndarray) -> Scores:
        item_counts = [*(metric.item_count for metric in self.result.list_metrics()), self.result.item_count]
        *metrics, score = map(Estimate, values.tolist(), low.tolist(), high.tolist(), item_counts)
        splits = dict(zip(self.result.splits, metrics, strict=False))
        return Scores(score, splits, dict(zip(self.result.auxiliary_metrics, metrics[len(splits) :], strict=False)))


def resample_results(results: Mapping[str, TaskResult]) -> dict[str, BootstrapSamples]:
    """Bootstrap several results of one benchmark. The draws depend only on its images, so the samples are paired."""
    metrics = [metric for result in results.values() for metric in result.list_metrics()]
    group_ids = np.unique(np.concatenate([metric.group_ids for metric in metrics]))
    group_count = len(group_ids)
    totals, weights = np.empty((2, len(metrics), group_count))
    for row, metric in enumerate(metrics):
        columns = np.searchsorted(group_ids, metric.group_ids)
        weighted_values = metric.values if metric.weights is None else metric.values * metric.weights
        totals[row] = np.bincount(columns, weighted_values, group_count)
        weights[row] = np.bincount(columns, metric.weights, group_count)

    generator = np.random.default_rng(0)
    means = [totals.sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)]
    for block in iter_slices(RESAMPLE_COUNT, max(1, _MAX_BLOCK_CELLS // group_count)):
        draws = (generator.integers(group_count, size=group_count) for _ in range(block.start, block.stop))
        draw_counts = np.array([np.bincount(draw, minlength=group_count) for draw in draws], dtype=np.float64).T
        with np.errstate(invalid="ignore"):  # A resample that has no image of a small split gives NaN.
            means.append((totals @ draw_counts) / (weights @ draw_counts))
    percentages = 100 * np.hstack(means)

    samples, start = {}, 0
    for label, result in results.items():
        rows = slice(start, start := start + len(result.list_metrics()))
        primary = percentages[rows][-len(result.primary_metrics) :]
        # A NaN is replaced by the observed value, so that every resample averages the same splits.
        score = np.where(np.isnan(primary), primary[:, :1], primary).mean(axis=0)
        samples[label] = BootstrapSamples(result, np.vstack([percentages[rows], score]), totals[rows])
    return samples


def _compute_percentile_widths(percentages: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the observed values, and their distances to the lower and to the upper percentile."""
    values = percentages[:, 0]
    low, high = np.nanquantile(percentages[:, 1:], [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], axis=1)
    return values, np.maximum(values - low, 0), np.maximum(high - values, 0)
