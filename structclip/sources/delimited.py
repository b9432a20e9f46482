"""Parse CSV and TSV as programs, spreadsheets and people write them."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from typing import Any

from structclip.images.files import has_image_suffix
from structclip.sources.columns import ColumnMapping, map_columns, match_columns
from structclip.sources.errors import MissingColumnError, NoCaptionsError
from structclip.sources.records import Columns, RejectedRecord
from structclip.sources.tables import NamedCells, Table, build_table

DELIMITERS = "\t,;|"
_MAX_HEADER_ROW = 20
_SAMPLE_ROW_COUNT = 200


@dataclass(frozen=True)
class _Header:
    names: list[str]
    delimiter: str
    line_number: int


def parse_delimited(
    lines: Iterable[str], origin: str, row_prefix: str, requested: Columns, delimiters: str = DELIMITERS
) -> Table:
    """Parse `lines`, whose cells are separated by one of `delimiters`. `lines` is iterated several times.

    Errors name the file as `origin`, and a row is named `row_prefix` followed by its line number.
    """
    header = _find_header(lines, requested, origin, delimiters)
    mapping = map_columns(header.names, requested, origin)
    return build_table("CSV", _RowParser(lines, header, mapping, row_prefix).parse_rows(), mapping)


def _find_header(lines: Iterable[str], requested: Columns, origin: str, delimiters: str) -> _Header:
    """Return the first row and delimiter that give the required columns, or else the best candidate for the error."""
    candidates = [
        _Header([cell.strip() for cell in cells], delimiter, line_number)
        for delimiter in delimiters
        for line_number, _, cells in islice(_split_rows(lines, delimiter), _MAX_HEADER_ROW)
        if cells
    ]
    if not candidates:
        raise NoCaptionsError(f"{origin} has no rows")

    def rank_header(header: _Header) -> tuple[int, bool, int]:
        role_count = sum(bool(match_columns(role, header.names, requested)) for role in ("image", "caption"))
        has_several_cells = sum(map(bool, header.names)) > 1
        return (
            role_count if has_several_cells or not requested.is_caption_required else 0,
            has_several_cells,
            -header.line_number,
        )

    header = max(candidates, key=rank_header)
    role_count, has_several_cells, _ = rank_header(header)
    later_rows = (
        row for row in candidates if row.delimiter == header.delimiter and row.line_number > header.line_number
    )
    next_row = next(later_rows, None)
    is_data = any(has_image_suffix(name.partition("#")[0]) for name in header.names) or (
        has_several_cells
        and not role_count
        and next_row
        and any(map(_have_same_id_pattern, header.names, next_row.names))
    )
    if is_data and role_count < 2:
        raise MissingColumnError(
            f"{origin} has no header: add a first row that names the columns, such as image and caption"
        )
    return header


class _RowParser:
    """Splits the lines below a header into cells, and repairs or rejects rows that do not fit the header."""

    def __init__(self, lines: Iterable[str], header: _Header, mapping: ColumnMapping, row_prefix: str) -> None:
        self._lines = lines
        self._header = header
        self._delimiter = header.delimiter
        self._row_prefix = row_prefix
        self._image_index = header.names.index(mapping.image or "")
        self._width = self._count_columns()
        self._is_caption_last = header.names[self._width - 1] in mapping.captions

    def parse_rows(self) -> Iterator[NamedCells | RejectedRecord]:
        names, width = self._header.names, self._width
        for line_number, line, cells in _split_rows(self._lines, self._delimiter, self._spans_several_rows):
            name = f"{self._row_prefix} {line_number}"
            if line_number <= self._header.line_number:
                if line_number < self._header.line_number:
                    yield RejectedRecord(name, "the row is above the header", None, "skipped")
            elif cells is None:
                yield RejectedRecord(name, "a quote is never closed", None, "caption")
            elif cells[0].strip() == names[0] and [cell.strip() for cell in cells] == names:
                yield RejectedRecord(name, "the row repeats the header", None, "skipped")
            elif len(cells) <= width or not any(map(str.strip, cells[width:])):
                yield name, dict(zip(names, cells, strict=False))
            elif repaired_cells := self._rejoin_caption(line):
                yield name, dict(zip(names, repaired_cells, strict=False))
            elif len(cells) <= len(names):
                reason = "a cell has no column name: name the column, or join the cell to the caption that it continues"
                yield RejectedRecord(name, reason, None, "caption")
            else:
                reason = f"the row has {len(cells)} cells and the header {width}: put the caption in quotes"
                yield RejectedRecord(name, reason, None, "caption")

    def _count_columns(self) -> int:
        """Count the columns up to the last that has a name, or a value of its own in every sampled row."""
        names = self._header.names
        width = max(index for index, name in enumerate(names, 1) if name)
        if width == len(names):
            return width
        rows = islice(_split_rows(self._lines, self._delimiter), _SAMPLE_ROW_COUNT)
        sample = [(line, cells) for number, line, cells in rows if cells and number > self._header.line_number]
        while width < len(names) and all(
            len(cells) > width and cells[width].strip() and f", {cells[width]}" not in line for line, cells in sample
        ):
            width += 1
        return width

    def _rejoin_caption(self, line: str) -> list[str] | None:
        """Split a line whose last column is a caption with unquoted delimiters, as in Kaggle's Flickr8k file."""
        delimiter, width = self._delimiter, self._width
        cells = line.rstrip("\n").split(delimiter, width - 1)
        has_quoted_cell = '"' in "".join(cells[:-1]) or re.match(f' *"(?:[^"]|"")*+"[{delimiter}]', cells[-1])
        if not self._is_caption_last or len(cells) < width or line.count('"') % 2 or has_quoted_cell:
            return None
        if width < len(self._header.names):
            # A spreadsheet moved the rest into unnamed columns. Only the space after a comma tells it from a note.
            cells[-1] = cells[-1].rstrip(f"{delimiter} ")
            if delimiter != "," or re.search(",[^ ]", cells[-1]):
                return None
        return cells

    def _spans_several_rows(self, lines: Sequence[str]) -> bool:
        """Return whether the `lines` of one quoted record are really separate rows, joined by two stray quotes."""
        image_cells = []
        for line in lines:
            cells = [cell.strip().strip('"') for cell in line.split(self._delimiter)]
            extra_count = len(cells) - len(self._header.names)
            if extra_count >= 0:
                from_end = cells[self._image_index + extra_count]
                image_cells.append(from_end if has_image_suffix(from_end) else cells[self._image_index])
        if sum(map(has_image_suffix, image_cells)) > 1:
            return True
        return len(image_cells) == len(lines) and all(
            _have_same_id_pattern(image_cells[0], cell) for cell in image_cells
        )


