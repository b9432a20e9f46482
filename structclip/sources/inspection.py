"""Read the beginning of a dataset as prepare would, without writing anything."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from structclip.images.decoding import decode_image
from structclip.images.files import InvalidImageError
from structclip.sources.records import CaptionedImage, Record, RejectedRecord
from structclip.sources.source import SkippedFilesReader, Source


@dataclass
class Inspection:
    """What inspect_sources read. `records` have the keys image, split and captions."""

    description: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)
    rejects: list[RejectedRecord] = field(default_factory=list)
    skips: list[RejectedRecord] = field(default_factory=list)
    is_complete: bool = True

    @property
    def caption_count(self) -> int:
        return sum(len(record["captions"]) for record in self.records)

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `structclip inspect --json` prints."""
        return {
            "description": self.description,
            "files": self.files,
            "complete": self.is_complete,
            "images": len(self.records),
            "captions": self.caption_count,
            "rejected": len(self.rejects),
            "skipped": len(self.skips),
            "records": self.records,
            "rejects": [{"name": reject.name, "reason": reject.reason, "kind": reject.kind} for reject in self.rejects],
            "skips": [{"name": skip.name, "reason": skip.reason} for skip in self.skips],
        }

    def add_record(self, record: Record) -> None:
        """Add `record`, as a reject if its image does not decode."""
        if isinstance(record, RejectedRecord):
            (self.skips if record.kind == "skipped" else self.rejects).append(record)
            return
        try:
            decode_image(record.image.read(), min_size=1)
        except InvalidImageError as error:
            self.rejects.append(RejectedRecord(record.image.name, str(error), record.split))
        else:
            captions = [caption.text for caption in record.captions]
            self.records.append({"image": record.image.name, "split": record.split, "captions": captions})


def inspect_sources(sources: Sequence[Source], max_image_count: int | None = None) -> Inspection:
    """Read and decode the first `max_image_count` images of each source, or all if it is None."""
    inspection = Inspection()
    for source in sources:
        inspection.description += source.describe()
        inspection.files += map(str, source.list_files())
        inspection.is_complete &= not any(reader.is_partial for reader in source.readers)
        image_count = 0
        for record in source.read():
            if isinstance(record, CaptionedImage):
                if image_count == max_image_count:
                    inspection.is_complete = False
                    if isinstance(source.readers[-1], SkippedFilesReader):
                        inspection.skips += source.readers[-1].records
                    break
                image_count += 1
            inspection.add_record(record)
    return inspection
