"""Parse JSON and JSON Lines caption files."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any

from structclip.sources.coco import parse_coco, parse_karpathy
from structclip.sources.columns import map_columns, match_columns
from structclip.sources.errors import MalformedFileError, NoCaptionsError, format_values
from structclip.sources.records import Columns, RejectedRecord
from structclip.sources.tables import Table, build_table, join_splits
from structclip.sources.text import TextLines, read_text, split_lines
from structclip.storage import StoragePath

_MAX_NESTING_DEPTH = 3
_HEAD_BYTES = 2**20
_KEY_COLUMN = "(key)"


def parse_json(file: StoragePath, requested: Columns, encoding: str | None) -> Table:
    """Parse `file`: JSON Lines, a list of records, or an object that contains the records."""
    if _is_json_lines(file):
        return replace(_parse_json_lines(TextLines.open(file, encoding), file, requested), is_streamed=True)
    if not (text := read_text(file, encoding)) or text.isspace():
        raise NoCaptionsError(f"{file} is empty")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        lines = split_lines(text)
        if file.suffix == ".json" and not isinstance(try_parse_json(next(filter(str.strip, lines))), dict):
            raise MalformedFileError(f"{file} is not valid JSON: {error}") from None
        return _parse_json_lines(lines, file, requested)
    if isinstance(document, dict):
        return _parse_object(document, text, file, requested)
    return _parse_list(document if isinstance(document, list) else [document], file.name, file, requested)


def _parse_json_lines(lines: Iterable[str], file: StoragePath, requested: Columns) -> Table:
    """Parse `lines`, the contents of `file`. They are iterated twice, because any record may add a column."""

    def generate_records() -> Iterator[tuple[str, Any]]:
        prefix = f"{file.name} line"
        texts = ((number, line.rstrip().removesuffix(",")) for number, line in enumerate(lines, 1))
        return ((f"{prefix} {number}", try_parse_json(text)) for number, text in texts if text)

    return _parse_records("JSON Lines", generate_records, file, requested)


def _is_json_lines(file: StoragePath) -> bool:
    """Return whether the first lines of `file` prove that it is JSON Lines, which needs no size limit."""
    with file.open() as stream:
        lines = filter(str.strip, split_lines(stream.read(_HEAD_BYTES).decode("utf-8-sig", "replace")))
    # In a single JSON document, a comma separates two objects.
    are_objects = [isinstance(try_parse_json(line), dict) for line in islice(lines, 20)]
    return any(map(all, pairwise(are_objects))) and (file.suffix != ".json" or are_objects[0])


def try_parse_json(text: str) -> object:
    """Return the JSON value in `text`, or None if it is invalid."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _parse_object(document: dict[str, Any], text: str, file: StoragePath, requested: Columns) -> Table:
    images, annotations = document.get("images"), document.get("annotations")
    if images == []:
        raise NoCaptionsError(f"{file} lists no images")
    if isinstance(images, list) and (image_keys := _collect_keys(images)):
        if isinstance(annotations, list):
            return parse_coco(images, annotations, file, requested)
        if "sentences" in image_keys and "filename" in image_keys:
            return parse_karpathy(images, file)
        if "id" in image_keys and "file_name" in image_keys and not _has_required_columns(image_keys, requested):
            raise NoCaptionsError(f"{file} lists images without captions")

    has_records = isinstance(images, list) and _collect_keys(images)
    if not has_records and _has_required_columns(list(document), requested):
        return _parse_list(_transpose_columns(document, file, requested), file.name, file, requested)
    record_lists = dict(_find_record_lists(document))
    if tables := {
        key: _parse_list(items, f"{file.name} {key}", file, requested)
        for key, items in record_lists.items()
        if _has_required_columns(_collect_keys(items), requested)
    }:
        reason, unused_keys = "the list has no image and caption columns", sorted(record_lists.keys() - tables.keys())
        skipped = [RejectedRecord(f"{file.name} {key}", reason, None, "skipped") for key in unused_keys]
        message = f"{file} has records under more than one key ({format_values(list(tables))}): keep one"
        return join_splits(tables, skipped, message)
    is_keyed = len(record_lists) == len(document) > 1 or not record_lists
    if is_keyed and not any(match_columns(role, list(document), requested) for role in ("image", "caption")):
        return _parse_keyed_object(text, file, requested)
    # The file is unusable. The columns of its longest list give the most helpful error.
    return _parse_list(max(record_lists.values(), key=len, default=[document]), file.name, file, requested)


