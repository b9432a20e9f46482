"""Check stored shards: that they are intact, and that they contain the content of the source data."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from structclip.errors import CorruptShardError
from structclip.fingerprints import compute_content_id, compute_fingerprint
from structclip.images import InvalidImageError
from structclip.shards.resizing import ImageResizer
from structclip.shards.schema import CAPTION, OWN_NEGATIVE, read_shard
from structclip.sources import CaptionedImage, Source
from structclip.sources.caption_text import is_file_name
from structclip.storage import StoragePath, map_concurrently

# An image's name, a digest of its split and captions, and the content id of its resized pixels.
_RowKey = tuple[str, str, int]


@dataclass(frozen=True)
class ContentDifference:
    """`stale` maps each shard to the name of one of its images that the source no longer has in that form."""

    stale: dict[StoragePath, str]
    added_names: list[str]


def find_corrupt_shards(shards: Sequence[StoragePath]) -> list[StoragePath]:
    """Read all of each shard, and return those that are missing, truncated or fail a checksum."""

    def is_corrupt(shard: StoragePath) -> bool:
        try:
            read_shard(shard)
        except CorruptShardError:
            return True
        return False

    return list(itertools.compress(shards, map_concurrently(is_corrupt, shards, thread_count=4)))


def compare_with_sources(
    shards: Sequence[StoragePath], sources: Sequence[Source], resize: ImageResizer
) -> ContentDifference:
    """Decode every source image, and compare names, splits, captions and pixels with the rows of `shards`."""
    if not shards:
        return ContentDifference({}, [])
    unmatched = Counter(_iter_source_keys(sources, resize))
    stale = {}
    for shard in shards:
        for key in _iter_shard_keys(shard):
            unmatched[key] -= 1
            if unmatched[key] < 0:
                stale[shard] = key[0]
    return ContentDifference(stale, [name for name, _, _ in +unmatched])


def _iter_source_keys(sources: Sequence[Source], resize: ImageResizer) -> Iterator[_RowKey]:
    def compute_key(record: CaptionedImage) -> _RowKey | None:
        try:
            image_id = compute_content_id(resize(record.image)[1].tobytes())
        except InvalidImageError:
            return None
        texts = [text for caption in record.captions for text in (caption.text, *caption.negatives)]
        return record.image.name, compute_fingerprint([record.split, texts]), image_id

    records = (record for source in sources for record in source.read() if isinstance(record, CaptionedImage))
    return filter(None, map_concurrently(compute_key, records, thread_count=8))


def _iter_shard_keys(shard: StoragePath) -> Iterator[_RowKey]:
    columns = ["name", "split", "id", *(f"texts.list.element.{name}" for name in ("kind", "text", "caption"))]
    for row in read_shard(shard, columns).to_pylist():
        texts = [text for text in row["texts"] if text["kind"] in (CAPTION, OWN_NEGATIVE)]
        # Shards of formats 1 and 2 can have a file name as a caption, which the readers reject.
        rejected = {t["caption"] for t in texts if t["kind"] == CAPTION and is_file_name(t["text"], row["name"])}
        if strings := [text["text"] for text in texts if text["caption"] not in rejected]:
            yield row["name"], compute_fingerprint([row["split"], strings]), row["id"]
