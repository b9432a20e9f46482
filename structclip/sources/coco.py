"""Parse COCO caption annotations and Karpathy's split files."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from structclip.credentials import redact_uri
from structclip.images.lookup import normalize_path
from structclip.sources.columns import map_columns, match_columns
from structclip.sources.errors import NoCaptionsError, format_values
from structclip.sources.records import Columns, RejectedRecord
from structclip.sources.rows import Row
from structclip.sources.splits import SPLIT_NAMES
from structclip.sources.tables import Table
from structclip.storage import StoragePath

_IMAGE_DIRECTORY = re.compile(r"(?:train|val)20\d\d")


def get_coco_directory(file: StoragePath) -> str | None:
    """Return the image directory of an official annotation file: val2017 for captions_val2017.json."""
    match = _IMAGE_DIRECTORY.fullmatch(file.stem.removeprefix("captions_"))
    return match[0] if match else None


def parse_coco(images: list[Any], annotations: list[Any], file: StoragePath, requested: Columns) -> Table:
    """Join `annotations` to `images` by id."""
    names = list({key: None for annotation in annotations if isinstance(annotation, dict) for key in annotation})
    # The column options apply to every --data, so one that this file lacks belongs to another source.
    columns = Columns(caption=requested.caption if match_columns("caption", names, requested) else None)
    if not match_columns("caption", names, columns):
        raise NoCaptionsError(f"{file} has no captions among its annotations: give COCO's captions_*.json")
    mapping = replace(map_columns(names, columns, file, ["caption"]), image="image_id")

    def generate_rows() -> Iterator[Row | RejectedRecord]:
        images_by_id: dict[str, dict[str, Any]] = defaultdict(dict)
        for number, image in enumerate(images, 1):
            if isinstance(image, dict) and image.get("id") is not None:
                images_by_id[str(image["id"])][normalize_path(image.get("file_name", image.get("filename")))] = image
            else:
                yield RejectedRecord(f"{file.name} image {number}", "not a JSON object with an id")
        unannotated = dict(images_by_id)
        for number, annotation in enumerate(annotations, 1):
            if not isinstance(annotation, dict):
                yield RejectedRecord(f"{file.name} annotation {number}", "not a JSON object", None, "caption")
                continue
            row = mapping.build_row(f"{file.name} annotation {annotation.get('id', number)}", annotation)
            image_id = str(annotation.get("image_id"))
            unannotated.pop(image_id, None)
            matches = images_by_id.get(image_id, {})
            if isinstance(row, RejectedRecord):
                yield row
            elif len(matches) == 1:
                [(row.image, image)] = matches.items()
                row.split = row.split or SPLIT_NAMES.get(str(image.get("split")).lower())
                yield row
            else:
                subject = f"more than one image ({format_values(list(matches), 2)})" if matches else "no image"
                yield RejectedRecord(row.name, f"{subject} has the id {redact_uri(image_id)[:40]}", None, "caption")
        for matches in unannotated.values():
            for path in matches:
                yield RejectedRecord(redact_uri(path), f"{file.name} has no annotation for the image", None, "skipped")

    return Table("COCO", generate_rows(), mapping)


def parse_karpathy(images: list[Any], file: StoragePath) -> Table:
    """Parse the `images` list of a file such as dataset_coco.json."""

    def generate_rows() -> Iterator[Row | RejectedRecord]:
        for number, image in enumerate(images, 1):
            name = f"{file.name} image {number}"
            if not isinstance(image, dict):
                yield RejectedRecord(name, "not a JSON object")
                continue
            directory, path = image.get("filepath"), image.get("filename")
            if isinstance(directory, str) and isinstance(path, str):
                path = posixpath.join(directory.strip(), path.strip())
            yield Row(name, path, [image.get("sentences")], split=image.get("split"))

    return Table("Karpathy", generate_rows())
