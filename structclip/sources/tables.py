"""The result of parsing a file whose rows name image files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from operator import itemgetter

from structclip.errors import StructclipError
from structclip.images.lookup import normalize_path
from structclip.sources.columns import ColumnMapping, normalize_column_name
from structclip.sources.records import RejectedRecord
from structclip.sources.rows import Row
from structclip.sources.splits import infer_file_splits
from structclip.storage import StoragePath
from structclip.temp_database import sort_in_bounded_memory

NamedCells = tuple[str, Mapping[str, object]]
"""The name of a row, such as "captions.csv line 2", and its cells by column."""

_PRODUCT_KEY_COLUMNS = ("handle", "urlhandle", "producthandle", "productid", "productcode", "parentsku", "sku")
# These columns describe a product. Others, such as "Image Alt Text", describe one image and are never inherited.
_PRODUCT_TEXT_WORDS = ("title", "name", "body", "description")


@dataclass(frozen=True)
class Table:
    """A parsed caption file. `rows` is iterated once; `auxiliary_files` are other files that the parser read."""

    format: str
    rows: Iterable[Row | RejectedRecord]
    mapping: ColumnMapping | None = None
    auxiliary_files: Sequence[StoragePath] = ()
    is_streamed: bool = False
    """Whether the file is parsed line by line."""


def build_table(format_name: str, items: Iterable[NamedCells | RejectedRecord], mapping: ColumnMapping) -> Table:
    """Return the table of `items`, whose columns have the roles in `mapping`."""
    if key_column := find_product_key_column(mapping):
        return Table(format_name, _build_product_rows(items, mapping, key_column), mapping)
    rows = (item if isinstance(item, RejectedRecord) else mapping.build_row(*item) for item in items)
    return Table(format_name, rows, mapping)


def join_splits(tables: Mapping[str, Table], skipped: Sequence[RejectedRecord], error: str) -> Table:
    """Join the named `tables` of one file. Raises `error` unless there is one, or all are named as splits."""
    splits = infer_file_splits(list(tables))
    if len(tables) > 1 and not all(splits):
        raise StructclipError(f"{error}, or name them train, val and test")
    rows = (
        replace(row, split=split) if split and not row.split else row
        for table, split in zip(tables.values(), splits, strict=True)
        for row in table.rows
    )
    return replace(next(iter(tables.values())), rows=chain(skipped, rows))


def find_product_key_column(mapping: ColumnMapping) -> str | None:
    """Return the column that identifies a product if `mapping` takes its captions from product-level text."""
    for key in map(normalize_column_name, mapping.captions or [""]):
        if "image" in key or not any(word in key for word in _PRODUCT_TEXT_WORDS):
            return None
    names = {normalize_column_name(name): name for name in mapping.all_names if name != mapping.image}
    return next((names[key] for key in _PRODUCT_KEY_COLUMNS if key in names), None)


def _build_product_rows(
    items: Iterable[NamedCells | RejectedRecord], mapping: ColumnMapping, key_column: str
) -> Iterator[Row | RejectedRecord]:
    """Read a shop export, in which only a product's first row has its text and later rows add images or variants."""

    def generate_keyed_rows() -> Iterator[tuple[bytes, tuple[int, Row | RejectedRecord]]]:
        for index, item in enumerate(items):
            if isinstance(item, RejectedRecord):
                yield b"", (index, item)
            else:
                key = "" if _is_blank(cell := item[1].get(key_column)) else str(cell).strip()
                yield key.encode(errors="surrogatepass"), (index, mapping.build_row(*item))

    def generate_indexed_rows() -> Iterator[tuple[int, Row | RejectedRecord]]:
        for key, group in groupby(sort_in_bounded_memory(generate_keyed_rows()), itemgetter(0)):
            indexed_rows = map(itemgetter(1), group)
            yield from _inherit_product_text(dict(indexed_rows)).items() if key else indexed_rows

    return map(itemgetter(1), sort_in_bounded_memory(generate_indexed_rows()))


def _inherit_product_text(rows: dict[int, Row | RejectedRecord]) -> dict[int, Row | RejectedRecord]:
    """Return one product's `rows`, which are keyed by index, with the first row's text if no other row has any."""
    product_rows = {index: row for index, row in rows.items() if isinstance(row, Row)}
    first_index = min(rows)
    if [index for index, row in product_rows.items() if _has_text(row)] != [first_index]:
        return rows
    first_row, results = product_rows[first_index], dict(rows)
    has_image = any(normalize_path(row.image) for row in product_rows.values())
    seen_paths = set()
    for index, row in product_rows.items():
        path = normalize_path(row.image)
        if path and path not in seen_paths:
            seen_paths.add(path)
            split, negatives = row.split_name or first_row.split, row.negatives or first_row.negatives
            results[index] = replace(row, image=path, captions=first_row.captions, negatives=negatives, split=split)
        elif has_image or row is not first_row:
            results[index] = RejectedRecord(row.name, "the row adds no image to its product", None, "skipped")
    return results


def _has_text(row: Row) -> bool:
    return not all(map(_is_blank, row.captions))


def _is_blank(cell: object) -> bool:
    return cell is None or cell != cell or not str(cell).strip()
