"""Read WebDataset tar files."""

from __future__ import annotations

import posixpath
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from structclip.errors import StructclipError
from structclip.images.exclusion import is_hidden, is_system_directory
from structclip.images.files import IMAGE_TOO_LARGE, MAX_IMAGE_BYTES, ImageFile, compute_content_hash, has_image_suffix
from structclip.sources.caption_text import CAPTION_TOO_LONG
from structclip.sources.columns import COLUMN_ALIASES, ColumnMapping, map_columns, match_columns
from structclip.sources.errors import MalformedFileError, NoCaptionsError
from structclip.sources.records import Columns, Record, RejectedRecord, RejectKind
from structclip.sources.rows import CaptionCollector, Row
from structclip.sources.samples import (
    MAX_FIELD_BYTES,
    TEXT_SUFFIXES,
    Sample,
    SampleParser,
    describe_conflict,
    find_image_stems,
    group_samples,
    list_text_suffixes,
)
from structclip.sources.source import Reader
from structclip.sources.splits import Split, infer_directory_splits
from structclip.storage import StoragePath

_PROBE_MEMBER_COUNT = 600
_BUFFER_BYTES = 8 << 20
_TAR_ERRORS = (tarfile.TarError, zlib.error, EOFError)
_NO_CAPTION_FILE = "the image has no caption file of the same name"


@dataclass(slots=True)
class _Member:
    index: int
    name: str
    content_hash: str | None = None
    """Set for a possible image within the size limit."""
    text: bytes | None = None
    """Set for a text field within the size limit."""


@dataclass
class _Scan:
    """The result of the first pass over a tar."""

    collector: CaptionCollector = field(default_factory=CaptionCollector)
    images: dict[int, tuple[str, str]] = field(default_factory=dict)
    """The name and content hash of each image that has a row, by member index."""
    mappings: dict[ColumnMapping, None] = field(default_factory=dict)
    image_count: int = 0


@dataclass(frozen=True)
class TarReader(Reader):
    """Streams a tar in which files that share a stem, such as 001.jpg and 001.txt, form a sample."""

    def read(self) -> Iterator[Record]:
        """Read the tar twice, so that a sample's files need not be adjacent and only one image is in memory."""
        scan = self._scan_members()
        for reject in scan.collector.rejects:
            yield replace(reject, split=reject.split or self.split)
        for index, (tar, member) in enumerate(self._iter_members()):
            if index in scan.images:
                name, content_hash = scan.images[index]
                image = ImageFile(name, data=_read_member(tar, member, MAX_IMAGE_BYTES, self.location))
                if record := scan.collector.pop_record(content_hash, image, self.split):
                    yield record

    def validate(self, exhaustive: bool) -> Reader:
        scan = self._scan_members(_PROBE_MEMBER_COUNT)
        if exhaustive and not scan.images:
            scan = self._scan_members()
        if not scan.image_count:
            raise NoCaptionsError(f"{self.location} contains no images: name their suffix with --image-column")
        names = list({name: None for mapping in scan.mappings for name in mapping.all_names})
        requested = replace(self.options.columns, image=None)
        for role in ("caption", "negatives", "split"):
            is_required = role == "caption" or requested.get_names(role)
            if names and is_required and not match_columns(role, names, requested):
                map_columns(names, requested, self.location, ["caption"])  # Raises MissingColumnError.
        if not scan.images:
            first = min(scan.collector.rejects, key=lambda reject: reject.kind != "image")
            raise StructclipError(f"{self.location} has no usable sample; the first is {first.name!r}: {first.reason}")
        return replace(self, mapping=next(mapping for mapping in scan.mappings if mapping.captions))

    def iter_fingerprint_inputs(self) -> Iterator[str]:
        info = self.location.get_info()
        yield f"{info.size}:{info.mtime_ns}"

    def _scan_members(self, max_count: int | None = None) -> _Scan:
        scan, requested = _Scan(), self.options.columns
        image_suffix = f".{(requested.image or '').lstrip('.').lower()}"
        members = []
        for index, (tar, info) in enumerate(islice(self._iter_members(), max_count)):
            member = _Member(index, posixpath.normpath(info.name).encode(errors="replace").decode())
            is_image = has_image_suffix(member.name) or member.name.lower().endswith(image_suffix)
            name = f"{self.location.name}/{member.name}"
            if any((is_hidden(part) and part != "..") or is_system_directory(part) for part in member.name.split("/")):
                scan.collector.rejects.append(RejectedRecord(name, "hidden", None, "skipped"))
                continue
            if not info.isfile():
                kind: RejectKind = "image" if is_image else "skipped"
                scan.collector.rejects.append(RejectedRecord(name, "a link, or not a regular file", None, kind))
                continue
            if is_image:
                data = _read_member(tar, info, MAX_IMAGE_BYTES, self.location)
                member.content_hash = None if data is None else compute_content_hash(data)
            elif member.name.lower().endswith(list_text_suffixes(requested)):
                member.text = _read_member(tar, info, MAX_FIELD_BYTES, self.location)
            members.append(member)
        image_stems = self._find_image_stems([member.name for member in members])
        scan.image_count = len(image_stems)
        directory_splits = {} if self.split else infer_directory_splits(map(posixpath.dirname, image_stems))
        parser = SampleParser(requested, self.location, self.options.encoding)
        for number, group in enumerate(_separate_repeated_keys(members), 1):
            prefix = f"{self.location.name}{f'#{number}' if number > 1 else ''}/"
            _SampleBuilder(scan, group, prefix, parser, requested).add_samples(image_stems, directory_splits)
        return scan

    def _find_image_stems(self, names: Sequence[str]) -> dict[str, str]:
        """Return each image's stem. It ends at the first dot if a field name follows, as in 001.image.jpg."""
        stems = find_image_stems(names, self.options.columns)
        own_stems = {name.rpartition(".")[0] for name in names if name not in stems}
        fields = {name: posixpath.basename(stem).partition(".")[2].lower() for name, stem in stems.items()}
        is_only_field = len(set(fields.values())) == 1
        return {
            name: _get_key(name)
            if (is_only_field or fields[name] in COLUMN_ALIASES["image"][0]) and own_stems.isdisjoint((stem, name))
            else stem
            for name, stem in stems.items()
        }

    def _iter_members(self) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
        """Yield each member that is not a directory. Nothing is extracted to disk."""
        stream = self.location.filesystem.open_input_stream(self.location.path, None, _BUFFER_BYTES)
        try:
            with stream, tarfile.open(fileobj=stream, mode="r|*") as tar:
                yield from ((tar, member) for member in tar if not member.isdir())
                # tarfile treats a truncated or corrupt header as the end. The real end is two blocks of zeros.
                if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError("the end-of-archive marker is missing")
        except _TAR_ERRORS as error:
            raise MalformedFileError(f"{self.location} is a truncated or corrupt tar file: {error}") from None


