"""Score models on benchmarks, encoding each image and text once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from structclip.config.settings import DEFAULT_LANGUAGE_MODEL
from structclip.errors import StructclipError
from structclip.evaluation.benchmark import Benchmark, Value, factorize
from structclip.evaluation.cases import select_cases
from structclip.evaluation.controls import compute_text_only_baselines, score_shuffled_images
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.intervals import resample_results
from structclip.evaluation.language_model import check_language_model, compute_mean_log_probs
from structclip.evaluation.results import BenchmarkResult, Evaluation
from structclip.evaluation.similarity_matrix import SimilarityMatrix, SimilarityModel
from structclip.evaluation.tasks.agreement import AgreementTask
from structclip.evaluation.tasks.caption_selection import CaptionSelectionTask

if TYPE_CHECKING:
    from structclip.inference.model import InferenceModel
    from structclip.model.features import ImageFeatures

MIN_ITEM_COUNT, MIN_TEST_IMAGE_COUNT = 30, 30


def score_models(
    models: Mapping[str, InferenceModel],
    benchmarks: Sequence[Benchmark],
    image_features: Mapping[str, ImageFeatures],
    language_model: str | None,
    cases: bool,
) -> Evaluation:
    """Do all of `evaluate` but embed the images. `image_features` has each model's rows for the distinct regions."""
    captions = _list_selection_captions(benchmarks)
    log_probs = compute_mean_log_probs(captions, language_model) if language_model and captions else None
    _, image_rows = _factorize_groups([benchmark.images for benchmark in benchmarks])
    texts, text_rows = _factorize_groups([benchmark.texts for benchmark in benchmarks])
    features = {}
    for label, model in models.items():
        features[label] = (image_features[label], model.extract_text_features(texts))
        if not all(side.embeddings.isfinite().all() for side in features[label]):
            raise StructclipError(f"the embeddings of {label} are not finite: its training diverged")

    results = {}
    for benchmark, benchmark_image_rows, benchmark_text_rows in zip(benchmarks, image_rows, text_rows, strict=True):
        matrices: dict[str, SimilarityMatrix] = {}
        for label, model in models.items():
            baseline = next(iter(matrices.values()), None)
            matrices[label] = SimilarityMatrix(
                model, *features[label], benchmark_image_rows, benchmark_text_rows, baseline
            )
        result = _build_result(benchmark, matrices, log_probs)
        if cases:
            compared = {label: matrices[label] for label in (result.baseline_label, result.last_label)}
            last_model = models[result.last_label]
            wins, losses = select_cases(benchmark, compared, last_model if last_model.scoring == "grounded" else None)
            result = replace(result, wins=wins, losses=losses)
        results[benchmark.name] = result
    return Evaluation(results, language_model if log_probs else None)


def evaluate(
    models: Mapping[str, InferenceModel],
    benchmarks: Sequence[Benchmark],
    extract_images: Callable[[InferenceModel, Sequence[ImageRegion]], ImageFeatures] | None = None,
    language_model: str | None = DEFAULT_LANGUAGE_MODEL,
    cases: bool = True,
    score: Callable[..., Evaluation] = score_models,
) -> Evaluation:
    """Score each model on each benchmark, with intervals and blind controls.

    Args:
        models: Models by label. The first is the baseline of the paired differences.
        benchmarks: Benchmarks with distinct names.
        extract_images: Called once for each distinct `image_fingerprint`, with the distinct regions of all benchmarks.
            The default embeds them in this process.
        language_model: The text-only control's Hugging Face name or directory, or None to omit that control.
        cases: Whether to select case studies, which compare the last model with the first.
        score: `score_models`, or a function that runs it elsewhere.
    """
    from structclip.inference.embedding import extract_image_features

    names = [benchmark.name for benchmark in benchmarks]
    if not models or not benchmarks or len(set(names)) < len(names):
        raise StructclipError(f"evaluate needs at least one model, and benchmarks with distinct names; got {names}")
    if len(models) < 2 and any(isinstance(benchmark.task, AgreementTask) for benchmark in benchmarks):
        raise StructclipError("forgetting compares models: give the starting model first, then the trained one")

    if language_model and _list_selection_captions(benchmarks):
        check_language_model(language_model)

    regions, _ = _factorize_groups([benchmark.images for benchmark in benchmarks])
    images_by_fingerprint: dict[str, ImageFeatures] = {}
    image_features = {}
    # Grounded models come first, because their image features also serve a global model with the same tower.
    for label, model in sorted(models.items(), key=lambda item: item[1].scoring != "grounded"):
        fingerprint = model.image_fingerprint if len(models) > 1 else label  # It hashes the weights, which is slow.
        if fingerprint not in images_by_fingerprint:
            images_by_fingerprint[fingerprint] = (extract_images or extract_image_features)(model, regions)
        image_features[label] = images_by_fingerprint[fingerprint]
    return score(models, benchmarks, image_features, language_model, cases)


