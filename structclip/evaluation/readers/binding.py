"""Attribute binding, mined from the scene graphs of any captioned images.

For the query "a red shirt", positives have a red shirt. Negatives have a shirt of another color and something else that
is red, so a model that detects "red" and "shirt" without binding them scores at chance.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.readers.caption_labels import SPLIT_AND_GROUP_BY_ATTRIBUTE, CaptionLabels
from structclip.evaluation.readers.dataset_split import build_from_split
from structclip.evaluation.readers.options import BenchmarkOptions
from structclip.evaluation.tasks.image_ranking import ImageRankingItem, build_image_ranking_benchmark
from structclip.sources import CaptionedImage

# A query has full weight with this many positives and negatives. A smaller side reduces it in proportion.
FULL_WEIGHT_IMAGE_COUNT = 3


def read_binding(options: BenchmarkOptions) -> Benchmark:
    error = (
        'the captions give no binding query. One needs, for example, an image with "a red shirt" and another with '
        '"a blue shirt" and "a red hat": use more images, or captions that give the colors of objects'
    )
    return build_from_split(options, build_binding_benchmark, error)


def build_binding_benchmark(records: Sequence[CaptionedImage]) -> Benchmark | None:
    """Build one query for each (attribute, noun) pair with a positive and a negative, or return None if none has."""
    labels = CaptionLabels(records)
    images_by_attribute: dict[str, set[int]] = defaultdict(set)
    images_by_group_and_noun: dict[tuple[str, str], set[int]] = defaultdict(set)
    for (attribute, noun), images in labels.images_by_attribute_pair.items():
        images_by_attribute[attribute] |= images
        images_by_group_and_noun[SPLIT_AND_GROUP_BY_ATTRIBUTE[attribute][1], noun] |= images

    items = []
    for (attribute, noun), positives in sorted(labels.images_by_attribute_pair.items()):
        split, group = SPLIT_AND_GROUP_BY_ATTRIBUTE[attribute]
        if negatives := (images_by_group_and_noun[group, noun] & images_by_attribute[attribute]) - positives:
            text = f"a photo of {labels.format_phrase(noun, attribute)}."
            weight = math.prod(min(len(side) / FULL_WEIGHT_IMAGE_COUNT, 1) for side in (positives, negatives))
            metrics = ("frequent_colors",) if split == "color" and weight == 1 else ()
            items.append(ImageRankingItem(text, sorted(positives), sorted(negatives), split, weight, metrics))
    description = (
        'For a query such as "a red shirt", images with a red shirt must rank above images that have a shirt of '
        "another color and something else that is red. The score is the mean AUC; rare queries weigh less."
    )
    return build_image_ranking_benchmark("binding", description, labels.regions, items) if items else None
