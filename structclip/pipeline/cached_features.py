"""Image features for evaluation, from the feature cache where it has them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from structclip.data.feature_cache import FeatureCache
from structclip.data.subset import StoredImage
from structclip.evaluation import ImageRegion
from structclip.fingerprints import compute_fingerprint
from structclip.inference.embedding import collect_features
from structclip.inference.model import InferenceModel
from structclip.model.features import ImageFeatures
from structclip.storage import StoragePath, map_concurrently

ExtractImages = Callable[[InferenceModel, Sequence[ImageRegion]], ImageFeatures]
# Files named `evaluation-*` have the patch features of a center crop instead of the whole image, and are not reused.
_KEY_PREFIX = "benchmark-"


@dataclass(frozen=True)
class CachedImageExtractor:
    """Reuses what training cached for a locked tower, and caches the rest for the other runs of a grid.

    `content_fingerprint` identifies the content of the images that are not in the shards.
    """

    cache: FeatureCache
    content_fingerprint: str
    extract_images: ExtractImages

    def __call__(self, model: InferenceModel, regions: Sequence[ImageRegion]) -> ImageFeatures:
        return collect_features(self._iter_batches(model, regions), len(regions))

    def _iter_batches(
        self, model: InferenceModel, regions: Sequence[ImageRegion]
    ) -> Iterator[tuple[list[int], ImageFeatures]]:
        fingerprint, remaining = model.image_fingerprint, set(range(len(regions)))
        for indices, features in self._read_shard_features(model, fingerprint, regions):
            remaining.difference_update(indices)
            yield indices, features
        if indices := sorted(remaining):
            yield indices, self._get_or_extract(model, fingerprint, [regions[index] for index in indices])

    def _read_shard_features(
        self, model: InferenceModel, fingerprint: str, regions: Sequence[ImageRegion]
    ) -> Iterator[tuple[list[int], ImageFeatures]]:
        rows_by_shard: dict[StoragePath, dict[int, int]] = defaultdict(dict)
        for index, region in enumerate(regions):
            if isinstance(region.source, StoredImage) and region.box is None:
                rows_by_shard[region.source.shard][index] = region.source.row
        caches = [self.cache.for_tower(fingerprint, precision) for precision in ("fp32", "bf16", "auto")]
        with_patches = model.network.uses_patches

        def read_features(shard: StoragePath) -> tuple[list[int], ImageFeatures] | None:
            if cache := next((cache for cache in caches if cache.contains(shard.stem, with_patches)), None):
                arrays = cache.read(shard.stem, with_patches, np.array(list(rows_by_shard[shard].values())))
                return list(rows_by_shard[shard]), ImageFeatures.from_arrays(arrays)
            return None

        return filter(None, map_concurrently(read_features, rows_by_shard))

    def _get_or_extract(self, model: InferenceModel, fingerprint: str, regions: Sequence[ImageRegion]) -> ImageFeatures:
        cache, with_patches = self.cache.for_tower(fingerprint, "fp32"), model.network.uses_patches
        key = _KEY_PREFIX + compute_fingerprint([self.content_fingerprint, [_identify(region) for region in regions]])
        if cache.contains(key, with_patches):
            return ImageFeatures.from_arrays(cache.read(key, with_patches))
        features = self.extract_images(model, regions)
        cache.write(key, features.to_arrays())
        return features


def _identify(region: ImageRegion) -> list[object]:
    source = region.source
    return [source.name, region.box, [source.shard.stem, source.row] if isinstance(source, StoredImage) else None]
