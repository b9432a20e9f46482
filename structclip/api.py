"""The commands as functions. They return their results, log to the `structclip` logger, and raise StructclipError."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from structclip.config.settings import DEFAULT_LANGUAGE_MODEL, Scoring
from structclip.credentials import redact_uri
from structclip.errors import StructclipError
from structclip.pipeline import arguments
from structclip.pipeline.arguments import Address, Addresses, SettingChanges

if TYPE_CHECKING:
    from structclip.evaluation import Evaluation, Verdict
    from structclip.shards.manifest import PreparedDataset

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunResult:
    """The result of `train`. A path is a `Path`, or on S3 a URI."""

    model_directory: Path | str
    """The model, which `structclip.load` opens."""
    report_file: Path | str
    """The HTML report."""
    verdict: Verdict
    """Its `outcome` is that of `metrics.json`, and `format_text()` explains it."""
    metrics: dict[str, Any] = field(repr=False)
    """The content of `metrics.json`."""
    mlflow_instructions: str = field(repr=False)
    """How to open the run in MLflow, or why it could not be logged."""
    evaluation: Evaluation = field(repr=False)


@dataclass(frozen=True)
class BenchmarkScores:
    """The result of `evaluate`. Scores are in percent."""

    score: float
    """The last model's score."""
    splits: dict[str, float]
    """The last model's score on each split."""
    metrics: dict[str, Any] = field(repr=False)
    """What `structclip eval --json` prints: every model's scores, with intervals, differences and controls."""
    evaluation: Evaluation = field(repr=False)


def prepare(
    data: Addresses,
    out: Address,
    recipe: Address = "default",
    settings: SettingChanges = (),
    *,
    images: Addresses | None = None,
    exclude: Sequence[str] = (),
    encoding: str | None = None,
    **columns: Any,
) -> PreparedDataset:
    """Do what `structclip prepare` does. The result's `manifest` has the counts `images`, `captions` and `rejected`.

    Args:
        data: A caption file or directory, or a list of them.
        out: A directory or S3 URI. The same call resumes, and rebuilds a corrupt shard.
        recipe: The name of a recipe, or a YAML file.
        settings: Changes to the recipe, such as `{"prepare.jpeg_quality": 95}`.
        images: The image directory, if it is not where the format stores images: one for all `data`, or one for each.
        exclude: Patterns of files and directories to leave out, as in `.gitignore`.
        encoding: The encoding of text that is not UTF-8, such as `cp1251`.
        columns: `image_column`, `caption_column`, `negatives_column` or `split_column`, for unusual column names.
    """
    from structclip.pipeline.session import RunOptions, open_session

    request = arguments.open_settings(recipe, settings)
    sources = arguments.open_sources(data, images, exclude, encoding, **columns)
    with open_session(RunOptions(arguments.open_output_directory(out))) as session:
        from structclip.pipeline.run import prepare_and_verify

        return prepare_and_verify(sources, request, session)


def train(
    data: Addresses | PreparedDataset,
    out: Address,
    recipe: Address = "default",
    settings: SettingChanges = (),
    *,
    images: Addresses | None = None,
    exclude: Sequence[str] = (),
    encoding: str | None = None,
    benchmarks: Mapping[str, Address] | Sequence[str] = (),
    workers: int | None = None,
    tracking_uri: str | None = None,
    **columns: Any,
) -> RunResult:
    """Prepare, train and evaluate, as `structclip run` does.

    It uses the caller's Ray connection if there is one, or else the cluster at `RAY_ADDRESS`, or else a private one.

    Args:
        data: A caption file or directory, a list of them, or the result or directory of `prepare`.
        out: A directory or S3 URI. The same call resumes an interrupted run, and scores a finished one again.
        recipe: The name of a recipe, or a YAML file.
        settings: Changes to the recipe, such as `{"train.epochs": 3}`. A plug-in can be given as its class.
        images: The image directory, if it is not where the format stores images: one for all `data`, or one for each.
        exclude: Patterns of files and directories to leave out, as in `.gitignore`.
        encoding: The encoding of text that is not UTF-8, such as `cp1251`.
        benchmarks: Further benchmarks to score, such as `{"sugarcrepe": "data/sugarcrepe"}`. Training excludes their
            images.
        workers: The number of training workers. By default there is one for each GPU, or else one.
        tracking_uri: An MLflow server or database. By default it is `mlflow.db` in `out`.
        columns: `image_column`, `caption_column`, `negatives_column` or `split_column`, for unusual column names.
    """
    from structclip.pipeline.session import RunOptions, open_session

    request, directory = arguments.open_settings(recipe, settings), arguments.open_output_directory(out)
    opened_data = arguments.open_training_data(
        data, directory, images=images, exclude=exclude, encoding=encoding, **columns
    )
    opened_benchmarks = arguments.open_benchmarks(benchmarks)
    with open_session(RunOptions(directory, workers, tracking_uri)) as session:
        from structclip.pipeline.run import run_pipeline
        from structclip.pipeline.run_directory import RunDirectory

        result, run = run_pipeline(opened_data, request, opened_benchmarks, session), RunDirectory(directory)
    model, report = (Path(path.path) if path.is_local else str(path) for path in (run.model, run.report))
    instructions = session.tracker.format_ui_instructions()
    return RunResult(model, report, result.verdict, run.metrics.read_json(), instructions, result.evaluation)


