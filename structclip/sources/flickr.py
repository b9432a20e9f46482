"""Parse the token file of Flickr8k and Flickr30k, and the split lists beside it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from structclip.sources.records import RejectedRecord
from structclip.sources.rows import Row
from structclip.sources.splits import SPLIT_NAMES, Split, resolve_split_conflict
from structclip.sources.tables import Table
from structclip.sources.text import read_text
from structclip.storage import StoragePath

_TOKEN_LINE = re.compile(
    r'[ \t]*(?P<quote>"?)(?P<image>[^\t\r\n,;#]{1,255}\.\w{1,4})#\d+(?P=quote)(?:[\t ](?P<caption>.*)|\s*$)'
)
# A spreadsheet quotes a cell that contains quotes, and doubles them.
_SPREADSHEET_QUOTES = re.compile(r'"((?:[^"]*+"")++[^"]*+)"')
_SPLIT_LIST_NAMES = {name: f"Flickr_8k.{name}Images.txt" for name in ("train", "dev", "test")}


def is_token_file(lines: Iterable[str]) -> bool:
    """Return whether most of the first `lines` have the form `name.jpg#0<TAB>caption`."""
    first_lines = list(islice(filter(str.strip, lines), 10))
    return 2 * sum(bool(_TOKEN_LINE.match(line)) for line in first_lines) > len(first_lines)


def parse_token_file(lines: Iterable[str], file: StoragePath) -> Table:
    """Parse `lines`, the contents of the token file `file`."""

    def generate_rows() -> Iterator[Row | RejectedRecord]:
        for line_number, line in enumerate(lines, 1):
            name = f"{file.name} line {line_number}"
            match = _TOKEN_LINE.match(line)
            caption = ((match and match["caption"]) or "").strip()
            if "\t" in caption:
                reason = "the line has a third cell: remove it, or remove the tab from the caption"
                yield RejectedRecord(name, reason, None, "caption")
            elif match:
                quoted = re.fullmatch('"(.*)"', caption) if match["quote"] else _SPREADSHEET_QUOTES.fullmatch(caption)
                yield Row(name, match["image"], [quoted[1].replace('""', '"') if quoted else caption])
            elif line.strip():
                yield RejectedRecord(
                    name, "the line is not of the form name.jpg#0, a tab, the caption", None, "caption"
                )

    return Table("Flickr", generate_rows())


def apply_split_lists(table: Table, directory: StoragePath) -> Table:
    """Return `table` with the splits of Flickr8k's list files in `directory`, if there are any.

    An image on no list is assigned to train, so the val and test splits stay as published.
    """
    files = {name: file for name, file_name in _SPLIT_LIST_NAMES.items() if (file := directory / file_name).exists()}
    splits: dict[str, Split | None] = {}
    for split_name, file in files.items():
        for image_name in read_text(file).split():
            splits[image_name] = resolve_split_conflict(splits.get(image_name), SPLIT_NAMES[split_name])

    def generate_rows() -> Iterator[Row | RejectedRecord]:
        for row in table.rows:
            if isinstance(row, Row) and not row.split:
                row.split = splits.get(str(row.image).strip().rpartition("/")[2], "train")
            yield row

    return replace(table, rows=generate_rows(), auxiliary_files=list(files.values())) if splits else table
