"""Bring stores up to date with a catalog, by embedding only its new and changed images."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from structclip.errors import StructclipError
from structclip.progress import log_progress
from structclip.search.catalog import Catalog
from structclip.search.embedding import Embedder
from structclip.search.metadata import StoreMetadata
from structclip.search.rows import Versions
from structclip.sources import RejectedRecord
from structclip.storage import StoragePath

# An interruption loses at most this much work.
COMMIT_SECONDS = 15.0
_COMMIT_BYTES = 2**28


class Store(Protocol):
    """Rows with distinct ids. Each `append` is atomic."""

    directory: StoragePath
    metadata: StoreMetadata

    def read_versions(self) -> Versions: ...

    def append(self, rows: pa.Table) -> None: ...

    def remove(self, ids: Sequence[str]) -> None: ...


@dataclass(frozen=True)
class UpdateSummary:
    """Counts of images. A changed image counts as embedded, and not as removed."""

    embedded_count: int
    unchanged_count: int
    removed_count: int
    rejects: list[RejectedRecord]

    def check_has_images(self, source: StoragePath) -> None:
        """Raise a StructclipError if every image of `source` was rejected."""
        if not self.embedded_count + self.unchanged_count:
            name, reason = self.rejects[0].name, self.rejects[0].reason
            raise StructclipError(f"no image in {source} can be read; the first is {name}: {reason}")


def update_stores(stores: Sequence[Store], catalog: Catalog, embed: Embedder, with_patches: bool) -> UpdateSummary:
    """Leave each of `stores` with one current row for each readable image of `catalog`.

    Outdated rows are removed before any is added, so no interruption leaves two rows with one id.
    """
    versions = {image.id: image.version for image in catalog.images}
    current_ids, removed_ids = zip(*(_remove_outdated(store, catalog, versions) for store in stores), strict=True)
    pending = [image for image in catalog.images if not all(image.id in ids for ids in current_ids)]
    rejects: list[RejectedRecord] = []
    buffered: list[pa.Table] = []

    def commit() -> None:
        rows = pa.concat_tables(buffered)
        buffered.clear()
        for store, stored_ids in zip(stores, current_ids, strict=True):
            is_new = pa.array([image_id not in stored_ids for image_id in rows["id"].to_pylist()], pa.bool_())
            if len(new_rows := rows.filter(is_new)):
                store.append(new_rows)

    embedded_count, commit_time = 0, time.monotonic()
    try:
        for batch in embed(pending, with_patches) if pending else ():
            buffered.append(batch.rows)
            rejects += batch.rejects
            embedded_count += len(batch.rows)
            if embedded_count:
                log_progress("Embedding images", embedded_count + len(rejects), len(pending))
            is_full = sum(rows.nbytes for rows in buffered) >= _COMMIT_BYTES
            if is_full or time.monotonic() - commit_time >= COMMIT_SECONDS:
                commit()
                commit_time = time.monotonic()
    finally:
        if buffered:
            commit()
    removed_count = len(set().union(*removed_ids))
    return UpdateSummary(embedded_count, len(versions) - len(pending), removed_count, [*catalog.rejects, *rejects])


def _remove_outdated(store: Store, catalog: Catalog, versions: Versions) -> tuple[set[str], set[str]]:
    """Return the ids that stay in `store`, and the removed ids that `catalog` doesn't have."""
    stored = store.read_versions()
    if stored and store.metadata.source != str(catalog.source) and versions.keys().isdisjoint(stored):
        raise StructclipError(
            f"{store.directory} holds the images of {store.metadata.source}, and none of them has an id of "
            f"{catalog.source}: choose another directory, or search it without naming the images"
        )
    if outdated_ids := [image_id for image_id, version in stored.items() if versions.get(image_id) != version]:
        store.remove(outdated_ids)
    return stored.keys() - set(outdated_ids), stored.keys() - versions.keys()
