"""Infer splits from the names that datasets give to files and directories."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Literal

Split = Literal["train", "val", "test"]

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "restval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
_PRECEDENCE: dict[Split | None, int] = {None: 0, "train": 1, "val": 2, "test": 3}
# A year is excluded: LLaVA's and Karpathy's training sets take images from COCO's val2014.
_SPLIT_DIRECTORY = re.compile(
    rf"(?:(?:images?|imgs?)[-_ ]?)?({'|'.join(SPLIT_NAMES)})(?:[-_ ]?(?:images?|imgs?|set|split|data))?"
)


def resolve_split_conflict(first: Split | None, second: Split | None) -> Split | None:
    """Return the split of an image that is listed under both: test before val, and val before train."""
    return first if _PRECEDENCE[first] >= _PRECEDENCE[second] else second


def parse_file_split(name: str) -> Split | None:
    """Return the split that the words of the file name `name` contain, if they contain exactly one."""
    splits = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def parse_directory_split(name: str) -> Split | None:
    """Return the split of a directory named like `test` or `test_images`."""
    match = _SPLIT_DIRECTORY.fullmatch(name.lower())
    return SPLIT_NAMES[match[1]] if match else None


def infer_directory_splits(directories: Iterable[str]) -> dict[str, Split]:
    """Return the split of each of `directories` that has one.

    The outermost split name below their common parent decides, so `test/train` is a class of the test split.
    """
    splits = _parse_outermost_splits(set(directories))
    return splits if _separates_training_data(splits.values()) else {}


def infer_file_splits(paths: Sequence[str]) -> list[Split | None]:
    """Return the split of each data file in `paths`, from its directories or else from its name."""
    directory_splits = _parse_outermost_splits({posixpath.dirname(path) for path in paths})
    by_directory = [directory_splits.get(posixpath.dirname(path)) for path in paths]
    by_name = [parse_file_split(posixpath.basename(path)) for path in paths]
    preferred, fallback = (by_directory, by_name) if _separates_training_data(by_directory) else (by_name, by_directory)
    splits = [first or second for first, second in zip(preferred, fallback, strict=True)]
    return splits if _separates_training_data(splits) else [None] * len(paths)


def _parse_outermost_splits(directories: set[str]) -> dict[str, Split]:
    parts = {directory: directory.split("/") for directory in directories}
    common_length = len(posixpath.commonprefix(list(parts.values())))
    return {
        directory: split
        for directory, names in parts.items()
        if (split := next(filter(None, map(parse_directory_split, names[common_length:])), None))
    }


def _separates_training_data(splits: Iterable[Split | None]) -> bool:
    """Names declare splits only if they name train and another split, so a single test.csv declares none."""
    distinct_splits = set(splits) - {None}
    return "train" in distinct_splits and len(distinct_splits) > 1
