"""Read a catalog: images with ids, from a directory or from a table whose captions are optional."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from structclip.errors import StructclipError
from structclip.images.exclusion import EXCLUDED, is_excluded
from structclip.images.files import ImageFile, has_image_suffix
from structclip.images.listing import FileIndex, SkippedEntry, build_image_file, get_relative_name, get_sort_key
from structclip.images.lookup import SAMPLE_SIZE, UnresolvedImage
from structclip.sources.columns import match_columns, normalize_column_name
from structclip.sources.errors import format_values
from structclip.sources.formats import parse_data_file
from structclip.sources.records import Columns, RejectedRecord, RejectKind
from structclip.sources.rows import Row, extract_captions, extract_path
from structclip.sources.source import ReaderOptions
from structclip.sources.table_store import TableStore
from structclip.sources.tables import Table
from structclip.sources.unused_files import get_file_type
from structclip.storage import StoragePath
from structclip.temp_database import explain_database_errors

# In order of precedence, as normalize_column_name returns them.
_ID_ALIASES = ("id", "imageid", "sku", "productid", "itemid")


class CatalogRow(NamedTuple):
    """An id with one of its images. `values` are the cells of their first row, with None for an empty one."""

    id: str
    image: ImageFile | UnresolvedImage
    captions: tuple[str, ...]
    values: dict[str, object]


@dataclass(frozen=True)
class Catalog:
    """`rows` has each pair of id and image once, even if its file is missing. A rejected directory ends in "/"."""

    location: StoragePath
    rows: list[CatalogRow]
    rejects: list[RejectedRecord]
    unreadable_types: dict[str, int] = field(default_factory=dict)
    """The number of a directory's files that are not images in a known format, by suffix."""
    id_column: str | None = None
    column_names: tuple[str, ...] = ()
    """The keys of each row's `values`: all columns but the image's."""
    description: list[str] = field(default_factory=list)


@explain_database_errors()
def open_catalog(
    data: str | StoragePath,
    images: str | None = None,
    columns: Columns = Columns(),  # noqa: B008
    *,
    id_column: str | None = None,
    exclude: Sequence[str] = (),
    encoding: str | None = None,
) -> Catalog:
    """Return the images of the directory or table `data`, even if there are none. The arguments are open_source's.

    The default `id_column` is the first of id, image_id, sku, product_id and item_id. Without one, an image's id is
    its relative path.
    """
    location = StoragePath.from_uri(data)
    options = ReaderOptions.from_arguments(images, replace(columns, is_caption_required=False), exclude, encoding)
    if location.is_dir():
        if images or id_column or columns.image or columns.caption:
            raise StructclipError(f"--images and the column options need a caption file, and {location} is a directory")
        return _list_directory(location, options)
    if not location.exists():
        raise StructclipError(f"{location} does not exist: check --data")
    if not isinstance(table := parse_data_file(location, options), Table):
        raise StructclipError(
            f"{location} contains the images themselves: give a directory of images, or a table of image paths"
        )
    return _read_table(table, location, options, id_column)


def _list_directory(directory: StoragePath, options: ReaderOptions) -> Catalog:
    rows, rejects = [], []
    unreadable_types: Counter[str] = Counter()
    for entry in sorted(FileIndex(options.exclude).walk_files(directory), key=get_sort_key):
        name = get_relative_name(entry.path, directory) or "./"
        if isinstance(entry, SkippedEntry):
            kind: RejectKind = "image" if entry.is_error else "skipped"
            rejects.append(RejectedRecord(name, entry.reason, None, kind))
        elif has_image_suffix(name):
            rows.append(CatalogRow(name, build_image_file(entry, directory), (), {}))
        else:
            unreadable_types[get_file_type(name)] += 1
            rejects.append(RejectedRecord(name, "files of this type cannot be read", None, "skipped"))
    return Catalog(directory, rows, rejects, dict(unreadable_types.most_common()))


def _read_table(table: Table, file: StoragePath, options: ReaderOptions, requested_id: str | None) -> Catalog:
    mapping = None if table.format == "COCO" else table.mapping
    names = (
        tuple(dict.fromkeys(name for name in mapping.all_names if name and name != mapping.image)) if mapping else ()
    )
    id_column = _select_id_column(mapping.all_names if mapping and requested_id else names, requested_id, file)
    parsed_rows, rejects = [], []
    for row in table.rows:
        path = extract_path(row) if isinstance(row, Row) else row
        if isinstance(path, RejectedRecord):
            rejects.append(path)
        elif isinstance(row, Row):
            cells = {name: cell for name, cell in (row.cells or {}).items() if cell == cell and cell != ""}
            if not (row_id := _format_id(cells.get(id_column or ""))) and id_column:
                rejects.append(RejectedRecord(row.name, f"its {id_column} is empty"))
            else:
                captions = tuple(caption.text for caption in extract_captions(replace(row, split=None), []))
                parsed_rows.append((path, row_id, captions, {name: cells.get(name) for name in names}))

    resolver, base_directories = TableStore(options).get_resolver(file)
    paths = list(dict.fromkeys(path for path, *_ in parsed_rows))
    rule = resolver.select_rule(paths[:: 1 + len(paths) // SAMPLE_SIZE], paths, base_directories)
    rows: dict[tuple[str, str], CatalogRow] = {}
    for path, row_id, captions, values in parsed_rows:
        image = rule.resolve(path)
        if isinstance(image, UnresolvedImage) and "://" not in path:  # It keeps the name that its file had.
            location = resolver.root / (rule.missing_prefix + path.removeprefix(rule.extra_prefix))
            image = replace(image, name=get_relative_name(location.path, resolver.name_root))
        if is_excluded(image.name, resolver.name_root, options.exclude):
            rejects.append(RejectedRecord(image.name, EXCLUDED, None, "skipped"))
        elif first_row := rows.get(key := (row_id or image.name, image.name)):
            rows[key] = first_row._replace(captions=first_row.captions + captions)
        else:
            rows[key] = CatalogRow(key[0], image, captions, values)
    roles = f"image {mapping.image!r}; id {id_column or 'the path'!r}" if mapping else table.format
    description = [f"{file}: {roles}", f"  image paths: {rule.description}"]
    return Catalog(file, list(rows.values()), rejects, {}, id_column, names, description)


def _select_id_column(names: Sequence[str], requested: str | None, file: StoragePath) -> str | None:
    if requested is None:
        names_by_key = {normalize_column_name(name): name for name in names}
        return next((names_by_key[alias] for alias in _ID_ALIASES if alias in names_by_key), None)
    if not (matches := match_columns("caption", names, Columns(caption=requested))):
        raise StructclipError(
            f"--id-column: {file} has no column {requested!r}; it has {format_values(names) or 'none'}"
        )
    return matches[0]


def _format_id(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():  # Spreadsheets and pandas store integers as floats.
        cell = int(cell)
    return "" if cell is None else str(cell).strip().encode(errors="replace").decode()
