"""Merge the rows of a file into one record for each image."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from structclip.images.files import ImageFile
from structclip.images.lookup import normalize_path
from structclip.sources.caption_text import (
    CAPTION_IS_FILE_NAME,
    extract_answers,
    is_file_name,
    normalize_caption,
    normalize_negatives,
    parse_list_cell,
    validate_caption,
)
from structclip.sources.errors import format_values
from structclip.sources.records import Caption, CaptionedImage, RejectedRecord
from structclip.sources.splits import SPLIT_NAMES, Split, resolve_split_conflict


@dataclass(slots=True)
class Row:
    """The unvalidated cells of one row. `name` identifies the row in a reject, and `captions` has a cell a column."""

    name: str
    image: object
    captions: Sequence[object]
    negatives: object = None
    split: object = None
    cells: Mapping[str, object] | None = None
    """All cells by column, if the format has named columns."""

    @property
    def split_name(self) -> str:
        name = "" if self.split is None or self.split != self.split else str(self.split)
        return name and unicodedata.normalize("NFKC", name).strip().rstrip(".").lower()

    @property
    def declared_split(self) -> Split | None:
        return SPLIT_NAMES.get(self.split_name)


def extract_path(row: Row) -> str | RejectedRecord:
    """Return the normalized image path of `row`, or a reject if it does not have exactly one."""
    cells = row.image if isinstance(row.image, list) else [row.image]
    if len(cells) == 1 and (path := normalize_path(cells[0])):
        return path
    reason = "the row has more than one image" if len(cells) > 1 else "the row has no image"
    return RejectedRecord(row.name, reason, row.declared_split, "caption")


def extract_captions(row: Row, rejects: list[RejectedRecord]) -> list[Caption]:
    """Return the usable captions of `row`, and append a record for each of the others to `rejects`."""
    split, captions = row.declared_split, []
    if not split and row.split_name:
        reason = f"the split is {format_values([row.split_name])}, and must be train, val or test"
        rejects.append(RejectedRecord(row.name, reason, None, "caption"))
        return []
    texts = [normalize_caption(value) for cell in row.captions for value in _parse_cell(cell, row, rejects)]
    if len(row.captions) != 1 and set(texts) <= {""}:
        texts = [""]
    for text, negatives in zip(texts, _assign_negatives(row.negatives, len(texts)), strict=True):
        # With several caption columns, an image may have fewer captions than columns.
        if text == "" and len(row.captions) > 1 and len(texts) > 1:
            continue
        error = validate_caption(text)
        if text and not error and not is_file_name(text, str(row.image or row.name)):
            captions.append(Caption(text, normalize_negatives(negatives, text) if negatives else ()))
        else:
            rejects.append(RejectedRecord(row.name, error or CAPTION_IS_FILE_NAME, split, "caption"))
    return captions


class CaptionCollector:
    """Collects the captions of each image from rows in any order, and appends what is unusable to `rejects`."""

    def __init__(self) -> None:
        self.rejects: list[RejectedRecord] = []
        self._captions: dict[str, list[Caption]] = {}
        self._splits: dict[str, Split | None] = {}

    def add_row(self, image_key: str, row: Row) -> None:
        """Add the captions of `row` to the image that `image_key` identifies."""
        self._splits[image_key] = resolve_split_conflict(self._splits.get(image_key), row.declared_split)
        self._captions.setdefault(image_key, []).extend(extract_captions(row, self.rejects))

    def pop_record(self, image_key: str, image: ImageFile, default_split: Split | None = None) -> CaptionedImage | None:
        """Remove and return the record of `image_key`, or return None if it has no usable caption."""
        captions = self._captions.pop(image_key, None)
        return (
            CaptionedImage(image, tuple(captions), self._splits.pop(image_key) or default_split) if captions else None
        )


def _parse_cell(cell: object, row: Row, rejects: list[RejectedRecord]) -> list[object]:
    values = parse_list_cell(cell) or [None]
    if not isinstance(values[0], dict) or (answers := extract_answers(values)) is None:
        return values
    if len(answers) > 1:
        reason = "only the first answer of a conversation is a caption"
        rejects.append(RejectedRecord(row.name, reason, row.declared_split, "skipped"))
    return answers[:1] or [None]


def _assign_negatives(cell: object, caption_count: int) -> list[list[object]]:
    """Pair a list of `caption_count` negatives with the captions. Any other list applies to every caption."""
    if cell is None:
        return [[]] * caption_count
    negatives = parse_list_cell(cell)
    if len(negatives) == caption_count:
        return [parse_list_cell(item) for item in negatives]
    return [negatives] * caption_count
