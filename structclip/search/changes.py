"""Compare a catalog with the stored rows: which images need embedding, and which rows may be removed."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from structclip.images import ImageFile, InvalidImageError
from structclip.images.files import compute_content_hash
from structclip.inference.model import InferenceModel
from structclip.search.rows import TOWER_INPUT, WHOLE_IMAGE, RowFields
from structclip.sources import Catalog
from structclip.storage import map_concurrently

# Without `prune`, an update removes the larger of these at most, and never more rows than remain.
MAX_REMOVED_COUNT, MAX_REMOVED_FRACTION = 5, 0.1
_HASH_THREADS = 8

ListedImage = tuple[RowFields, ImageFile]
StoredRows = dict[int, RowFields]


@dataclass
class UpdatePlan:
    """`copies` take the features of a stored row id, `moved_count` of them from another key. `pending` need a tower."""

    copies: list[tuple[RowFields, int]] = field(default_factory=list)
    moved_count: int = 0
    pending: list[ListedImage] = field(default_factory=list)


def list_catalog_images(catalog: Catalog) -> list[ListedImage]:
    """Return the rows of `catalog` whose files exist."""
    return [(RowFields.from_catalog_row(r, r.image), r.image) for r in catalog.rows if isinstance(r.image, ImageFile)]


def plan_update(images: Sequence[ListedImage], stored: StoredRows, model: InferenceModel) -> UpdatePlan:
    """A file is read only if its status has changed, and is embedded only if no row has its content."""
    areas = {WHOLE_IMAGE, *([TOWER_INPUT] if model.backbone.spec.preprocess["resize_mode"] == "squash" else [])}
    usable = {i: row for i, row in stored.items() if row.patch_area in areas or not model.network.uses_patches}
    ids_by_key = {row.key: row_id for row_id, row in usable.items()}
    ids_by_hash = {row.content_hash: row_id for row_id, row in usable.items() if row.content_hash}
    sizes = {row.file_size for row in usable.values()}
    plan, uncertain = UpdatePlan(), list[ListedImage]()
    for fields, file in images:
        old = usable.get(row_id := ids_by_key.get(fields.key, -1))
        if not old or old.file_version != fields.file_version:
            (uncertain if fields.file_size in sizes else plan.pending).append((fields, file))
        elif old.columns != fields.columns:
            plan.copies.append((fields._replace(content_hash=old.content_hash), row_id))
    hashes = map_concurrently(_hash_file, (file for _, file in uncertain), _HASH_THREADS)
    for (fields, file), content_hash in zip(uncertain, hashes, strict=True):
        old = usable.get(row_id := ids_by_key.get(fields.key, -1))
        # A row of format 1 has no hash, and is current by that format's rule.
        is_same = old and (
            old.content_hash == content_hash if old.content_hash else old.size_and_mtime == fields.size_and_mtime
        )
        if content_hash and (is_same or content_hash in ids_by_hash):
            source = row_id if is_same else ids_by_hash[content_hash]
            plan.copies.append((fields._replace(content_hash=content_hash), source))
            plan.moved_count += not is_same
        else:
            plan.pending.append((fields, file))
    return plan


def find_unlisted_rows(stale: StoredRows, current: Sequence[RowFields], catalog: Catalog) -> StoredRows:
    """Return those of `stale` that no unreadable file, row or directory of `catalog` may stand for."""
    keys = {row.key for row in current}
    unreadable = [row for row in catalog.rows if (row.id, str(getattr(row.image, "location", ""))) not in keys]
    names = {row.id for row in unreadable} | {r.name.rstrip("/") for r in catalog.rejects if r.kind != "skipped"}
    # Without an id column, the id is the resolved path, which may differ from the cell in directory, case and suffix.
    stems = set() if catalog.id_column else {_get_stem(r.id) for r in unreadable if not isinstance(r.image, ImageFile)}
    return {
        row_id: row
        for row_id, row in stale.items()
        if names.isdisjoint([row.id, *map(str, PurePosixPath(row.id).parents)]) and _get_stem(row.id) not in stems
    }


def select_removable_rows(unlisted: StoredRows, current: Sequence[RowFields]) -> set[int]:
    """Return those of `unlisted` that were moved or deleted. Many rows or a whole directory may be a lost mount."""
    hashes, directories = {row.content_hash for row in current} - {""}, {posixpath.dirname(r.path) for r in current}
    moved = {row_id for row_id, row in unlisted.items() if row.content_hash in hashes}
    deleted = unlisted.keys() - moved
    if len(vanished := {i for i in deleted if posixpath.dirname(unlisted[i].path) not in directories}) > 1:
        deleted -= vanished
    limit = min(len(current), max(MAX_REMOVED_COUNT, MAX_REMOVED_FRACTION * (len(current) + len(deleted))))
    return moved | deleted if len(deleted) <= limit else moved


def _hash_file(file: ImageFile) -> str:
    with suppress(InvalidImageError):  # embedding it reports the reason
        return compute_content_hash(file.read())
    return ""


def _get_stem(path: str) -> str:
    return PurePosixPath(path).stem.casefold()
