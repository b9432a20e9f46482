"""A training run's default benchmarks, built from its held-out images."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.readers.binding import build_binding_benchmark
from structclip.evaluation.readers.captioned import build_retrieval_benchmark, build_swap_benchmark
from structclip.evaluation.readers.forgetting import build_forgetting_benchmark
from structclip.evaluation.readers.search import build_search_benchmark
from structclip.evaluation.registry import HELD_OUT_PREFIX
from structclip.images import ImageSource
from structclip.sources import CaptionedImage


def build_held_out_benchmarks(
    test_records: Sequence[CaptionedImage], other_images: Iterable[ImageSource] = ()
) -> list[Benchmark]:
    """Return the held-out tests that `test_records` support, and the forgetting check.

    Only that check, which cannot show a gain, also uses `other_images`. A model that memorizes its training images
    would gain from them even as wrong answers, by scoring them lower for every caption but their own.
    """
    held_out = [
        build_retrieval_benchmark(test_records),
        build_search_benchmark(test_records),
        build_binding_benchmark(test_records),
        build_swap_benchmark(test_records),
    ]
    benchmarks = [replace(benchmark, name=HELD_OUT_PREFIX + benchmark.name) for benchmark in held_out if benchmark]
    forgetting = build_forgetting_benchmark(chain((record.image for record in test_records), other_images))
    return [*benchmarks, forgetting] if forgetting else benchmarks
