"""The registry of data file formats. To add one, write a parser that returns a Table and list its suffix here."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from structclip.errors import StructclipError
from structclip.sources.delimited import parse_delimited
from structclip.sources.errors import NoCaptionsError
from structclip.sources.flickr import apply_split_lists, is_token_file, parse_token_file
from structclip.sources.json_files import parse_json
from structclip.sources.parquet import open_parquet
from structclip.sources.source import Reader, ReaderOptions
from structclip.sources.spreadsheets import parse_workbook
from structclip.sources.tables import Table
from structclip.sources.text import TextLines
from structclip.sources.webdataset import TarReader
from structclip.storage import StoragePath

FORMAT_NAMES = (
    "COCO or Karpathy JSON, a Flickr caption file, CSV, TSV, xlsx, JSON, JSON Lines, Parquet or WebDataset tars"
)
# Large or misleading files that come with COCO, Flickr8k and img2dataset, and Excel's lock files.
NON_CAPTION_FILE = re.compile(r"^(instances|person_keypoints)_(train|val)|\.lemma\.token\.|_stats\.json$|^~\$")
TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")


def _parse_text_table(file: StoragePath, options: ReaderOptions) -> Table:
    lines = TextLines.open(file, options.encoding)
    if not any(map(str.strip, lines)):
        raise NoCaptionsError(f"{file} is empty")
    if is_token_file(lines):
        table = parse_token_file(lines, file)
    else:
        table = parse_delimited(lines, str(file), f"{file.name} line", options.columns)
    return replace(apply_split_lists(table, file.parent), is_streamed=True)


def _refuse_spreadsheet(file: StoragePath, _: ReaderOptions) -> Table:
    raise StructclipError(f"cannot read {file}: save it as CSV or xlsx")


_PARSERS: dict[tuple[str, ...], Callable[[StoragePath, ReaderOptions], Table | Reader]] = {
    (".csv", ".tsv", ".tab", ".txt", ".token"): _parse_text_table,
    (".json", ".jsonl", ".ndjson"): lambda file, options: parse_json(file, options.columns, options.encoding),
    (".xlsx", ".xlsm"): lambda file, options: parse_workbook(file, options.columns),
    (".xls", ".ods", ".numbers"): _refuse_spreadsheet,
    (".parquet",): open_parquet,
    TAR_SUFFIXES: lambda file, options: TarReader(file, options, "WebDataset"),
}
DATA_SUFFIXES = tuple(suffix for suffixes in _PARSERS for suffix in suffixes)


def parse_data_file(file: StoragePath, options: ReaderOptions) -> Table | Reader:
    """Return the table in `file`, or a reader if it contains the images. Raises StructclipError if it is unusable."""
    for suffixes, parse in _PARSERS.items():
        if file.name.lower().endswith(suffixes):
            return parse(file, options)
    raise StructclipError(f"cannot read {file}: give {FORMAT_NAMES}")
