"""Bring an index up to date with a catalog. Rows are added before any is deleted, so a failed update loses none."""

from __future__ import annotations

import dataclasses
import functools
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from filelock import FileLock

from structclip.errors import StructclipError, replace_control_characters
from structclip.images import ImageFile
from structclip.images.files import compute_content_hash
from structclip.inference.embedding import Runner, embed_images
from structclip.inference.model import InferenceModel
from structclip.output_lock import lock_output_directory
from structclip.progress import log_progress
from structclip.search import changes
from structclip.search.metadata import CorruptIndexError, IndexMetadata, resolve_index_directory
from structclip.search.rows import build_rows
from structclip.search.store import RowStore
from structclip.sources import Catalog, RejectedRecord
from structclip.storage import StoragePath

logger = logging.getLogger(__name__)

# An interruption loses at most this much work.
COMMIT_SECONDS = 15.0
_COMMIT_BYTES = 2**28
_ROWS_PER_TASK = 512
_LOGGED_REJECT_COUNT = 10


@dataclass
class UpdateSummary:
    """Counts of rows. `kept_count` rows have no readable file and were not removed, and `warnings` say why."""

    embedded_count: int = 0
    unchanged_count: int = 0
    removed_count: int = 0
    kept_count: int = 0
    rejects: list[RejectedRecord] = field(default_factory=list)
    skipped: list[RejectedRecord] = field(default_factory=list)
    """The files and directories that are hidden, excluded, or of a type that can't be read."""
    warnings: list[str] = field(default_factory=list)

    def log_warnings(self) -> None:
        """Log the first rejects, and then `warnings`."""
        lines = [f"Skipped {reject.name}: {reject.reason}" for reject in self.rejects[:_LOGGED_REJECT_COUNT]]
        if (count := len(self.rejects) - _LOGGED_REJECT_COUNT) > 0:
            lines.append(f"Skipped {count:,} more")
        for line in [*lines, *self.warnings]:
            logger.warning("%s", replace_control_characters(line))

    def check_has_images(self, source: StoragePath) -> None:
        """Raise a StructclipError unless an image of `source` has a current row."""
        if not self.embedded_count + self.unchanged_count:
            first = f"; the first is {self.rejects[0].name}: {self.rejects[0].reason}" if self.rejects else ""
            kept = f", and all {self.kept_count:,} stored rows are kept" if self.kept_count else ""
            raise StructclipError(f"{source} has no image that can be read{kept}{first}")


@contextmanager
def open_for_update(
    directory: StoragePath, requested: IndexMetadata, write_parquet: bool, replace_catalog: bool, summary: UpdateSummary
) -> Iterator[RowStore]:
    """Lock the index in `directory`, and yield it. One that is missing or corrupt is created as `requested`."""
    with ExitStack() as stack:
        # On a disk, a second search waits for the first one's update. Every other second writer is refused.
        if write_parquet or not directory.is_local:
            stack.enter_context(lock_output_directory(directory))
        else:
            stack.enter_context(FileLock(Path(resolve_index_directory(directory).path, ".lock")))
        stored = None
        try:
            stored = IndexMetadata.read(directory)
        except CorruptIndexError as error:
            summary.warnings.append(f"{error.description}, and the index is rebuilt")
        metadata = stored or requested
        metadata.check_image_tower(requested.image_fingerprint, requested.model, directory)
        if replace_catalog:
            metadata = dataclasses.replace(metadata, source=requested.source)
        metadata.check_catalog(requested.source, directory)
        if stored is None:
            RowStore.delete_table(directory)
        metadata.write(directory, write_parquet)
        store = RowStore(directory, metadata)
        try:
            store.prepare_table()
        except CorruptIndexError as error:
            summary.warnings.append(f"{error.description}, and is rebuilt")
            RowStore.delete_table(directory)
            store.prepare_table()
        yield store


