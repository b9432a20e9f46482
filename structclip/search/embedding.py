"""Decode a catalog's images and run the image tower on them, in this process."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from structclip.backbones.base import Backbone
from structclip.backbones.devices import to_device
from structclip.images import InvalidImageError, decode_image
from structclip.model.features import ImageFeatures
from structclip.search.catalog import CatalogImage
from structclip.search.rows import build_rows, build_schema
from structclip.sources import RejectedRecord

DEFAULT_BATCH_SIZE = 32
# Threads that read from an object store mostly wait.
_MIN_REMOTE_THREADS = 8


class EmbeddedBatch(NamedTuple):
    """`rows` has the schema of `build_schema`. `rejects` has the images that can't be decoded."""

    rows: pa.Table
    rejects: Sequence[RejectedRecord] = ()


Embedder = Callable[[Sequence[CatalogImage], bool], Iterable[EmbeddedBatch]]
"""Takes the images, and whether to compute their patch features. Yields each image once, in any order."""


def embed_images(
    backbone: Backbone, images: Sequence[CatalogImage], with_patches: bool, batch_size: int = DEFAULT_BATCH_SIZE
) -> Iterator[EmbeddedBatch]:
    """Embed one or more `images` on the device of `backbone`. Large JPEGs are decoded at a reduced scale."""
    device = backbone.module.logit_scale.device
    is_local = images[0].file.location is None or images[0].file.location.is_local
    load_pixels = functools.partial(_load_pixels, backbone)
    with ThreadPoolExecutor(max(torch.get_num_threads(), 1 if is_local else _MIN_REMOTE_THREADS)) as pool:
        prefetched = None
        for start in range(0, len(images), batch_size):
            batch = images[start : start + batch_size]
            results = list(prefetched or pool.map(load_pixels, batch))
            # On a CPU, decoding during the forward pass would stall the tower's threads at each of their barriers.
            if device.type != "cpu":
                prefetched = pool.map(load_pixels, images[start + batch_size : start + 2 * batch_size])
            yield _embed_batch(backbone, batch, results, with_patches, device)


def _load_pixels(backbone: Backbone, image: CatalogImage) -> np.ndarray | RejectedRecord:
    try:
        decoded = decode_image(image.file.read(), backbone.spec.max_input_side)
    except InvalidImageError as error:
        return RejectedRecord(image.file.name, str(error))
    return backbone.preprocess(decoded)


@torch.no_grad()
def _embed_batch(
    backbone: Backbone,
    images: Sequence[CatalogImage],
    results: Sequence[np.ndarray | RejectedRecord],
    with_patches: bool,
    device: torch.device,
) -> EmbeddedBatch:
    rejects = [result for result in results if isinstance(result, RejectedRecord)]
    usable = [(image, result) for image, result in zip(images, results, strict=True) if isinstance(result, np.ndarray)]
    if not usable:
        return EmbeddedBatch(build_schema(backbone.embedding_dim).empty_table(), rejects)
    pixels = to_device(np.stack([pixels for _, pixels in usable]), device)
    embeddings, patches = backbone.encode_images(pixels, with_patches)
    features = ImageFeatures(embeddings, None if patches is None else patches.half()).to("cpu")
    return EmbeddedBatch(build_rows([image for image, _ in usable], features), rejects)
