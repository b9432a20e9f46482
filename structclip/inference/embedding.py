"""Embed many images, for training, evaluation and search. A `Runner` decides in which processes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from structclip.data.feature_cache import FeatureCache
from structclip.images import ImageFile, ImageSource, InvalidImageError, load_image
from structclip.inference.model import InferenceModel
from structclip.model.features import ImageFeatures
from structclip.progress import log_progress
from structclip.shards.pixels import PIXEL_COLUMNS, decode_pixels
from structclip.shards.schema import read_shard
from structclip.storage import StoragePath, map_concurrently

DEFAULT_BATCH_SIZE = 32
_BATCHES_PER_TASK, _SHARDS_PER_TASK = 16, 8
_PREFETCHED_SHARDS = 4
# Threads that read from an object store mostly wait.
_MIN_REMOTE_THREADS = 8

EmbedFunction = Callable[[InferenceModel, Sequence[Any]], Iterable[Any]]
Runner = Callable[[EmbedFunction, InferenceModel, Sequence[Any], int], Iterable[Any]]
"""Yields the results of `function(model, items)`. It may divide the items into tasks of at most the given size."""


class EmbeddedBatch(NamedTuple):
    """`features` has a row for each of `indices`. `errors` has the reason, by index, why an image is unusable."""

    indices: list[int]
    features: ImageFeatures
    errors: dict[int, str]


def run_in_process(
    function: EmbedFunction, model: InferenceModel, items: Sequence[Any], max_task_size: int
) -> Iterable[Any]:
    return function(model, items)


def embed_images(
    model: InferenceModel,
    images: Sequence[ImageSource],
    batch_size: int = DEFAULT_BATCH_SIZE,
    min_size: int | None = None,
    run: Runner = run_in_process,
) -> Iterable[EmbeddedBatch]:
    """Yield each of `images` once, in any order, embedded in fp32. `min_size` is as in `decode_image`."""
    function = functools.partial(_embed_indexed_images, batch_size=batch_size, min_size=min_size)
    return run(function, model, list(enumerate(images)), batch_size * _BATCHES_PER_TASK)


def extract_image_features(
    model: InferenceModel, images: Sequence[ImageSource], run: Runner = run_in_process
) -> ImageFeatures:
    """Return the features of one or more `images`, in order, or raise an InvalidImageError that names one."""

    def iter_batches() -> Iterator[tuple[list[int], ImageFeatures]]:
        embedded_count = 0
        for indices, features, errors in embed_images(model, images, run=run):
            for index, reason in errors.items():
                raise InvalidImageError(f"{images[index].name}: {reason}")
            embedded_count += len(indices)
            log_progress("Embedding images", embedded_count, len(images))
            yield indices, features

    return collect_features(iter_batches(), len(images))


def collect_features(batches: Iterable[tuple[list[int], ImageFeatures]], image_count: int) -> ImageFeatures:
    """Write each batch to its rows of the result. Concatenating the batches would take twice the memory."""
    tensors: dict[str, torch.Tensor] = {}
    for indices, features in batches:
        for name, rows in vars(features).items():
            if rows is not None:
                if name not in tensors:
                    tensors[name] = rows.new_empty(image_count, *rows.shape[1:])
                tensors[name][indices] = rows
    return ImageFeatures(**tensors)


def cache_shard_features(
    model: InferenceModel,
    shards: Sequence[StoragePath],
    cache: FeatureCache,
    precision: str,
    batch_size: int,
    run: Runner = run_in_process,
) -> FeatureCache:
    """Return the part of `cache` for the image tower of `model`, after embedding the `shards` that it lacks."""
    cache = cache.for_tower(model.image_fingerprint, precision)
    is_cached = map_concurrently(lambda shard: cache.contains(shard.stem, model.network.uses_patches), shards)
    if missing := [shard for shard, cached in zip(shards, is_cached, strict=True) if not cached]:
        log_progress("Embedding shards", 0, len(missing))
        function = functools.partial(_embed_shards, cache=cache, precision=precision, batch_size=batch_size)
        for count, _ in enumerate(run(function, model, missing, _SHARDS_PER_TASK), 1):
            log_progress("Embedding shards", count, len(missing))
    return cache


def _embed_indexed_images(
    model: InferenceModel, images: Sequence[tuple[int, ImageSource]], batch_size: int, min_size: int | None
) -> Iterator[EmbeddedBatch]:
    def load_or_describe_error(image: ImageSource) -> Image.Image | str:
        try:
            return load_image(image, min_size)
        except InvalidImageError as error:
            return str(error).removeprefix(f"{image.name}: ")

    def iter_usable_images(batch: Sequence[tuple[int, ImageSource]], errors: dict[int, str]) -> Iterator[Image.Image]:
        """A generator, so that a batch's images are never all in memory at their full size."""
        for index, _ in batch:
            if isinstance(result := next(results), str):
                errors[index] = result
            else:
                yield result

    is_remote = any(isinstance(file, ImageFile) and file.location and not file.location.is_local for _, file in images)
    thread_count = max(torch.get_num_threads(), _MIN_REMOTE_THREADS if is_remote else 1)
    results = map_concurrently(load_or_describe_error, (image for _, image in images), thread_count)
    for start in range(0, len(images), batch_size):
        batch, errors = images[start : start + batch_size], dict[int, str]()
        features = model.extract_image_features(iter_usable_images(batch, errors), batch_size)
        yield EmbeddedBatch([index for index, _ in batch if index not in errors], features, errors)


def _embed_shards(
    model: InferenceModel, shards: Sequence[StoragePath], cache: FeatureCache, precision: str, batch_size: int
) -> Iterator[str]:
    """Write each shard's features to `cache` in this process, and yield the shard's name."""
    for shard, pixels in zip(shards, map_concurrently(_read_pixels, shards, _PREFETCHED_SHARDS), strict=True):
        cache.write(shard.stem, model.extract_image_features(pixels, batch_size, precision).to_arrays())
        yield shard.stem


def _read_pixels(shard: StoragePath) -> list[np.ndarray]:
    table = read_shard(shard, PIXEL_COLUMNS)
    return [decode_pixels(table, row) for row in range(len(table))]