def _transpose_columns(document: dict[str, Any], file: StoragePath, requested: Columns) -> list[Any]:
    """Return the rows of a column-oriented object, as pandas writes it, or else `document` as the only row."""
    image_cells = document[match_columns("image", list(document), requested)[0]]
    if not isinstance(image_cells, list | dict) or (isinstance(image_cells, list) and len(image_cells) == 1):
        return [document]
    columns: dict[str, Any] = {name: cells for name, cells in document.items() if isinstance(cells, type(image_cells))}
    if isinstance(image_cells, dict):
        indices = {index: None for cells in columns.values() for index in cells}
        return [{name: cells.get(index) for name, cells in columns.items()} for index in indices]
    if any(len(cells) != len(image_cells) for cells in columns.values()):
        raise MalformedFileError(f"{file} has lists of different lengths under {format_values(list(columns))}")
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _find_record_lists(document: dict[str, Any], depth: int = _MAX_NESTING_DEPTH) -> Iterator[tuple[str, list[Any]]]:
    for key, value in document.items():
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            yield key, value
        elif isinstance(value, dict) and depth > 1:
            yield from ((f"{key}.{inner_key}", items) for inner_key, items in _find_record_lists(value, depth - 1))


def _parse_keyed_object(text: str, file: StoragePath, requested: Columns) -> Table:
    """Parse an object that maps each image name, or each id, to a record or to captions."""
    pairs: list[tuple[str, Any]] = []

    def keep_last_pairs(object_pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal pairs
        pairs = object_pairs
        return dict(object_pairs)

    # The outermost object is parsed last. Its pairs include repeated keys, which a dict would drop.
    json.loads(text, object_pairs_hook=keep_last_pairs)
    records = [value if isinstance(value, dict) else {"caption": value} for _, value in pairs]
    if not any(isinstance(value, dict) for _, value in pairs):
        requested = Columns()
    if not requested.image and not match_columns("image", _collect_keys(records), requested):
        records = [{_KEY_COLUMN: key, **record} for (key, _), record in zip(pairs, records, strict=True)]
        requested = replace(requested, image=_KEY_COLUMN)
    return _parse_list(records, file.name, file, requested)


def _parse_list(items: list[Any], name_prefix: str, file: StoragePath, requested: Columns) -> Table:
    records = [(f"{name_prefix} item {number}", item) for number, item in enumerate(items, 1)]
    return _parse_records("JSON", records.__iter__, file, requested)


def _parse_records(
    format_name: str, generate_records: Callable[[], Iterator[tuple[str, Any]]], file: StoragePath, requested: Columns
) -> Table:
    keys = _collect_keys(record for _, record in generate_records())
    if not keys:
        error_type = MalformedFileError if next(generate_records(), None) else NoCaptionsError
        raise error_type(f"{file} contains no JSON objects")
    items = (
        (name, record) if isinstance(record, dict) else RejectedRecord(name, "not a JSON object", None, "caption")
        for name, record in generate_records()
    )
    return build_table(format_name, items, map_columns(keys, requested, file))


def _collect_keys(items: Iterable[Any]) -> list[str]:
    return list({key: None for item in items if isinstance(item, dict) for key in item})


def _has_required_columns(names: Sequence[str], requested: Columns) -> bool:
    return all(match_columns(role, names, requested) for role in requested.required_roles)
