"""Refuse to prepare shards that the disk cannot hold."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from structclip.errors import StructclipError
from structclip.images import InvalidImageError
from structclip.shards.pixels import encode_pixels
from structclip.shards.resizing import ImageResizer
from structclip.sources import CaptionedImage, Source
from structclip.storage import StoragePath

_SAMPLE_SIZE = 32
# An image's hash, in its shard and in the index, and the texts that are made from each of its captions.
_BYTES_PER_IMAGE, _BYTES_PER_CAPTION = 3500, 500
# No sample is needed if the disk has this much space for each image.
_MAX_BYTES_PER_IMAGE = 500_000


def check_free_space(
    directory: StoragePath, sources: Sequence[Source], resize: ImageResizer, jpeg_quality: int | None
) -> None:
    """Raise a StructclipError if `directory` lacks space for the shards of `sources`, judging by their first images.

    A source that cannot count its images without being read is left out of the estimate.
    """
    counts = [sum(sum((r.count_images_by_split() or {}).values()) for r in source.readers) for source in sources]
    free_bytes = directory.get_free_bytes()
    if sum(counts) * _MAX_BYTES_PER_IMAGE <= free_bytes:
        return
    required_bytes = sum(
        count * _estimate_row_bytes(source, resize, jpeg_quality)
        for source, count in zip(sources, counts, strict=True)
        if count
    )
    required_bytes -= sum(entry.size or 0 for entry in (directory / "shards").list_entries())
    if required_bytes > free_bytes:
        raise StructclipError(
            f"the shards of {sum(counts):,} images need about {required_bytes / 1e9:.1f} GB, and {directory} has "
            f"{free_bytes / 1e9:.1f} GB free: free some space, or choose another --out"
        )


def _estimate_row_bytes(source: Source, resize: ImageResizer, jpeg_quality: int | None) -> float:
    sizes = []
    records = (record for record in source.read() if isinstance(record, CaptionedImage))
    for record in itertools.islice(records, _SAMPLE_SIZE):
        with suppress(InvalidImageError):
            image_bytes = len(encode_pixels(resize(record.image)[1], jpeg_quality))
            sizes.append(image_bytes + _BYTES_PER_IMAGE + _BYTES_PER_CAPTION * len(record.captions))
    return fmean(sizes or [0])
