"""ARO's VG-Relation and VG-Attribution (Yuksekgonul et al. 2023): JSON lists of crops of Visual Genome's images."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat

from structclip.errors import StructclipError
from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.options import BenchmarkOptions, Text, read_validated_json
from structclip.evaluation.tasks.caption_selection import CaptionSelectionItem, build_caption_selection_benchmark
from structclip.storage import StoragePath

MIN_ITEMS_PER_ATTRIBUTE_PAIR = 25
# The official VG-Relation mean has no threshold. This one only triggers a warning.
_SMALL_RELATION_ITEM_COUNT = 5
_LEFT_RIGHT_RELATIONS = ("to the left of", "to the right of")
_PROTOCOL = "On a crop of the image, the caption must score above the negative."


class _Row(BaseModel):
    image_path: Text
    bbox_x: FiniteFloat
    bbox_y: FiniteFloat
    bbox_w: Annotated[FiniteFloat, Field(ge=1)]
    bbox_h: Annotated[FiniteFloat, Field(ge=1)]
    true_caption: Text
    false_caption: Text

    def get_box(self) -> tuple[int, int, int, int]:
        x, y = self.bbox_x, self.bbox_y
        return round(x), round(y), round(x + self.bbox_w), round(y + self.bbox_h)


class _RelationRow(_Row):
    relation_name: Text


class _AttributionRow(_Row):
    attributes: tuple[Text, Text]


def load_unscored_relations() -> set[str]:
    """Return the relations that the published VG-Relation score excludes."""
    lines = resources.files(__package__).joinpath("aro_unscored_relations.txt").read_text("utf-8").splitlines()
    return {name.strip() for line in lines if not line.startswith("#") for name in line.split(",")} - {""}


def read_relation(options: BenchmarkOptions) -> Benchmark:
    """Read VG-Relation. Left/right and the other scored relations also get a per-item mean each."""
    [file] = options.find_annotation_files(["visual_genome_relation.json"], (".",))
    rows = read_validated_json(file, list[_RelationRow], "ARO's VG-Relation")
    items, missing_count = _build_items(options, file, rows, [row.relation_name for row in rows])
    unscored = load_unscored_relations()
    item_counts = Counter(item.split for item in items if item.split not in unscored)
    if not item_counts:
        raise StructclipError(f"{file} has only relations that ARO's published score excludes: give the whole file")
    metrics = {split: ("left_right" if split in _LEFT_RIGHT_RELATIONS else "other_relations",) for split in item_counts}
    benchmark = build_caption_selection_benchmark(
        "aro-relation",
        f"{_PROTOCOL} The score is the mean over the relations that ARO's published score keeps.",
        [replace(item, auxiliary_metrics=metrics.get(item.split, ())) for item in items],
        macro_average=True,
        missing_count=missing_count,
        excluded_splits=unscored,
    )
    small_count = sum(count < _SMALL_RELATION_ITEM_COUNT for count in item_counts.values())
    warning = (
        f"{small_count} of the {len(item_counts)} scored relations have fewer than {_SMALL_RELATION_ITEM_COUNT} items, "
        "too few for the official mean. Read the per-item means: plain mean, left/right, other relations."
    )
    return replace(benchmark, warning=warning) if small_count else benchmark


def read_attribution(options: BenchmarkOptions) -> Benchmark:
    """Read VG-Attribution. If no attribute pair has enough items for the official mean, the score is per item."""
    [file] = options.find_annotation_files(["visual_genome_attribution.json"], (".",))
    rows = read_validated_json(file, list[_AttributionRow], "ARO's VG-Attribution")
    items, missing_count = _build_items(options, file, rows, ["_".join(row.attributes) for row in rows])
    item_counts = Counter(item.split for item in items)
    excluded = {split for split, count in item_counts.items() if count < MIN_ITEMS_PER_ATTRIBUTE_PAIR}
    official_mean = f"the mean over the attribute pairs with at least {MIN_ITEMS_PER_ATTRIBUTE_PAIR} items"
    if len(excluded) < len(item_counts):
        description, warning = f"{_PROTOCOL} The score is {official_mean}.", ""
    else:
        description = f"{_PROTOCOL} The score is the per-item mean."
        warning = f"The official score is {official_mean}, and this subset has none. The score is the per-item mean."
        items = [replace(item, split="all") for item in items]
    benchmark = build_caption_selection_benchmark(
        "aro-attribution", description, items, macro_average=True, missing_count=missing_count, excluded_splits=excluded
    )
    return replace(benchmark, warning=warning)


def _build_items(
    options: BenchmarkOptions, file: StoragePath, rows: Sequence[_Row], splits: Sequence[str]
) -> tuple[list[CaptionSelectionItem], int]:
    """Return the items whose images exist, and the number of missing images."""
    images, missing_count = options.find_images((row.image_path for row in rows), file, "images")
    items = [
        CaptionSelectionItem(
            ImageRegion(images[row.image_path], row.get_box()), (row.true_caption,), row.false_caption, split
        )
        for row, split in zip(rows, splits, strict=True)
        if row.image_path in images
    ]
    return items, missing_count
