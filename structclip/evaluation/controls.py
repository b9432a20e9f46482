"""Blind controls: the scores that can be reached without the right image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from structclip.evaluation.benchmark import Benchmark, ItemScores, Task, TaskResult
from structclip.evaluation.similarity_matrix import SimilarityMatrix
from structclip.evaluation.tasks.caption_selection import CaptionSelectionTask


def compute_text_only_baselines(benchmark: Benchmark, log_probs: Mapping[str, float] | None) -> dict[str, TaskResult]:
    """Return the `shorter_caption` control, and `language_model` if `log_probs` is given.

    The result is empty unless the task is caption selection: in the other tasks, no preference for a text beats chance.
    """
    task, baselines = benchmark.task, {}
    if isinstance(task, CaptionSelectionTask):
        if log_probs is not None:
            baselines["language_model"] = task.score_text_only(np.array([log_probs[text] for text in benchmark.texts]))
        baselines["shorter_caption"] = task.score_text_only(np.array([-len(text.split()) for text in benchmark.texts]))
    return baselines


def score_shuffled_images(task: Task, matrix: SimilarityMatrix) -> TaskResult:
    """Return the model's metrics, averaged over seeded derangements of the images. Needs at least two images."""
    generator = np.random.default_rng(0)
    results = []
    for _ in range(task.shuffle_count):
        cycle = generator.permutation(len(matrix.image_rows))
        results.append(task.score(matrix.permute_images(np.roll(cycle, 1)[np.argsort(cycle)])))
    first = results[0]
    return TaskResult(
        [_average_scores(metrics) for metrics in zip(*(result.primary_metrics for result in results), strict=True)],
        first.item_count,
        {name: _average_scores([result.splits[name] for result in results]) for name in first.splits},
        {
            name: _average_scores([result.auxiliary_metrics[name] for result in results])
            for name in first.auxiliary_metrics
        },
    )


def _average_scores(trials: Sequence[ItemScores]) -> ItemScores:
    return replace(trials[0], values=np.mean([trial.values for trial in trials], axis=0))
