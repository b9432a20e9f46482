"""The forgetting check: agreement with the starting model on fixed class prompts, over the user's own images."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.dataset_split import build_from_split
from structclip.evaluation.readers.options import BenchmarkOptions
from structclip.evaluation.readers.prompts import DEFAULT_TEMPLATE
from structclip.evaluation.tasks.agreement import AgreementTask
from structclip.images import ImageSource

MAX_IMAGE_COUNT = 512
# Any fine-tune lowers agreement. Fine-tunes of ViT-B/32 that lost over 3 points of ImageNet had up to 84.7.
MIN_AGREEMENT = 85.0
_CLASS_STRIDE = 4


def read_forgetting(options: BenchmarkOptions) -> Benchmark:
    return build_from_split(
        options,
        lambda records: build_forgetting_benchmark(record.image for record in records),
        "forgetting needs at least one image",
    )


def build_forgetting_benchmark(images: Iterable[ImageSource]) -> Benchmark | None:
    """Build the check on the first MAX_IMAGE_COUNT of `images`, or return None if there are none."""
    from open_clip import IMAGENET_CLASSNAMES

    regions = list(dict.fromkeys(map(ImageRegion, islice(images, MAX_IMAGE_COUNT))))
    prompts = list(dict.fromkeys(map(DEFAULT_TEMPLATE.format, IMAGENET_CLASSNAMES[::_CLASS_STRIDE])))
    if not regions:
        return None
    description = (
        f"Each image orders {len(prompts)} general class prompts. The score is the percentage of prompt pairs that are "
        f"in the same order as for the first model. Below {MIN_AGREEMENT:.0f}, expect lower zero-shot accuracy."
    )
    task = AgreementTask(len(regions), len(prompts))
    return Benchmark("forgetting", description, regions, prompts, task, tolerance=100 - MIN_AGREEMENT)
