"""Parse Excel workbooks."""

from __future__ import annotations

import csv
import io
import zipfile
from dataclasses import replace

from structclip.errors import StructclipError
from structclip.sources.delimited import parse_delimited
from structclip.sources.errors import MalformedFileError, MissingColumnError, NoCaptionsError, format_values
from structclip.sources.records import Columns, RejectedRecord
from structclip.sources.tables import Table, join_splits
from structclip.sources.text import MAX_FILE_BYTES, read_file, split_lines
from structclip.storage import StoragePath
from structclip.warning_filters import ignore_warnings


def parse_workbook(file: StoragePath, requested: Columns) -> Table:
    """Parse the visible sheet of `file` that has the required columns, or several that are named after splits."""
    tables: dict[str, Table] = {}
    errors: dict[str, StructclipError] = {}
    sheets = _read_sheets(file)
    for title, text in sheets.items():
        try:
            if text is None:
                raise NoCaptionsError(f"sheet {title!r} of {file} is hidden")
            row_prefix = f"{file.name} row" if len(sheets) == 1 else f"{file.name} sheet {title} row"
            tables[title] = parse_delimited(split_lines(text), f"sheet {title!r} of {file}", row_prefix, requested, ",")
        except (MissingColumnError, NoCaptionsError) as error:
            errors[title] = error
    if not tables:
        raise min(errors.values(), key=lambda error: isinstance(error, NoCaptionsError))
    skipped = [
        RejectedRecord(f"{file.name} sheet {title}", str(error), None, "skipped") for title, error in errors.items()
    ]
    message = f"{file} has captions on more than one sheet ({format_values(list(tables))}): hide all but one"
    return replace(join_splits(tables, skipped, message), format="xlsx")


def _read_sheets(file: StoragePath) -> dict[str, str | None]:
    """Return each sheet as CSV with one line a row, by title. The value for a hidden sheet is None."""
    import openpyxl  # Imported here because it takes 0.2 s, which every other format would pay.

    stream = io.BytesIO(read_file(file))
    sheets: dict[str, str | None] = {}
    try:
        if sum(member.file_size for member in zipfile.ZipFile(stream).infolist()) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES // 10**9} GB when uncompressed")
        ignore_warnings("openpyxl")
        for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some writers store a wrong range, which would drop rows.
            rows = [_format_row(row) for row in sheet.iter_rows(values_only=True)]
            sheets[sheet.title] = _format_csv(rows) if sheet.sheet_state == "visible" else None
    except Exception as error:  # openpyxl raises many exception types on corrupt files.
        raise MalformedFileError(f"cannot read {file} as an xlsx workbook: {error}") from None
    if not sheets:
        raise NoCaptionsError(f"{file} has no worksheet")
    return sheets


def _format_row(values: tuple[object, ...]) -> list[str]:
    cells = [
        "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value in values
    ]
    while cells and not cells[-1]:
        cells.pop()
    # _x000D_ is the escape for a carriage return, which openpyxl leaves in the text.
    return [cell.replace("_x000D_", " ").replace("\r", " ").replace("\n", " ") for cell in cells]


def _format_csv(rows: list[list[str]]) -> str:
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row and row + [""] * (width - len(row)) for row in rows)
    return text.getvalue()