def _create_reader(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _split_rows(
    lines: Iterable[str], delimiter: str, spans_several_rows: Callable[[Sequence[str]], bool] = lambda _: False
) -> Iterator[tuple[int, str, list[str] | None]]:
    """Yield the line number, first line and cells of each non-blank row. The cells are None if a quote is never closed.

    A stray quote affects only its own line. The csv module's field size limit bounds the lookahead that it causes.
    """
    remaining_lines, start = iter(lines), 0
    while True:
        offset = start
        # Given one of its own iterators, tee returns a copy and does not advance the original.
        remaining_lines, lookahead = tee(remaining_lines)
        reader = _create_reader(lookahead, delimiter)
        try:
            for cells in reader:
                end = offset + reader.line_num
                if end - start == 1:
                    line = next(remaining_lines)
                else:
                    if spans_several_rows(list(islice(tee(remaining_lines)[1], end - start))):
                        raise csv.Error("unclosed quote")
                    line, *_ = islice(remaining_lines, end - start)
                if (cells and cells[0].strip()) or any(map(str.strip, cells)):
                    yield start + 1, line, cells
                start = end
            return
        except csv.Error:
            line = next(remaining_lines)
            start += 1
            yield start, line, _split_malformed_line(line, delimiter)


def _split_malformed_line(line: str, delimiter: str) -> list[str] | None:
    """Split a line that has spaces after a closing quote, or whose quotes are part of the text."""
    if line.count('"') % 2:
        return None
    unpadded_line = re.sub(f'" +(?=[{delimiter}]|$)', '"', line)
    try:
        return next(_create_reader([unpadded_line], delimiter))
    except csv.Error:
        return line.rstrip("\n").split(delimiter)


def _have_same_id_pattern(first: str, second: str) -> bool:
    """Return whether both cells contain digits and differ only in them, like SCAN_01 and SCAN_02."""
    pattern = re.sub(r"\d+", "0", first)
    return "0" in pattern and pattern == re.sub(r"\d+", "0", second)
