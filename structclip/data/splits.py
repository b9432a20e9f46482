"""Split the prepared images into training, validation and test sets, with no image or copy in two of them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from structclip.config.settings import TrainSettings
from structclip.data.leakage import ExcludedImage, ImageHashes, StoredHashes, open_hashes
from structclip.data.subset import IMAGE_DTYPE, DatasetSubset
from structclip.errors import StructclipError
from structclip.fingerprints import compute_content_id, compute_fingerprint
from structclip.shards.index import iter_index
from structclip.shards.manifest import PreparedDataset
from structclip.storage import StoragePath

_MAX_TEST_IMAGES = 1000
_MAX_VALIDATION_IMAGES = 400
# train.min_held_out takes at most these fractions of a small set.
_MAX_TEST_FRACTION = 0.2
_MAX_VALIDATION_FRACTION = 0.1
_CACHE_VERSION = 1


@dataclass(frozen=True)
class Splits:
    """`content_hash` is a digest of every prepared image and its address."""

    train: DatasetSubset
    validation: DatasetSubset
    test: DatasetSubset
    content_hash: str
    excluded: list[ExcludedImage] = field(default_factory=list)


class _Assignment(NamedTuple):
    """Indices of images. Training takes the rest, unless the data declares them as validation or test images."""

    validation: list[int]
    test: list[int]
    excluded: list[int]
    matches: Sequence[Sequence[str | None]]  # the ExcludedImage of each of `excluded`


def split_dataset(
    dataset: PreparedDataset,
    settings: TrainSettings,
    benchmark_images: ImageHashes,
    cache_directory: StoragePath | None = None,
) -> Splits:
    """Return the splits that the data declares. Take any other from the training images, by content id.

    Copies of `benchmark_images` and of test images are excluded from training and validation, and copies of
    validation images from training. With a `cache_directory`, only the first call searches for copies.
    """
    images, is_validation, is_test = _read_images(dataset)
    content_hash = f"{compute_content_id(images.tobytes()):x}"
    digests = [
        compute_content_id(data) for data in (is_validation.tobytes(), is_test.tobytes(), *benchmark_images.hashes)
    ]
    inputs = [dataset.manifest.fingerprint, dataset.manifest.format_version, digests, list(benchmark_images.names)]
    key = compute_fingerprint([_CACHE_VERSION, *inputs, settings.held_out, settings.min_held_out])
    cache_file = cache_directory and cache_directory / f"{content_hash}/splits-{key}.json"

    assignment = None
    if cache_file:
        with suppress(FileNotFoundError, ValueError):
            assignment = _Assignment(*cache_file.read_json())
    if assignment is None:
        with open_hashes(dataset) as hashes:
            assignment = _assign_images(images["id"], is_validation, is_test, hashes, benchmark_images, settings)
        if cache_file:
            cache_file.write_json(assignment)

    is_training = ~(is_validation | is_test)
    is_training[[*assignment.validation, *assignment.test]] = False
    held_out_count = len(images) - is_training.sum()
    is_training[assignment.excluded] = False
    if is_training.sum() < 2:
        raise StructclipError(
            f"too few images to train on: of {len(images)}, {held_out_count} are held out "
            f"and {len(assignment.excluded)} are copies of evaluation images"
        )
    if len(np.unique(images["id"][assignment.test])) < 2:
        raise StructclipError("the data's test split has one image: give it more, or declare none")
    build_subset = functools.partial(DatasetSubset, dataset.shards)
    train, validation, test = (build_subset(images[rows]) for rows in (is_training, *assignment[:2]))
    return Splits(train, validation, test, content_hash, [ExcludedImage._make(row) for row in assignment.matches])


def _assign_images(
    ids: np.ndarray,
    is_validation: np.ndarray,
    is_test: np.ndarray,
    hashes: StoredHashes,
    benchmark_images: ImageHashes,
    settings: TrainSettings,
) -> _Assignment:
    """`is_validation` and `is_test` are masks of what the data declares."""
    unassigned = ~(is_validation | is_test)

    def count_held_out(max_fraction: float, max_count: int) -> int:
        minimum = min(settings.min_held_out, int(max_fraction * unassigned.sum()))
        return min(max(2, minimum, round(settings.held_out * unassigned.sum())), max_count)

    def select_lowest_ids(candidates: np.ndarray, count: int) -> np.ndarray:
        return candidates & np.isin(ids, np.unique(ids[candidates])[:count])

    test = is_test
    if not test.any():
        test = select_lowest_ids(unassigned, count_held_out(_MAX_TEST_FRACTION, _MAX_TEST_IMAGES))
    excluded = dict(hashes.find_duplicates(~test, {"benchmark": benchmark_images, "test": hashes.select(test)}))
    is_usable = ~test
    is_usable[list(excluded)] = False

    candidates, validation_count = is_validation & is_usable, _MAX_VALIDATION_IMAGES
    if not candidates.any():
        candidates = unassigned & is_usable
        validation_count = count_held_out(_MAX_VALIDATION_FRACTION, _MAX_VALIDATION_IMAGES)
    validation = select_lowest_ids(candidates, validation_count)
    excluded |= hashes.find_duplicates(unassigned & is_usable & ~validation, {"validation": hashes.select(validation)})
    return _Assignment(
        np.flatnonzero(validation).tolist(), np.flatnonzero(test).tolist(), list(excluded), list(excluded.values())
    )


def _read_images(dataset: PreparedDataset) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every image's address, and masks of the declared validation and test images."""
    table = pa.concat_tables(iter_index(dataset.directory, dataset.shards, ["id", "captions", "split"]))
    images = np.empty(len(table), IMAGE_DTYPE)
    for column in ("shard", "captions", "id"):
        images[column] = table[column]
    images["row"] = np.arange(len(images)) - np.searchsorted(images["shard"], images["shard"])
    is_validation, is_test = (pc.equal(table["split"].fill_null(""), name).to_numpy() for name in ("val", "test"))
    return images, is_validation, is_test
