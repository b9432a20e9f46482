"""Benchmarks built from the boxes of a COCO instances file: spatial (after What'sUp's COCO-spatial) and negation."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat

from structclip.errors import StructclipError
from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.options import BenchmarkOptions, Text, read_validated_json
from structclip.evaluation.readers.prompts import add_article
from structclip.evaluation.tasks.caption_selection import CaptionSelectionItem, build_caption_selection_benchmark
from structclip.evaluation.tasks.image_ranking import ImageRankingItem, build_image_ranking_benchmark
from structclip.sources.text import read_text
from structclip.storage import StoragePath

SPATIAL_MIN_AREA_FRACTION = 0.03
NEGATION_MIN_AREA_FRACTION = 0.02
NEGATION_MIN_IMAGE_COUNT = 5
# By axis: the split, the relation of the box with the lower coordinates to the other box, and its opposite.
_AXES = (("left_right", "to the left of", "to the right of"), ("above_below", "above", "below"))
_FILE_NAMES = ("instances.json", "instances_val2017.json", "instances_val2014.json")
_DIRECTORY_NAMES = (".", "annotations")

_Id = int | str
_Size = Annotated[FiniteFloat, Field(gt=0)]


class _Image(BaseModel):
    id: _Id
    file_name: Text
    width: _Size
    height: _Size


class _Annotation(BaseModel):
    image_id: _Id
    category_id: _Id
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False


class _Category(BaseModel):
    id: _Id
    name: Text


class _Instances(BaseModel):
    images: Annotated[list[_Image], Field(min_length=1)]
    annotations: list[_Annotation]
    categories: list[_Category]


@dataclass(frozen=True)
class Box:
    """`start` is (left, top) and `stop` is (right, bottom), in pixels. `center_fraction` is horizontal."""

    start: tuple[float, float]
    stop: tuple[float, float]
    area_fraction: float
    center_fraction: float
    is_crowd: bool


def read_spatial(options: BenchmarkOptions) -> Benchmark:
    """Build two items for each pair of single, large objects that are disjoint along an axis: one for each order."""
    boxes_by_image, missing_count = read_boxes(options)
    items = []
    for region, boxes_by_category in boxes_by_image.items():
        objects = [
            (add_article(category), box)
            for category, (box, *other_boxes) in sorted(boxes_by_category.items())
            if not other_boxes and not box.is_crowd and box.area_fraction > SPATIAL_MIN_AREA_FRACTION
        ]
        for (first, first_box), (second, second_box) in permutations(objects, 2):
            for axis, (split, relation, opposite) in enumerate(_AXES):
                if first_box.stop[axis] <= second_box.start[axis]:
                    for head, tail, relations in (
                        (first, second, (relation, opposite)),
                        (second, first, (opposite, relation)),
                    ):
                        caption, negative = (f"a photo of {head} {name} {tail}" for name in relations)
                        items.append(CaptionSelectionItem(region, (caption,), negative, split))
    if not items:
        raise StructclipError(
            "spatial found no item. It needs an image in which two categories have one box each, above "
            f"{SPATIAL_MIN_AREA_FRACTION:.0%} of the image and disjoint along an axis: use a larger instances file"
        )
    description = (
        'A caption such as "a cup to the left of a vase" must score above the opposite relation. Each pair of objects '
        "is asked in both orders. The score is the per-item mean."
    )
    return build_caption_selection_benchmark(
        "spatial", description, items, macro_average=False, missing_count=missing_count
    )


def read_negation(options: BenchmarkOptions) -> Benchmark:
    """Build the query "X without Y" for each pair of categories with enough images of X alone and of both."""
    boxes_by_image, missing_count = read_boxes(options)
    annotated_images: dict[str, set[int]] = defaultdict(set)
    visible_images: dict[str, set[int]] = defaultdict(set)
    for index, boxes_by_category in enumerate(boxes_by_image.values()):
        for category, boxes in boxes_by_category.items():
            annotated_images[category].add(index)
            if any(box.area_fraction > NEGATION_MIN_AREA_FRACTION for box in boxes):
                visible_images[category].add(index)

    items = []
    for present, absent in permutations(sorted(visible_images), 2):
        negatives = visible_images[present] & visible_images[absent]
        if len(negatives) < NEGATION_MIN_IMAGE_COUNT:
            continue
        # An image with only a small box of the negated category is neither a positive nor a negative.
        positives = visible_images[present] - annotated_images[absent]
        if len(positives) >= NEGATION_MIN_IMAGE_COUNT:
            text = f"a photo of {add_article(present)} without {add_article(absent)}."
            items.append(ImageRankingItem(text, sorted(positives), sorted(negatives), "without"))
    if not items:
        raise StructclipError(
            f"negation found no query. It needs two categories with {NEGATION_MIN_IMAGE_COUNT} images that show both "
            f"and {NEGATION_MIN_IMAGE_COUNT} that show only one: use a larger instances file"
        )
    description = (
        'For a query such as "a table without a pizza", images with only the table must rank above images with both. '
        "The score is the mean AUC."
    )
    benchmark = build_image_ranking_benchmark("negation", description, list(boxes_by_image), items)
    return replace(benchmark, missing_count=missing_count)


def has_instances(options: BenchmarkOptions) -> bool:
    """Return whether `options.data` is a JSON file of boxes with categories, or a directory with an instances file."""
    path = StoragePath.from_uri(options.data)
    if path.is_dir():
        return any((path / directory / name).exists() for directory in _DIRECTORY_NAMES for name in _FILE_NAMES)
    content = read_text(path) if path.suffix == ".json" and path.exists() else ""
    return '"category_id"' in content and '"bbox"' in content


def read_boxes(options: BenchmarkOptions) -> tuple[dict[ImageRegion, dict[str, list[Box]]], int]:
    """Return each existing image's boxes by category name, and the number of missing images."""
    file = options.find_annotation_files(_FILE_NAMES, _DIRECTORY_NAMES)[0]
    instances = read_validated_json(file, _Instances, "COCO instances")
    directory_name = re.sub(r"^instances_?", "", file.stem) or "images"
    files, missing_count = options.find_images((image.file_name for image in instances.images), file, directory_name)

    images = {image.id: image for image in instances.images}
    categories = {category.id: category.name.replace("_", " ") for category in instances.categories}
    boxes_by_name: dict[str, dict[str, list[Box]]] = {name: defaultdict(list) for name in files}
    for index, annotation in enumerate(instances.annotations):
        if annotation.image_id not in images or annotation.category_id not in categories:
            raise StructclipError(
                f"{file}: annotations.{index} has image_id {annotation.image_id!r} and category_id "
                f"{annotation.category_id!r}, and the file does not list both"
            )
        image, (x, y, width, height) = images[annotation.image_id], annotation.bbox
        if image.file_name in files:
            fractions = width * height / image.width / image.height, (x + width / 2) / image.width
            box = Box((x, y), (x + width, y + height), *fractions, annotation.iscrowd)
            boxes_by_name[image.file_name][categories[annotation.category_id]].append(box)
    return {ImageRegion(files[name]): boxes for name, boxes in boxes_by_name.items()}, missing_count
