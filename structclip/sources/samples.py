"""Group files that share a name into samples, as WebDataset tars and sidecar directories store them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from structclip.images.files import has_image_suffix
from structclip.sources.caption_text import normalize_caption
from structclip.sources.columns import ColumnMapping, find_flag_columns, map_columns, match_columns
from structclip.sources.errors import MalformedFileError
from structclip.sources.json_files import try_parse_json
from structclip.sources.records import Columns, RejectedRecord
from structclip.sources.rows import Row
from structclip.sources.text import decode_text, split_lines

MAX_FIELD_BYTES = 1_000_000
TEXT_SUFFIXES = (".txt", ".caption")


@dataclass(slots=True)
class Sample:
    """An image and the files that describe it."""

    image_name: str
    field_names: dict[str, str] = field(default_factory=dict)
    """The name of each file by its field, which is what follows the image's stem: "txt" for a.txt beside a.jpg."""
    conflicting_image: str | None = None
    """Another image that a file with this image's stem could equally describe."""


def group_samples(image_stems: Mapping[str, str], other_names: Iterable[str]) -> tuple[list[Sample], list[str]]:
    """Assign each of `other_names` to the image whose name or stem is its longest prefix that ends before a dot.

    `image_stems` maps each image name to its stem. Returns a sample for each image, and the unassigned names.
    """
    samples = {name: Sample(name) for name in image_stems}
    samples_by_stem = defaultdict(list)
    for name, stem in image_stems.items():
        samples_by_stem[stem].append(samples[name])
    unassigned_names = []
    for name in other_names:
        prefix = name
        owners: list[Sample] = []
        while not owners and "." in prefix.rpartition("/")[2]:
            prefix = prefix.rpartition(".")[0]
            owners = samples_by_stem.get(prefix) or ([samples[prefix]] if prefix in samples else [])
        field_name = name[len(prefix) + 1 :].lower()
        if len(owners) > 1:
            for index, owner in enumerate(owners):
                owner.conflicting_image = owners[index - 1].image_name
        if len(owners) != 1:
            unassigned_names.append(name)
        elif (previous_name := owners[0].field_names.setdefault(field_name, name)) != name:
            # a.txt takes precedence over a.jpg.txt.
            owners[0].field_names[field_name], unused_name = sorted([previous_name, name], key=len)
            unassigned_names.append(unused_name)
    return list(samples.values()), unassigned_names


def find_image_stems(names: Sequence[str], requested: Columns) -> dict[str, str]:
    """Return the stem of each image in `names`. --image-column selects images by suffix if any name has that suffix."""
    if requested.image:
        suffix = f".{requested.image.lstrip('.').lower()}"
        if stems := {name: name[: -len(suffix)] for name in names if name.lower().endswith(suffix)}:
            return stems
    return {name: name.rpartition(".")[0] for name in names if has_image_suffix(name)}


def list_text_suffixes(requested: Columns) -> tuple[str, ...]:
    """Return the lowercase suffixes of files that may contain captions: text, JSON, and those that options name."""
    requested_names = (name for role in ("caption", "negatives", "split") for name in requested.get_names(role))
    return (*TEXT_SUFFIXES, ".json", *(f".{name.lstrip('.').lower()}" for name in requested_names))


def describe_conflict(sample: Sample) -> str:
    """Return the reason for rejecting a sample that has a conflicting image."""
    return f"its caption file also matches {sample.conflicting_image}: rename one, or choose with --image-column"


class SampleParser:
    """Converts the files of a sample to a row. A text file is a column, and so is each key of the JSON file."""

    def __init__(self, requested: Columns, origin: object, encoding: str | None) -> None:
        self._requested = requested
        self._encoding = encoding
        self._origin = origin
        self._mappings: dict[tuple[tuple[str, ...], tuple[str, ...]], ColumnMapping] = {}

    def parse_sample(self, name: str, fields: Mapping[str, bytes]) -> tuple[Row | RejectedRecord, ColumnMapping]:
        """Return the row `name` for the file contents in `fields`, and the columns that it uses."""
        texts, encoding_errors = dict.fromkeys(fields, ""), {}
        for field_name, data in fields.items():
            try:
                texts[field_name] = decode_text(data, self._encoding, f"its .{field_name} file")
            except MalformedFileError as error:
                encoding_errors[field_name] = str(error)
        document = try_parse_json(texts.pop("json", "{}"))
        metadata = document if isinstance(document, dict) else {}
        if not self._requested.caption and has_image_suffix(str(metadata.get("title"))):
            del metadata["title"]  # Google Photos exports the file's name as its title.
        key = (tuple(texts), tuple(metadata))
        if key not in self._mappings:
            self._mappings[key] = self._map_columns(*key)
        mapping = self._mappings[key]
        for field_name, reason in encoding_errors.items():
            if field_name in (mapping.used_names if mapping.captions else ["json"]):
                return RejectedRecord(name, reason), mapping
        if document is None and not mapping.captions:
            return RejectedRecord(name, "its JSON file is not valid JSON"), mapping
        cells: dict[str, object] = dict(metadata)
        for field_name, text in texts.items():
            lines = [line for line in split_lines(text) if line.strip()]
            # img2dataset writes a caption with its line breaks, and its JSON file shows that it is one caption.
            is_one_value = field_name == mapping.split or (len(lines) > 1 and _contains_text(metadata, text))
            cells[field_name] = text if is_one_value else lines
        return mapping.build_row(name, cells), mapping

    def _map_columns(self, text_names: tuple[str, ...], json_names: tuple[str, ...]) -> ColumnMapping:
        """Take each role from the text files if they have it, and otherwise from the JSON file."""
        selected: dict[str, tuple[str, ...]] = {}
        for role in ("caption", "negatives", "split"):
            names = text_names if match_columns(role, text_names, self._requested) else json_names
            if role == "caption" and len(self._requested.get_names(role)) > 1:
                names = tuple(dict.fromkeys(text_names + json_names))
            selected[role] = tuple(match_columns(role, names, self._requested))
            if role == "caption" and not self._requested.caption:
                map_columns(selected[role], Columns(), self._origin, ())  # Raises if the columns are ambiguous.
        negatives, split = (next(iter(selected[role]), None) for role in ("negatives", "split"))
        all_names = tuple(dict.fromkeys(text_names + json_names))
        return ColumnMapping(None, selected["caption"], negatives, split, find_flag_columns(json_names), all_names)


def _contains_text(metadata: Mapping[str, object], text: str) -> bool:
    expected = normalize_caption(text)
    return any(isinstance(value, str) and normalize_caption(value) == expected for value in metadata.values())