def score_benchmark(benchmark: Benchmark, model: SimilarityModel, image_features: ImageFeatures) -> float:
    """Return the score in percent, without interval or controls. `image_features` has a row per `benchmark.images`."""
    if len(image_features) != len(benchmark.images):
        raise ValueError(f"image_features has {len(image_features)} rows for {len(benchmark.images)} benchmark images")
    text_features = model.extract_text_features(list(benchmark.texts))
    matrix = SimilarityMatrix(
        model, image_features, text_features, np.arange(len(image_features)), np.arange(len(text_features))
    )
    return 100 * fmean(metric.compute_mean() for metric in benchmark.task.score(matrix).primary_metrics)


def has_enough_items(benchmark: Benchmark) -> bool:
    """Return whether the score rests on at least MIN_ITEM_COUNT items or queries and MIN_TEST_IMAGE_COUNT images."""
    result = benchmark.task.score_chance()
    return result.item_count >= MIN_ITEM_COUNT and result.count_groups() >= MIN_TEST_IMAGE_COUNT


def _list_selection_captions(benchmarks: Sequence[Benchmark]) -> list[str]:
    """Return the texts that the language model scores."""
    selection_benchmarks = [benchmark for benchmark in benchmarks if isinstance(benchmark.task, CaptionSelectionTask)]
    return [text for benchmark in selection_benchmarks for text in benchmark.texts]


def _factorize_groups(groups: Sequence[Sequence[Value]]) -> tuple[list[Value], list[np.ndarray]]:
    """Return the distinct values of all groups, and each group's indices among them."""
    distinct_values, indices = factorize(value for group in groups for value in group)
    return distinct_values, np.split(indices, np.cumsum([len(group) for group in groups[:-1]], dtype=int))


def _build_result(
    benchmark: Benchmark, matrices: Mapping[str, SimilarityMatrix], log_probs: Mapping[str, float] | None
) -> BenchmarkResult:
    task = benchmark.task
    models = resample_results({label: task.score(matrix) for label, matrix in matrices.items()})
    chance = replace(task.score_chance(), is_exact=True)
    controls = resample_results({**compute_text_only_baselines(benchmark, log_probs), "chance": chance})
    shuffled = {}
    if len(benchmark.images) > 1:
        shuffled = resample_results({label: score_shuffled_images(task, matrix) for label, matrix in matrices.items()})
    baseline, *later_labels = models
    return BenchmarkResult(
        description=benchmark.description,
        image_count=len(benchmark.images),
        test_image_count=models[baseline].result.count_groups(),
        missing_count=benchmark.missing_count,
        models={label: samples.compute_scores() for label, samples in models.items()},
        differences={label: models[label].compute_paired_difference(models[baseline]) for label in later_labels},
        controls={name: samples.compute_scores() for name, samples in controls.items()},
        shuffled={label: samples.compute_scores() for label, samples in shuffled.items()},
        shuffled_differences={
            label: shuffled[label].compute_paired_difference(shuffled[baseline]) for label in list(shuffled)[1:]
        },
        warning=benchmark.warning,
        tolerance=benchmark.tolerance,
    )
