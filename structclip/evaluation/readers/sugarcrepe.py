"""SugarCrepe (Hsieh et al. 2023) and SugarCrepe++ (Dumpala et al. 2024): one JSON file per split, on COCO's val2017."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.options import BenchmarkOptions, Text, read_validated_json
from structclip.evaluation.tasks.caption_selection import CaptionSelectionItem, build_caption_selection_benchmark
from structclip.storage import StoragePath

PLUS_SPLITS = ("replace_att", "replace_obj", "replace_rel", "swap_att", "swap_obj")
SPLITS = ("add_att", "add_obj", *PLUS_SPLITS)


class _Row(BaseModel):
    filename: Text
    caption: Text
    negative_caption: Text

    def get_captions(self) -> tuple[str, ...]:
        return (self.caption,)


class _PlusRow(_Row):
    caption2: Text

    def get_captions(self) -> tuple[str, ...]:
        return self.caption, self.caption2


def read_sugarcrepe(options: BenchmarkOptions) -> Benchmark:
    files = options.find_annotation_files([f"{split}.json" for split in SPLITS], (".", "data"))
    rows = {file: list(read_validated_json(file, dict[str, _Row], "SugarCrepe").values()) for file in files}
    return _build_benchmark(options, "sugarcrepe", "The caption must score above the negative.", rows, SPLITS)


def read_sugarcrepe_plus(options: BenchmarkOptions) -> Benchmark:
    files = options.find_annotation_files([f"{split}.json" for split in PLUS_SPLITS], (".", "plus", "data"))
    rows = {file: read_validated_json(file, list[_PlusRow], "SugarCrepe++") for file in files}
    protocol = "The caption and its paraphrase must both score above the negative."
    return _build_benchmark(options, "sugarcrepe++", protocol, rows, PLUS_SPLITS)


def _build_benchmark(
    options: BenchmarkOptions,
    name: str,
    protocol: str,
    rows_by_file: Mapping[StoragePath, Sequence[_Row]],
    published_splits: Sequence[str],
) -> Benchmark:
    image_names = (row.filename for rows in rows_by_file.values() for row in rows)
    images, missing_count = options.find_images(image_names, next(iter(rows_by_file)), "val2017")
    items = [
        CaptionSelectionItem(ImageRegion(images[row.filename]), row.get_captions(), row.negative_caption, file.stem)
        for file, rows in rows_by_file.items()
        for row in rows
        if row.filename in images
    ]
    split_count = len({item.split for item in items})
    is_complete = split_count == len(published_splits)
    scope = "its splits" if is_complete else f"only {split_count} of the {len(published_splits)} published splits"
    description = f"{protocol} The score is the mean over {scope}."
    return build_caption_selection_benchmark(name, description, items, macro_average=True, missing_count=missing_count)
