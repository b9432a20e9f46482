"""Read a directory of images, each with a caption file of the same name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from structclip.errors import StructclipError
from structclip.images.listing import FileEntry, build_image_file, get_relative_name
from structclip.sources.caption_text import CAPTION_TOO_LONG
from structclip.sources.columns import ColumnMapping
from structclip.sources.records import Columns, Record, RejectedRecord
from structclip.sources.rows import CaptionCollector, Row
from structclip.sources.samples import (
    MAX_FIELD_BYTES,
    Sample,
    SampleParser,
    describe_conflict,
    find_image_stems,
    group_samples,
    list_text_suffixes,
)
from structclip.sources.source import Reader, ReaderOptions
from structclip.sources.splits import Split, infer_directory_splits
from structclip.storage import StoragePath

_IMAGES_PER_READER = 2000
_PROBE_SAMPLE_COUNT = 20


class SidecarImage(NamedTuple):
    """An image with its sidecar files by field, or with the reason for rejecting it."""

    image: FileEntry
    sidecars: dict[str, FileEntry]
    split: Split | None
    reject_reason: str | None


@dataclass(frozen=True, kw_only=True)
class SidecarReader(Reader):
    """Up to 2,000 images of the directory `location`."""

    images: tuple[SidecarImage, ...] = field(repr=False)
    requested: Columns
    """The column options that apply to the sidecar files."""

    def read(self) -> Iterator[Record]:
        parser = SampleParser(self.requested, self.location, self.options.encoding)
        for entry, sidecars, split, reason in self.images:
            image = build_image_file(entry, self.options.images or self.location)
            if reason:
                yield RejectedRecord(image.name, reason, split)
                continue
            row, _ = parser.parse_sample(image.name, _read_sidecars(sidecars, self.location))
            collector = CaptionCollector()
            if isinstance(row, Row):
                collector.add_row(image.name, row)
            else:
                collector.rejects.append(row)
            for reject in collector.rejects:
                yield replace(reject, split=reject.split or split)
            if record := collector.pop_record(image.name, image, split):
                yield record

    def iter_fingerprint_inputs(self) -> Iterator[str]:
        for entry, sidecars, split, _ in self.images:
            name = get_relative_name(entry.path, self.options.images or self.location)
            yield " ".join([name, str(split), *(file.size_and_mtime for file in (entry, *sidecars.values()))])

    def iter_used_paths(self) -> Iterator[str]:
        for entry, sidecars, _, _ in self.images:
            yield entry.path
            yield from (sidecar.path for sidecar in sidecars.values())

    def count_images_by_split(self) -> Counter[Split | None] | None:
        if self.mapping and self.mapping.split:
            return None
        return Counter(image.split for image in self.images if not image.reject_reason)


def open_sidecars(
    directory: StoragePath, entries: Sequence[FileEntry], image_entries: Sequence[FileEntry], options: ReaderOptions
) -> list[SidecarReader]:
    """Return the readers of the images in `image_entries` that have caption files in `entries`, or an empty list.

    `entries` are the files below `directory`, and `image_entries` those below --images, or else the same files.
    A directory in which no image has a caption file is not part of the dataset.
    Raises StructclipError if the caption files are ambiguous.
    """
    texts = _index_by_name(entries, directory)
    images = _index_by_name(image_entries, options.images) if options.images else texts
    text_suffixes = list_text_suffixes(options.columns)
    text_names = [name for name in texts if name.lower().endswith(text_suffixes)]
    samples, _ = group_samples(find_image_stems(list(images), options.columns), text_names)
    requested, fields, mapping = _select_fields(samples, texts, directory, options)
    if mapping is None:
        return []

    caption_fields = {name for name in fields if name in mapping.captions} or {"json"}
    captioned_directories = {
        sample.image_name.rpartition("/")[0]
        for sample in samples
        if sample.conflicting_image or not caption_fields.isdisjoint(sample.field_names)
    }
    directory_splits = infer_directory_splits(captioned_directories)
    missing_reason = (
        f"the image has no {' or '.join(f'.{name}' for name in sorted(caption_fields))} file of the same name"
    )
    sidecar_images = []
    for sample in samples:
        if (image_directory := sample.image_name.rpartition("/")[0]) not in captioned_directories:
            continue
        sidecars = {key: texts[name] for key, name in sample.field_names.items() if key in fields}
        reason = None
        if caption_fields.isdisjoint(sidecars):
            reason = describe_conflict(sample) if sample.conflicting_image else missing_reason
        elif any(sidecar.size > MAX_FIELD_BYTES for key, sidecar in sidecars.items() if key in caption_fields):
            reason = CAPTION_TOO_LONG
        sidecar_images.append(
            SidecarImage(images[sample.image_name], sidecars, directory_splits.get(image_directory), reason)
        )
    starts = range(0, len(sidecar_images), _IMAGES_PER_READER)
    batches = (tuple(sidecar_images[start : start + _IMAGES_PER_READER]) for start in starts)
    return [
        SidecarReader(directory, options, "images with caption files", mapping, images=batch, requested=requested)
        for batch in batches
    ]


def _index_by_name(entries: Sequence[FileEntry], root: StoragePath) -> dict[str, FileEntry]:
    """Return `entries`, which are all below `root`, by their relative path."""
    prefix_length = len(root.path.rstrip("/")) + 1
    return {entry.path[prefix_length:]: entry for entry in entries}


def _select_fields(
    samples: Sequence[Sample], texts: dict[str, FileEntry], directory: StoragePath, options: ReaderOptions
) -> tuple[Columns, set[str], ColumnMapping | None]:
    """Return the column options that apply, the fields to read, and the mapping; None if no sample has a caption."""
    requested, fields = options.columns, {key for sample in samples for key in sample.field_names}
    probes = [sample for sample in samples if "json" in sample.field_names][:_PROBE_SAMPLE_COUNT]
    json_fields = [_read_sidecars({"json": texts[sample.field_names["json"]]}, directory) for sample in probes]
    # The column options apply to every --data, so a caption column that no sidecar has belongs to another source.
    for columns in dict.fromkeys([requested, replace(requested, caption=None)]):
        parser = SampleParser(columns, directory, options.encoding)
        empty_texts = dict.fromkeys(sorted(fields - {"json"}), b"")
        for json_field in json_fields or [{}]:
            mapping = parser.parse_sample("", {**empty_texts, **json_field})[1]
            if not columns.caption and {"txt", "caption"} <= fields:
                if any({"txt", "caption"} <= sample.field_names.keys() for sample in samples):
                    raise StructclipError(
                        f"{directory} has both a .txt and a .caption file for the same image: "
                        "choose with --caption-column .txt or --caption-column .caption, or give both"
                    )
                mapping = replace(mapping, captions=("caption", "txt"))
            if mapping.captions:
                return columns, fields & {"json", *mapping.used_names}, mapping
    if conflict := next((sample for sample in samples if sample.conflicting_image), None):
        raise StructclipError(f"{directory / conflict.image_name}: {describe_conflict(conflict)}")
    return requested, set(), None


def _read_sidecars(sidecars: dict[str, FileEntry], directory: StoragePath) -> dict[str, bytes]:
    return {
        key: replace(directory, path=entry.path).read_bytes()
        for key, entry in sidecars.items()
        if entry.size <= MAX_FIELD_BYTES
    }