@dataclass
class _SampleBuilder:
    """Adds a group of members with distinct names to `scan`, as rows and rejects."""

    scan: _Scan
    members: dict[str, _Member]
    name_prefix: str
    parser: SampleParser
    requested: Columns

    def add_samples(self, all_image_stems: dict[str, str], directory_splits: dict[str, Split]) -> None:
        image_stems = {name: all_image_stems[name] for name in self.members if name in all_image_stems}
        samples, unassigned_names = group_samples(
            image_stems, (name for name in self.members if name not in image_stems)
        )
        described_stems = {image_stems[sample.image_name] for sample in samples if sample.field_names}
        for sample in samples:
            split = directory_splits.get(posixpath.dirname(sample.image_name))
            if sample.field_names:
                self._add_sample(sample, split)
            elif sample.conflicting_image:
                self._reject(sample.image_name, describe_conflict(sample), "image", split)
            elif (key := _get_key(sample.image_name)) in described_stems:
                self._reject(
                    sample.image_name, f"an additional image of the sample {key}, without a caption", "skipped"
                )
            else:
                self._reject(sample.image_name, _NO_CAPTION_FILE, "image", split)
        for name in unassigned_names:
            is_caption = name.lower().endswith(TEXT_SUFFIXES) and not posixpath.basename(name).lower().startswith(
                "readme"
            )
            self._reject(name, "no single image has this name", "caption" if is_caption else "skipped")

    def _add_sample(self, sample: Sample, split: Split | None) -> None:
        image = self.members[sample.image_name]
        texts = {key: self.members[name].text for key, name in sample.field_names.items()}
        row, mapping = self.parser.parse_sample(
            self.name_prefix + image.name, {key: text for key, text in texts.items() if text is not None}
        )
        self.scan.mappings[mapping] = None
        is_oversized = False
        for key, name in sample.field_names.items():
            if texts[key] is None and name.lower().endswith(list_text_suffixes(self.requested)):
                is_oversized = True
                self._reject(name, CAPTION_TOO_LONG, "skipped")
            elif key != "json" and key not in mapping.used_names:
                self._reject(name, "not a selected field of its sample", "skipped")
        if not isinstance(row, Row):
            self.scan.collector.rejects.append(row)
        elif not mapping.captions:
            self._reject(image.name, CAPTION_TOO_LONG if is_oversized else _NO_CAPTION_FILE, "image", split)
        elif image.content_hash is None:
            self._reject(image.name, IMAGE_TOO_LARGE, "image", row.declared_split or split)
        else:
            row.split = row.split or split
            self.scan.images[image.index] = (row.name, image.content_hash)
            self.scan.collector.add_row(image.content_hash, row)

    def _reject(self, name: str, reason: str, kind: RejectKind, split: Split | None = None) -> None:
        self.scan.collector.rejects.append(RejectedRecord(self.name_prefix + name, reason, split, kind))


def _separate_repeated_keys(members: Sequence[_Member]) -> list[dict[str, _Member]]:
    """Partition `members` into groups with distinct names.

    Concatenated tars repeat keys. Only adjacent members then form a sample, and its nth occurrence is in group n.
    """
    repeated_keys = {_get_key(name) for name, count in Counter(member.name for member in members).items() if count > 1}
    groups: list[dict[str, _Member]] = [{}]
    group_indices: dict[str, int] = {}
    previous_key = None
    for member in members:
        key = _get_key(member.name)
        index = group_indices.get(key, 0)
        if key in repeated_keys:
            if key in group_indices and (key != previous_key or member.name in groups[index]):
                index += 1
            group_indices[key] = index
        if index == len(groups):
            groups.append({})
        groups[index][member.name] = member
        previous_key = key
    return groups


def _get_key(name: str) -> str:
    """Return WebDataset's sample key: the path up to the first dot of the file name."""
    directory, separator, file_name = name.rpartition("/")
    return directory + separator + file_name.partition(".")[0]


def _read_member(tar: tarfile.TarFile, member: tarfile.TarInfo, max_bytes: int, origin: StoragePath) -> bytes | None:
    """Return the contents of `member`, or None if it is larger than `max_bytes`."""
    try:
        content = tar.extractfile(member) if member.size <= max_bytes else None
        return content.read() if content else None
    except _TAR_ERRORS as error:
        raise MalformedFileError(f"{origin} is a truncated or corrupt tar file: {error}") from None