def update_rows(
    store: RowStore,
    catalog: Catalog,
    model: InferenceModel,
    summary: UpdateSummary,
    prune: bool,
    batch_size: int,
    run: Runner,
) -> None:
    """Give `store` a current row for each readable image of `catalog`, and add the outcome to `summary`."""
    images = changes.list_catalog_images(catalog)
    plan = changes.plan_update(images, store.load_snapshot().get_fields(), model)
    unresolved = (row.image for row in catalog.rows if not isinstance(row.image, ImageFile))
    summary.rejects += dict.fromkeys(RejectedRecord(image.name, image.reason) for image in unresolved)
    _add_rows(store, _iter_new_rows(store, plan, model, summary, batch_size, run))
    for reject in catalog.rejects:
        (summary.skipped if reject.kind == "skipped" else summary.rejects).append(reject)
    if types := ", ".join(f"{count:,} {suffix}" for suffix, count in catalog.unreadable_types.items()):
        summary.warnings.append(f"Skipped the files of types that can't be read: {types}")

    snapshot, versions = store.load_snapshot(), {fields.key: fields.file_version for fields, _ in images}
    stored = snapshot.get_fields()
    current = [row for row in stored.values() if versions.get(row.key) == row.file_version]
    stale = {row_id: row for row_id, row in stored.items() if versions.get(row.key) != row.file_version}
    unlisted = changes.find_unlisted_rows(stale, current, catalog)
    removed = set(unlisted) if prune and current else changes.select_removable_rows(unlisted, current)
    store.delete_rows([*snapshot.replaced_row_ids, *removed])
    store.optimize(len(plan.copies) + len(plan.pending) + len(removed))

    store.stale_keys = {row.key for row_id, row in stale.items() if row_id not in removed}
    summary.unchanged_count = len(current) - summary.embedded_count
    summary.removed_count, summary.kept_count = len(removed), len(store.stale_keys)
    if count := len(stale) - len(unlisted):
        summary.warnings.append(f"Kept {count:,} rows whose images are listed but can't be read")
    if kept := unlisted.keys() - removed:
        summary.warnings.append(
            f"Kept {len(kept):,} of {len(stored):,} rows whose images {catalog.location} no longer lists, such as "
            f"{stored[min(kept)].path}: mount their share, or give --prune to remove them"
        )


def _iter_new_rows(
    store: RowStore,
    plan: changes.UpdatePlan,
    model: InferenceModel,
    summary: UpdateSummary,
    batch_size: int,
    run: Runner,
) -> Iterator[pa.Table]:
    snapshot, completed_count = store.load_snapshot(), 0
    for start in range(0, len(plan.copies), _ROWS_PER_TASK):
        fields, sources = zip(*plan.copies[start : start + _ROWS_PER_TASK], strict=True)
        yield build_rows(fields, snapshot.read_features(sources, model))
    summary.embedded_count += plan.moved_count
    embed = functools.partial(_embed_rows, batch_size=batch_size)
    for rows, rejects in run(embed, model, plan.pending, _ROWS_PER_TASK):
        summary.rejects += rejects
        summary.embedded_count += len(rows)
        completed_count += len(rows) + len(rejects)
        if summary.embedded_count:  # a rerun that only retries bad files shows no progress
            log_progress("Embedding images", completed_count, len(plan.pending))
        yield rows


@dataclass(frozen=True)
class _HashedFile(ImageFile):
    """Records the hash of the bytes that are embedded, which a second read might not return."""

    hashes: list[str] = field(default_factory=list, compare=False)

    def read(self) -> bytes:
        data = super().read()
        self.hashes.append(compute_content_hash(data))
        return data


def _embed_rows(
    model: InferenceModel, items: Sequence[changes.ListedImage], batch_size: int
) -> Iterator[tuple[pa.Table, list[RejectedRecord]]]:
    files = [_HashedFile(file.name, file.location) for _, file in items]
    for batch in embed_images(model, files, batch_size, model.backbone.spec.max_input_side):
        fields = [items[index][0]._replace(content_hash=files[index].hashes[-1]) for index in batch.indices]
        rejects = [RejectedRecord(files[index].name, reason) for index, reason in batch.errors.items()]
        yield build_rows(fields, batch.features), rejects


def _add_rows(store: RowStore, batches: Iterator[pa.Table]) -> None:
    buffered: list[pa.Table] = []
    commit_time = time.monotonic()
    try:
        for rows in filter(len, batches):
            buffered.append(rows)
            if sum(t.nbytes for t in buffered) >= _COMMIT_BYTES or time.monotonic() - commit_time >= COMMIT_SECONDS:
                store.add_rows(pa.concat_tables(buffered))
                buffered, commit_time = [], time.monotonic()
    finally:
        if buffered:
            store.add_rows(pa.concat_tables(buffered))
