"""Benchmarks built from any captioned images: retrieval and swaps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from structclip.evaluation.benchmark import Benchmark, factorize
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.dataset_split import build_from_split
from structclip.evaluation.readers.options import BenchmarkOptions
from structclip.evaluation.tasks.caption_selection import CaptionSelectionItem, build_caption_selection_benchmark
from structclip.evaluation.tasks.retrieval import RetrievalTask
from structclip.graphs import Parser
from structclip.images import ImageSource
from structclip.negatives import SWAP_KINDS, Rewriter
from structclip.sources import CaptionedImage


def read_retrieval(options: BenchmarkOptions) -> Benchmark:
    return build_from_split(options, build_retrieval_benchmark, "retrieval needs at least two captioned images")


def read_swaps(options: BenchmarkOptions) -> Benchmark:
    error = "no caption allows a swap: swaps needs captions that relate or describe two objects"
    return build_from_split(options, build_swap_benchmark, error)


def build_retrieval_benchmark(
    records: Sequence[CaptionedImage],
    gallery_images: Sequence[ImageSource] = (),
    gallery_captions: Iterable[Iterable[str]] = (),
) -> Benchmark | None:
    """Build retrieval over `records`, or return None if there is no caption or only one image.

    Text queries also rank `gallery_images`. `gallery_captions` has one entry for each of them, or is empty. Those
    captions are not ranked: they only mark a gallery image as a right answer for an identical query.
    """
    captions = [(ImageRegion(record.image), caption.text) for record in records for caption in record.captions]
    regions, image_indices = factorize([*(region for region, _ in captions), *map(ImageRegion, gallery_images)])
    if not captions or len(regions) < 2:
        return None
    keys, text_indices = factorize(_normalize_caption(text) for _, text in captions)
    texts = [captions[index][1] for index in np.unique(text_indices, return_index=True)[1]]
    test_pairs = np.column_stack([image_indices[: len(captions)], text_indices])

    index_by_key = {key: index for index, key in enumerate(keys)}
    gallery_pairs = [
        (image_index, index_by_key[key])
        for image_index, image_captions in zip(image_indices[len(captions) :].tolist(), gallery_captions, strict=False)
        for key in map(_normalize_caption, image_captions)
        if key in index_by_key
    ]
    relevant_pairs = np.unique(np.vstack([test_pairs, np.array(gallery_pairs, np.int64).reshape(-1, 2)]), axis=0)

    description = (
        "An image must retrieve one of its captions, and a caption an image that has it. "
        "The score is the mean of the six recalls."
    )
    if gallery_images:
        description += f" Each test caption ranks {len(regions):,} images; each test image ranks the test captions."
    return Benchmark("retrieval", description, regions, texts, RetrievalTask(test_pairs, relevant_pairs, len(regions)))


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
