"""Build, update and open indexes, and write the output of `embed`."""

from __future__ import annotations

import functools
import logging
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from structclip.errors import StructclipError, replace_control_characters
from structclip.inference.model import InferenceModel
from structclip.output_lock import lock_output_directory
from structclip.search.cache import get_cached_index_directory, record_embed_output, reuse_embed_output
from structclip.search.catalog import Catalog
from structclip.search.embedding import Embedder, embed_images
from structclip.search.index import ImageIndex
from structclip.search.metadata import EMBEDDINGS_INDEX_DIRECTORY, StoreMetadata, is_index, resolve_index_directory
from structclip.search.parquet_store import ParquetStore
from structclip.search.update import UpdateSummary, update_stores
from structclip.storage import StoragePath

logger = logging.getLogger(__name__)

REJECTS_FILE = "_rejects.jsonl"


def write_embeddings(model: InferenceModel, catalog: Catalog, directory: StoragePath, embed: Embedder) -> UpdateSummary:
    """Update the Parquet files in `directory`, its index and its list of rejects. `embed` runs the tower of `model`."""
    requested = StoreMetadata.from_model(model, catalog.source)
    index_directory = directory / EMBEDDINGS_INDEX_DIRECTORY
    with lock_output_directory(directory):
        parquet_store = ParquetStore(directory, requested)
        with _lock_index(index_directory):
            index = ImageIndex.open(index_directory, requested)
            with suppress(OSError):  # a job may have no writable cache
                record_embed_output(index)
            summary = update_stores([parquet_store, index], catalog, embed, index.metadata.has_patches)
            rejects = ({"name": reject.name, "reason": reject.reason} for reject in summary.rejects)
            (directory / REJECTS_FILE).write_json_lines(rejects)
            index.optimize()
    summary.check_has_images(catalog.source)
    return summary


def update_index(model: InferenceModel, catalog: Catalog, directory: StoragePath | None = None) -> ImageIndex:
    """Return the index in `directory`, by default in the user's cache, after bringing it up to date with `catalog`.

    Each file that can't be read is logged as a warning.
    """
    requested = StoreMetadata.from_model(model, catalog.source)
    directory = resolve_index_directory(directory) if directory else get_cached_index_directory(requested)
    embed = reuse_embed_output(functools.partial(embed_images, model.backbone), requested)
    with _lock_index(directory):
        index = ImageIndex.open(directory, requested)
        summary = update_stores([index], catalog, embed, index.metadata.has_patches)
        index.optimize()
    summary.check_has_images(catalog.source)
    for reject in summary.rejects:
        logger.warning("%s", replace_control_characters(f"Skipped {reject.name}: {reject.reason}"))
    return index


def open_index(model: InferenceModel, directory: StoragePath) -> ImageIndex:
    """Return the index, or that of the output of `embed`, in `directory`. Nothing is listed or written."""
    if not is_index(directory):
        raise StructclipError(f"{directory} is neither an index nor an output of embed")
    return ImageIndex.open(resolve_index_directory(directory), StoreMetadata.from_model(model, directory))


def _lock_index(directory: StoragePath) -> AbstractContextManager[Any]:
    """Two writers would add the same rows twice. On a disk the second waits, so that searches can run in parallel."""
    return FileLock(Path(directory.path, ".lock")) if directory.is_local else lock_output_directory(directory)
