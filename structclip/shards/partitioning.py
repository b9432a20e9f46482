"""Partition a reader's records into the inputs of one shard each."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

from structclip.sources import CaptionedImage, Reader, RejectedRecord

# Files are often sorted by class, so records are shuffled in a buffer of this size.
_SHUFFLE_BUFFER_BYTES = 2**27
_RECORD_OVERHEAD_BYTES = 2**10


@dataclass(frozen=True)
class ShardInput:
    name: str
    records: list[CaptionedImage | RejectedRecord]


def partition_records(reader: Reader, reader_index: int, size: int) -> Iterator[ShardInput]:
    """Yield inputs of `size` records. They are the same every time, so a rerun can skip the finished shards."""
    records = _shuffle_records(reader.read())
    for index in itertools.count():
        if not (selected := list(itertools.islice(records, size))):
            return
        yield ShardInput(f"{reader_index:05d}-{index:05d}", selected)


def _shuffle_records(records: Iterator[CaptionedImage | RejectedRecord]) -> Iterator[CaptionedImage | RejectedRecord]:
    generator = random.Random(0)
    buffer: list[CaptionedImage | RejectedRecord] = []
    buffer_bytes = 0
    for record in records:
        buffer.append(record)
        image_bytes = len(record.image.data or b"") if isinstance(record, CaptionedImage) else 0
        buffer_bytes += _RECORD_OVERHEAD_BYTES + image_bytes
        if buffer_bytes >= _SHUFFLE_BUFFER_BYTES:
            yield from generator.sample(buffer, len(buffer))
            buffer, buffer_bytes = [], 0
    yield from generator.sample(buffer, len(buffer))
