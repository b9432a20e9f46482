"""Benchmarks by their official protocols, with intervals, blind controls and a verdict. Imports no torch."""

from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.options import BenchmarkOptions, BenchmarkReader
from structclip.evaluation.registry import open_benchmark
from structclip.evaluation.results import Evaluation
from structclip.evaluation.runner import evaluate
from structclip.evaluation.tasks.caption_selection import CaptionSelectionItem, build_caption_selection_benchmark
from structclip.evaluation.verdict import Verdict, build_verdict

__all__ = [
    "Benchmark",
    "BenchmarkOptions",
    "BenchmarkReader",
    "CaptionSelectionItem",
    "Evaluation",
    "ImageRegion",
    "Verdict",
    "build_caption_selection_benchmark",
    "build_verdict",
    "evaluate",
    "open_benchmark",
]