def evaluate(
    model: Addresses,
    benchmark: str,
    data: Address,
    *,
    images: Address | None = None,
    scoring: Scoring | None = None,
    report: Address | None = None,
    allow_missing: bool = False,
    language_model: str | None = DEFAULT_LANGUAGE_MODEL,
    split: str | None = None,
    image_column: str | None = None,
    caption_column: str | Sequence[str] | None = None,
    templates: Sequence[str] = (),
) -> BenchmarkScores:
    """Score models on a benchmark, with intervals and blind controls, as `structclip eval` does.

    Args:
        model: An address that `load` takes, or a list of them. Later models are compared with the first.
        benchmark: The name of a benchmark, or `module:Class`.
        data: The benchmark's directory or annotation file.
        images: The image directory, if it is not where the format stores images.
        scoring: `global` or `grounded` for every model. By default each model has its own.
        report: A file to write an HTML report to.
        allow_missing: Whether to score the subset whose images exist.
        language_model: The text-only control: a Hugging Face name or directory, or None.
        split: For captioned data: `train`, `val`, `test` or `all`.
        image_column: For captioned data, if the column has an unusual name.
        caption_column: For captioned data, if one or more columns have unusual names.
        templates: For classification: prompts such as `"a photo of a {}."`, which are averaged.
    """
    from structclip import evaluation
    from structclip.distributed.paths import resolve_persistent_path
    from structclip.distributed.session import ray_session
    from structclip.reports import render_report

    addresses = {redact_uri(address): address for address in arguments.list_addresses(model)}
    if len(addresses) < len(arguments.list_addresses(model)):
        raise StructclipError("a --model is given twice: name each one once")
    report_file = resolve_persistent_path(report) if report else None
    if report_file and report_file.is_dir():
        example = report_file / "report.html"
        raise StructclipError(f"--report {report_file} is a directory: give a file, such as {example}")
    columns = arguments.parse_columns(image_column, caption_column)
    image_directory = os.fspath(images) if images else None
    opened = evaluation.open_benchmark(
        benchmark, os.fspath(data), image_directory, allow_missing, split=split, columns=columns, templates=templates
    )

    from structclip.distributed.evaluation import extract_image_features, score_models
    from structclip.inference.loading import load_model

    models = {label: load_model(address, scoring=scoring) for label, address in addresses.items()}
    logger.info("Scoring %s images and %s texts.", f"{len(opened.images):,}", f"{len(opened.texts):,}")
    with ray_session():
        result = evaluation.evaluate(
            models, [opened], extract_image_features, language_model, bool(report), score_models
        )
    if report_file:
        report_file.write_bytes(render_report(result).encode(errors="replace"))
        logger.info("Report: %s", report_file)
    stored, last_label = result.to_json()[opened.name], list(models)[-1]
    metrics = {"benchmark": opened.name, "model": last_label, **stored["models"][last_label], **stored}
    return BenchmarkScores(metrics["score"], metrics["splits"], metrics, result)
