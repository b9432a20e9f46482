"""Embed the shards' images into the feature cache."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np
import torch

from structclip.backbones.devices import to_device
from structclip.data.feature_cache import FeatureCache
from structclip.inputs.images import ImageInputs
from structclip.model.features import ImageFeatures
from structclip.model.structure_clip import StructureClip
from structclip.progress import log_progress
from structclip.shards.pixels import PIXEL_COLUMNS, decode_pixels
from structclip.shards.schema import read_shard
from structclip.storage import StoragePath, map_concurrently

_PREFETCHED_SHARDS = 4


@torch.no_grad()
def cache_shard_features(
    network: StructureClip, shards: Sequence[StoragePath], cache: FeatureCache, batch_size: int
) -> None:
    """Store the features of each shard's images under the shard's name, unless `cache` has them."""
    is_cached = map_concurrently(lambda shard: cache.contains(shard.stem, network.uses_patches), shards)
    missing = [shard for shard, cached in zip(shards, is_cached, strict=True) if not cached]
    # Shards differ in size, and compiling each size would use up the shapes that training needs.
    with torch.compiler.set_stance("force_eager") if network.backbone.run_blocks.compiled else contextlib.nullcontext():
        for index, pixels in enumerate(map_concurrently(_read_pixels, missing, _PREFETCHED_SHARDS)):
            log_progress("Embedding shards", index, len(missing))
            batches = [
                network.encode_images(to_device(ImageInputs(pixels[start : start + batch_size]), network.device))
                for start in range(0, len(pixels), batch_size)
            ]
            cache.write(missing[index].stem, ImageFeatures.concatenate(batches).to_arrays())
            log_progress("Embedding shards", index + 1, len(missing))


def _read_pixels(shard: StoragePath) -> np.ndarray:
    table = read_shard(shard, PIXEL_COLUMNS)
    return np.stack([decode_pixels(table, row) for row in range(len(table))])
