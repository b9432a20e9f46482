"""Benchmarks by their official protocols, with intervals, blind controls and a verdict. Imports no torch."""

from structclip.config.settings import DEFAULT_LANGUAGE_MODEL
from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.held_out import build_held_out_benchmarks
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.language_model import check_language_model, compute_mean_log_probs
from structclip.evaluation.readers.binding import build_binding_benchmark
from structclip.evaluation.readers.options import BenchmarkOptions, BenchmarkReader
from structclip.evaluation.readers.search import build_search_benchmark
from structclip.evaluation.registry import BENCHMARKS, open_benchmark, resolve_benchmark_name
from structclip.evaluation.results import BenchmarkResult, Case, CasePair, CaseText, Estimate, Evaluation, Scores
from structclip.evaluation.runner import (
    evaluate,
    has_enough_items,
    score_benchmark,
    score_models,
)
from structclip.evaluation.tasks.caption_selection import CaptionSelectionItem, build_caption_selection_benchmark
from structclip.evaluation.verdict import Verdict, build_verdict

__all__ = [
    "BENCHMARKS",
    "DEFAULT_LANGUAGE_MODEL",
    "Benchmark",
    "BenchmarkOptions",
    "BenchmarkReader",
    "BenchmarkResult",
    "CaptionSelectionItem",
    "Case",
    "CasePair",
    "CaseText",
    "Estimate",
    "Evaluation",
    "ImageRegion",
    "Scores",
    "Verdict",
    "build_binding_benchmark",
    "build_caption_selection_benchmark",
    "build_held_out_benchmarks",
    "build_search_benchmark",
    "build_verdict",
    "check_language_model",
    "compute_mean_log_probs",
    "evaluate",
    "has_enough_items",
    "open_benchmark",
    "resolve_benchmark_name",
    "score_benchmark",
    "score_models",
]
