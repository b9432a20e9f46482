"""The registry of data file formats. To add one, write a parser that returns a Table and list its suffix here."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from structclip.errors import StructclipError
from structclip.sources.delimited import iter_delimited_image_cells, parse_delimited
from structclip.sources.errors import NoCaptionsError
from structclip.sources.flickr import apply_split_lists, is_token_file, parse_token_file
from structclip.sources.json_files import is_json_lines, iter_json_image_cells, parse_json, parse_json_lines
from structclip.sources.parquet import open_parquet
from structclip.sources.records import Columns
from structclip.sources.rows import Row
from structclip.sources.source import Reader
from structclip.sources.spreadsheets import parse_workbook
from structclip.sources.streamed_table import LineFormat, open_streamed_table
from structclip.sources.table_reader import ImageLookup, open_table
from structclip.sources.tables import Table
from structclip.sources.text import read_text, split_lines
from structclip.sources.webdataset import TarReader
from structclip.storage import StoragePath

FORMAT_NAMES = (
    "COCO or Karpathy JSON, a Flickr caption file, CSV, TSV, xlsx, JSON, JSON Lines, Parquet or WebDataset tars"
)
UNSUPPORTED_SPREADSHEET_SUFFIXES = (".xls", ".ods", ".numbers")
# Large or misleading files that come with COCO, Flickr8k and img2dataset, and Excel's lock files.
NON_CAPTION_FILE = re.compile(r"^(instances|person_keypoints)_(train|val)|\.lemma\.token\.|_stats\.json$|^~\$")
MIN_STREAMED_BYTES = 16_000_000
"""The size from which a worker streams a delimited or JSON Lines file. The driver parses a smaller one."""

_TEXT_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".token")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")


def _parse_text_file(file: StoragePath, requested: Columns) -> Table:
    return _parse_text_lines(split_lines(_read_nonempty_text(file)), file, requested)


def _parse_text_lines(lines: Iterable[str], file: StoragePath, requested: Columns) -> Table:
    if is_token_file(lines):
        return apply_split_lists(parse_token_file(lines, file), file.parent)
    return apply_split_lists(parse_delimited(lines, str(file), f"{file.name} line", requested), file.parent)


def _iter_text_image_cells(lines: Iterable[str], file: StoragePath, requested: Columns) -> Iterable[object]:
    if is_token_file(lines):
        return (row.image for row in parse_token_file(lines, file).rows if isinstance(row, Row))
    return iter_delimited_image_cells(lines, str(file), requested)


def _parse_json_file(file: StoragePath, requested: Columns) -> Table:
    return parse_json(_read_nonempty_text(file), file, requested)


def _open_tar(file: StoragePath, lookup: ImageLookup) -> Reader:
    return TarReader(file, lookup.options, "WebDataset")


TABLE_PARSERS: dict[tuple[str, ...], Callable[[StoragePath, Columns], Table]] = {
    _TEXT_TABLE_SUFFIXES: _parse_text_file,
    _JSON_SUFFIXES: _parse_json_file,
    (".xlsx", ".xlsm"): parse_workbook,
}
"""The formats whose rows name image files, by suffix."""

CONTAINER_OPENERS: dict[tuple[str, ...], Callable[[StoragePath, ImageLookup], Reader]] = {
    (".parquet",): open_parquet,
    (".tar", ".tar.gz", ".tgz"): _open_tar,
}
"""The formats that can contain the images themselves, by suffix."""

CONTAINER_SUFFIXES = tuple(suffix for suffixes in CONTAINER_OPENERS for suffix in suffixes)
DATA_SUFFIXES = tuple(suffix for suffixes in TABLE_PARSERS for suffix in suffixes) + CONTAINER_SUFFIXES


def open_data_file(file: StoragePath, lookup: ImageLookup) -> Reader:
    """Return the reader for `file`, chosen by its suffix. Raises StructclipError if the file is unusable."""
    if line_format := select_line_format(file):
        return open_streamed_table(file, line_format, lookup.options)
    name = file.name.lower()
    for suffixes, parse in TABLE_PARSERS.items():
        if name.endswith(suffixes):
            return open_table(parse(file, lookup.options.columns), file, lookup)
    for suffixes, open_container in CONTAINER_OPENERS.items():
        if name.endswith(suffixes):
            return open_container(file, lookup)
    fix = "save it as CSV or xlsx" if name.endswith(UNSUPPORTED_SPREADSHEET_SUFFIXES) else f"give {FORMAT_NAMES}"
    raise StructclipError(f"cannot read {file}: {fix}")


def select_line_format(file: StoragePath) -> LineFormat | None:
    """Return the format of `file` if it is large and can be read line by line."""
    name = file.name.lower()
    if not name.endswith(_TEXT_TABLE_SUFFIXES + _JSON_SUFFIXES) or (file.get_info().size or 0) < MIN_STREAMED_BYTES:
        return None
    if name.endswith(_TEXT_TABLE_SUFFIXES):
        return LineFormat(_parse_text_lines, _iter_text_image_cells)
    return LineFormat(parse_json_lines, iter_json_image_cells) if is_json_lines(file) else None


def _read_nonempty_text(file: StoragePath) -> str:
    text = read_text(file)
    if not text or text.isspace():
        raise NoCaptionsError(f"{file} is empty")
    return text
