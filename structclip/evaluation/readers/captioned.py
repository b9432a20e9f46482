"""Benchmarks built from any captioned images: retrieval, swaps, and a table of captions with their negatives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from structclip.evaluation.benchmark import Benchmark, factorize
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.dataset_split import build_from_split
from structclip.evaluation.readers.options import BenchmarkOptions
from structclip.evaluation.tasks.caption_selection import CaptionSelectionItem, build_caption_selection_benchmark
from structclip.evaluation.tasks.retrieval import RetrievalTask
from structclip.graphs import Parser
from structclip.negatives import SWAP_KINDS, Rewriter
from structclip.sources import CaptionedImage


def read_retrieval(options: BenchmarkOptions) -> Benchmark:
    return build_from_split(options, build_retrieval_benchmark, "retrieval needs at least two captioned images")


def read_table(options: BenchmarkOptions) -> Benchmark:
    error = "no caption has a negative: table needs the columns image, caption and negative"
    return build_from_split(options, build_table_benchmark, error)


def read_swaps(options: BenchmarkOptions) -> Benchmark:
    error = "no caption allows a swap: swaps needs captions that relate or describe two objects"
    return build_from_split(options, build_swap_benchmark, error)


def build_retrieval_benchmark(records: Sequence[CaptionedImage]) -> Benchmark | None:
    """Build retrieval over `records`, or return None unless two images have a caption."""
    captions = [(ImageRegion(record.image), caption.text) for record in records for caption in record.captions]
    regions, image_indices = factorize(region for region, _ in captions)
    if len(regions) < 2:
        return None
    _, text_indices = factorize(_normalize_caption(text) for _, text in captions)
    texts = [captions[index][1] for index in np.unique(text_indices, return_index=True)[1]]
    description = (
        "An image must retrieve one of its captions, and a caption an image that has it. "
        "The score is the mean of the six recalls."
    )
    task = RetrievalTask(np.column_stack([image_indices, text_indices]))
    return Benchmark("retrieval", description, regions, texts, task)


def build_table_benchmark(records: Sequence[CaptionedImage]) -> Benchmark | None:
    """Build an item for each negative that the data itself gives, or return None if it gives none."""
    captions = [(ImageRegion(record.image), caption) for record in records for caption in record.captions]
    items = [
        CaptionSelectionItem(region, (caption.text,), negative, "all")
        for region, caption in captions
        for negative in caption.negatives
    ]
    if not items:
        return None
    description = "A caption must score above its negative. The score is the per-item mean."
    benchmark = build_caption_selection_benchmark("table", description, items, macro_average=False)
    unscored_count = sum(not caption.negatives for _, caption in captions)
    warning = f"{unscored_count:,} of {len(captions):,} captions have no negative, and are not scored."
    return replace(benchmark, warning=warning) if unscored_count else benchmark


def build_swap_benchmark(records: Sequence[CaptionedImage]) -> Benchmark | None:
    """Build the swap test, with at most one swap of each kind for a caption, or return None if no caption has one."""
    parser = Parser()
    parsed = iter(parser.parse([caption.text for record in records for caption in record.captions]))
    graphs = [[next(parsed) for _ in record.captions] for record in records]
    items = [
        CaptionSelectionItem(ImageRegion(record.image), (caption.text,), swap.text, swap.kind)
        for record, record_swaps in zip(records, Rewriter(parser, 0).negatives(graphs, SWAP_KINDS, 1), strict=True)
        for caption, swaps in zip(record.captions, record_swaps, strict=True)
        for swap in swaps
    ]
    description = (
        "A caption must score above itself with two objects or attributes swapped. The score is the per-item mean."
    )
    return build_caption_selection_benchmark("swaps", description, items, macro_average=False) if items else None


def _normalize_caption(text: str) -> str:
    """Return the key under which captions are identical: CLIP's tokenizer ignores case and extra whitespace."""
    return " ".join(text.lower().split())
