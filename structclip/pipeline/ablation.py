"""A grid of runs on the same prepared data, each compared with the recipe that the grid varies."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from structclip.config.grids import SPLIT_KEYS, Variant
from structclip.config.loading import SettingsRequest, flatten_settings, get_hyperparameters
from structclip.errors import replace_control_characters
from structclip.evaluation import Benchmark
from structclip.fingerprints import compute_fingerprint
from structclip.pipeline.benchmark_suite import BenchmarkSuite
from structclip.pipeline.evaluate import METRICS_FORMAT_VERSION, evaluate
from structclip.pipeline.prepare import get_prepare_guard
from structclip.pipeline.run import prepare_and_summarize
from structclip.pipeline.run_directory import RunDirectory
from structclip.pipeline.session import Session
from structclip.pipeline.train import train
from structclip.reports import format_ablation_table, plot_ablation
from structclip.shards.manifest import PreparedDataset
from structclip.sources import Source
from structclip.storage import StoragePath
from structclip.tracking.logger import MlflowLogger

logger = logging.getLogger(__name__)


def run_ablation(
    data: Sequence[Source] | PreparedDataset,
    request: SettingsRequest,
    variants: Sequence[Variant],
    benchmarks: Sequence[Benchmark],
    session: Session,
) -> str:
    """Run the recipe and its `variants`, and return the table. Finished runs and repeated settings are skipped."""
    root = session.options.output_directory
    if isinstance(data, PreparedDataset):
        dataset = data
    else:
        dataset = prepare_and_summarize(data, get_prepare_guard(root).resolve_settings(request), session)
    suite = BenchmarkSuite.from_benchmarks(benchmarks, dataset.manifest.format_version)

    def run_variant(request: SettingsRequest, name: str, baseline: StoragePath | None) -> dict[str, Any]:
        directory = _find_run_directory(root, request)
        if stored := directory.guard.read_metadata(request.recipe):
            directory.guard.check_inputs(
                stored.inputs, {"data": dataset.manifest.fingerprint, "benchmarks": suite.fingerprint}
            )
        if not (
            directory.metrics.exists() and directory.metrics.read_json().get("format_version") == METRICS_FORMAT_VERSION
        ):
            logger.info("\n%s", replace_control_characters(name))
            with MlflowLogger(session.tracker.uri, directory.root, name, session.tracker) as tracker:
                request = directory.guard.resolve_settings(request)
                result = train(dataset, request, suite, directory, session.run_job, tracker, root)
                labels = ("recipe", "variant") if baseline else ("zero-shot", "recipe")
                evaluate(result, tracker, baseline, labels)
            directory.checkpoints.delete()  # a grid of them fills a disk, and the run is finished
        return directory.metrics.read_json()["benchmarks"]

    reference = run_variant(request, "recipe", None)
    reference_directory = _find_run_directory(root, request)
    reference_values = flatten_settings(reference_directory.guard.resolve_settings(request).settings)
    rows = [row for label in ("zero-shot", "recipe") for row in _build_rows("baselines", label, reference, label)]
    for variant in variants:
        variant_request = variant.request.with_values({key: reference_values[key] for key in SPLIT_KEYS})
        results = run_variant(variant_request, f"{variant.study}: {variant.name}", reference_directory.model)
        rows += _build_rows(variant.study, variant.name, results, None)

    table = format_ablation_table(rows)
    (root / "ablation.json").write_json(rows)
    (root / "ablation.md").write_bytes(table.encode())
    (root / "ablation.png").write_bytes(plot_ablation(rows))
    session.tracker.record.files = [root / f"ablation.{suffix}" for suffix in ("json", "md", "png")]
    return table


def _find_run_directory(root: StoragePath, request: SettingsRequest) -> RunDirectory:
    """Return the run that `request` continues, even if a default has changed since, or else a new directory."""
    default = RunDirectory(root / f"runs/{compute_fingerprint(get_hyperparameters(request.settings))}")
    for directory in [default, *map(RunDirectory, (root / "runs").list_directories())]:
        stored = directory.guard.read_metadata(request.recipe)
        if stored and not stored.settings.list_conflicts(request):
            return directory
    return default


def _build_rows(study: str, variant: str, results: dict[str, Any], label: str | None) -> list[dict[str, Any]]:
    """Return a row for each benchmark, with the scores of the model `label`, by default the last."""
    rows = []
    for benchmark, result in results.items():
        scores = result["models"][label or list(result["models"])[-1]]
        low, high = scores["interval"]
        row = {"study": study, "variant": variant, "benchmark": benchmark, "score": scores["score"]}
        rows.append(row | {"low": low, "high": high, "difference": result["differences"].get("variant")})
    return rows
