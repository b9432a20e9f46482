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
    test_records: Sequence[CaptionedImage],
    gallery_images: Sequence[ImageSource] = (),
    gallery_captions: Iterable[Iterable[str]] = (),
) -> list[Benchmark]:
    """Return the held-out tests that the data supports, and the forgetting check.

    Args:
        test_records: The held-out images and their captions.
        gallery_images: The user's other images, which the held-out text queries also rank.
        gallery_captions: The captions of each gallery image. A gallery image is a right answer for an identical query.
    """
    held_out = [
        build_retrieval_benchmark(test_records, gallery_images, gallery_captions),
        build_search_benchmark(test_records),
        build_binding_benchmark(test_records),
        build_swap_benchmark(test_records),
    ]
    benchmarks = [replace(benchmark, name=HELD_OUT_PREFIX + benchmark.name) for benchmark in held_out if benchmark]
    forgetting = build_forgetting_benchmark(chain((record.image for record in test_records), gallery_images))
    return [*benchmarks, forgetting] if forgetting else benchmarks
