"""The third stage: score a `TrainResult`'s model beside a baseline, and write metrics.json and report.html."""

from __future__ import annotations

import logging
from dataclasses import dataclass

import numpy as np

from structclip import evaluation as benchmarks
from structclip.config.loading import flatten_sections, get_hyperparameters
from structclip.data.subset import DatasetSubset
from structclip.distributed.evaluation import extract_image_features, score_models
from structclip.evaluation import Evaluation, Verdict
from structclip.evaluation.held_out import build_held_out_benchmarks
from structclip.evaluation.readers.forgetting import MAX_IMAGE_COUNT
from structclip.inference.loading import load_model
from structclip.pipeline.cached_features import CachedImageExtractor
from structclip.pipeline.train import TrainResult
from structclip.reports import RunDetails, render_report
from structclip.storage import StoragePath
from structclip.tracking.logger import MlflowLogger
from structclip.training.model_card import describe_checkpoint

logger = logging.getLogger(__name__)

# Version 1 has no version key, has labels for keys, and has percentages and the checkpoint as text.
METRICS_FORMAT_VERSION = 2


@dataclass(frozen=True)
class EvaluationResult:
    evaluation: Evaluation
    verdict: Verdict


def evaluate(
    result: TrainResult,
    tracker: MlflowLogger,
    baseline: str | StoragePath | None = None,
    labels: tuple[str, str] = ("before", "after"),
) -> EvaluationResult:
    """Score the run's benchmarks and held-out tests. `baseline` is a model's address, by default the starting one's."""
    logger.info("Evaluating.")
    settings, splits, state, directory = result.settings, result.splits, result.state, result.directory
    other_images = np.concatenate([splits.validation.images, splits.train.images])[:MAX_IMAGE_COUNT]
    held_out = build_held_out_benchmarks(
        splits.test.list_records(), DatasetSubset(splits.train.shards, other_images).list_images()
    )
    evaluation = benchmarks.evaluate(
        {labels[0]: load_model(baseline or result.starting_model), labels[1]: load_model(directory.model)},
        [*result.suite.benchmarks, *held_out],
        CachedImageExtractor(result.feature_cache, result.suite.pixel_fingerprint, extract_image_features),
        settings.runtime.language_model,
        score=score_models,
    )
    verdict = benchmarks.build_verdict(evaluation, kept_starting_weights=state.best_step == 0)

    checkpoint, hyperparameters = describe_checkpoint(state), flatten_sections(get_hyperparameters(settings))
    details = RunDetails(
        directory.root.name, hyperparameters, state.metric_history, result.data_statistics, checkpoint, verdict
    )
    directory.report.write_bytes(render_report(evaluation, details).encode(errors="replace"))
    directory.metrics.write_json(
        {
            "format_version": METRICS_FORMAT_VERSION,
            "verdict": verdict.to_json(),
            "checkpoint": {"step": state.best_step, "total_steps": state.step, "validation_score": state.best_score},
            "data": result.data_statistics,
            "benchmarks": evaluation.to_json(),
        }
    )
    tracker.record.add_evaluation(evaluation)
    tracker.record.tags |= {
        "verdict": verdict.outcome,
        "mlflow.note.content": _format_note(evaluation, verdict, checkpoint),
    }
    tracker.record.files = [directory.metrics, directory.report]
    return EvaluationResult(evaluation, verdict)


def _format_note(evaluation: Evaluation, verdict: Verdict, checkpoint: str) -> str:
    """Return Markdown for the top of the run's page in MLflow."""
    lines = [verdict.format_text(), ""]
    for name, result in evaluation.results.items():
        scores = " → ".join(f"{label} **{scores.score.value:.1f}**" for label, scores in result.models.items())
        (change,) = (difference.score for difference in result.differences.values())
        lines.append(f"- {name}: {scores} ({change.low:+.1f} to {change.high:+.1f})")
    return "\n".join([*lines, "", f"Checkpoint: {checkpoint}. Blind controls and case studies are in report.html."])
