"""Winoground (Thrush et al. 2022): examples.jsonl beside a directory of PNG images."""

from __future__ import annotations

from pydantic import BaseModel

from structclip.errors import StructclipError
from structclip.evaluation.benchmark import Benchmark, factorize
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.options import BenchmarkOptions, Text, read_validated_json
from structclip.evaluation.tasks.matching import MatchingTask

_DESCRIPTION = (
    "Two captions and two images must be matched: each image to its caption (text), each caption to its image (image), "
    "or both (group). The score is the group score."
)


class _Row(BaseModel):
    caption_0: Text
    caption_1: Text
    image_0: Text
    image_1: Text

    def get_image_names(self) -> tuple[str, str]:
        return f"{self.image_0}.png", f"{self.image_1}.png"


def read_winoground(options: BenchmarkOptions) -> Benchmark:
    [file] = options.find_annotation_files(["examples.jsonl"], (".", "data"))
    rows = read_validated_json(file, list[_Row], "Winoground", json_lines=True)
    images, missing_count = options.find_images(
        (name for row in rows for name in row.get_image_names()), file, "images"
    )
    rows = [row for row in rows if all(name in images for name in row.get_image_names())]
    if not rows:
        raise StructclipError(f"no item of {file} has both of its images: check --images")
    regions, image_indices = factorize(ImageRegion(images[name]) for row in rows for name in row.get_image_names())
    texts, text_indices = factorize(text for row in rows for text in (row.caption_0, row.caption_1))
    task = MatchingTask(image_indices.reshape(-1, 2), text_indices.reshape(-1, 2))
    return Benchmark("winoground", _DESCRIPTION, regions, texts, task, missing_count)
