"""The benchmarks that a run is scored on, and that it therefore must not train on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from structclip.data.leakage import ImageHashes, get_hash_function
from structclip.duplicates import compute_thumbnail_hash
from structclip.evaluation import Benchmark, ImageRegion
from structclip.fingerprints import compute_content_id, compute_fingerprint
from structclip.storage import map_concurrently


@dataclass(frozen=True)
class BenchmarkSuite:
    """`fingerprint` identifies the set of `excluded_images`; `pixel_fingerprint` also their exact pixels and order."""

    benchmarks: Sequence[Benchmark]
    excluded_images: ImageHashes
    fingerprint: str
    pixel_fingerprint: str

    @classmethod
    def from_benchmarks(cls, benchmarks: Sequence[Benchmark], shard_format_version: int) -> BenchmarkSuite:
        """Decode and hash every image of `benchmarks`, as shards of `shard_format_version` hash theirs."""
        images = list({ImageRegion(region.source): None for benchmark in benchmarks for region in benchmark.images})
        compute_hash = get_hash_function(shard_format_version)

        def compute_hashes(region: ImageRegion) -> tuple[bytes, str, int]:
            image = region.load()
            perceptual_hash = compute_hash(image)
            # The runs on shards of format 2 store a fingerprint of thumbnail hashes, as those of format 1 do.
            stored_hash = compute_thumbnail_hash(image) if shard_format_version == 2 else perceptual_hash
            return perceptual_hash, stored_hash.hex(), compute_content_id(image.tobytes())

        hashes = list(map_concurrently(compute_hashes, images, thread_count=8))
        return cls(
            benchmarks,
            ImageHashes([image.name for image in images], [perceptual for perceptual, _, _ in hashes]),
            compute_fingerprint(sorted({stored for _, stored, _ in hashes})),
            compute_fingerprint([content_id for _, _, content_id in hashes]),
        )
