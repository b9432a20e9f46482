"""Classification data with one directory of images for each class, as in ImageNet."""

from __future__ import annotations

import re

import numpy as np

from structclip.errors import StructclipError
from structclip.evaluation.benchmark import Benchmark, factorize
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.readers.options import BenchmarkOptions
from structclip.evaluation.readers.prompts import DEFAULT_TEMPLATE
from structclip.evaluation.tasks.classification import ClassificationTask
from structclip.images import list_images
from structclip.images.exclusion import is_hidden, is_system_directory
from structclip.sources.splits import SPLIT_NAMES


def read_classification(options: BenchmarkOptions) -> Benchmark:
    """Read the class directories under `options.data`. A class's prompts are `options.templates` with its name."""
    templates = options.templates or (DEFAULT_TEMPLATE,)
    if options.images:
        raise StructclipError("classification takes no --images: give the parent of the class directories as --data")
    if not all("{}" in template for template in templates):
        raise StructclipError("each --template must contain {}, which is replaced by the class name")
    root = options.resolve_data_path()
    directories = root.list_directories() if root.is_dir() else []
    directories = [path for path in directories if not is_hidden(path.name) and not is_system_directory(path.path)]
    if directories and all(directory.name.lower() in SPLIT_NAMES for directory in directories):
        raise StructclipError(f"{root} contains splits, not classes: give one, such as {directories[-1]}, as --data")
    images_by_class = {directory.name: list_images(directory) for directory in directories}
    if len(directories) < 2 or not any(images_by_class.values()):
        raise StructclipError(f"{root} must contain a directory of images for each class, and at least two classes")
    if empty_classes := [name for name, images in images_by_class.items() if not images]:
        options.raise_unless_allow_missing(
            f"{len(empty_classes):,} of {len(directories):,} class directories have no image, first {empty_classes[0]}"
        )

    names = _get_class_names(list(images_by_class))
    texts, prompt_indices = factorize(template.replace("{}", name) for name in names for template in templates)
    labels = np.repeat(np.arange(len(names)), [len(images) for images in images_by_class.values()])
    prompt = f'"{templates[0]}"' if len(templates) == 1 else f"the mean of {len(templates)} prompts"
    description = f"Zero-shot, among {len(names):,} classes, with {prompt} for a class. The score is top-1 accuracy."
    regions = [ImageRegion(image) for images in images_by_class.values() for image in images]
    task = ClassificationTask(labels, prompt_indices.reshape(len(names), -1))
    return Benchmark("classification", description, regions, texts, task, len(empty_classes))


def _get_class_names(directory_names: list[str]) -> list[str]:
    """Replace underscores with spaces, or ImageNet's WordNet ids with open_clip's class names."""
    if not all(re.fullmatch(r"n\d{8}", name) for name in directory_names):
        return [name.replace("_", " ") for name in directory_names]
    from open_clip import IMAGENET_CLASSNAMES
    from timm.data import ImageNetInfo

    names_by_id = dict(zip(ImageNetInfo("imagenet-1k").label_names(), IMAGENET_CLASSNAMES, strict=True))
    if unknown_ids := [name for name in directory_names if name not in names_by_id]:
        raise StructclipError(f"{unknown_ids[0]} is not a class of ImageNet-1k: name each directory after its class")
    return [names_by_id[name] for name in directory_names]
