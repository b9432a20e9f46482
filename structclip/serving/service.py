"""The loaded models and indexes behind the HTTP API."""

from __future__ import annotations

import functools
import io
import json
import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from PIL import Image

from structclip.errors import StructclipError, replace_control_characters
from structclip.images import ImageFile, decode_image
from structclip.inference.model import InferenceModel
from structclip.search.changes import list_catalog_images
from structclip.search.index import SearchIndex
from structclip.search.rows import RowFields
from structclip.sources import Catalog, CatalogRow

logger = logging.getLogger(__name__)

POLL_SECONDS = 10.0
_CACHED_THUMBNAILS = 256
_MAX_LISTED_VALUES = 50
_WARM_UP_QUERY = "a red cup on a table"


class Service:
    """`index` is None if the server has no images. With `read_catalog`, it follows that catalog."""

    def __init__(
        self,
        model: InferenceModel,
        index: SearchIndex | None = None,
        baseline_model: InferenceModel | None = None,
        read_catalog: Callable[[], Catalog] | None = None,
        **update_options: Any,
    ) -> None:
        self.model, self.index, self._read_catalog, self._update_options = model, index, read_catalog, update_options
        self._listed_rows: list[RowFields] | None = None
        self._baseline_rows: list[RowFields] | None = None
        self._render_row = functools.lru_cache(_CACHED_THUMBNAILS)(self._render_uncached_row)
        is_shared = index is not None and baseline_model and baseline_model.image_fingerprint == index.image_fingerprint
        if baseline_model and is_shared:  # frees the baseline's copy
            baseline_model.backbone.module.visual = model.backbone.module.visual
        self._update_index()
        self.baseline = None
        if index is not None and baseline_model:
            self.baseline = (
                index.with_model(baseline_model) if is_shared else SearchIndex(baseline_model, scoring="global")
            )
            self._update_baseline()
        # Loads the tokenizers, the parser and the vector index, which the first request would wait for.
        model.score(Image.new("RGB", (8, 8)), _WARM_UP_QUERY)
        if index is not None:
            index.search(_WARM_UP_QUERY)

    def refresh_indexes(self) -> None:
        """Update the index if the catalog has changed since the last call, and then the baseline's."""
        try:
            self._update_index()
        finally:
            self._update_baseline()

    def refresh_until(self, stopped: threading.Event) -> None:
        """Call `refresh_indexes` at intervals. A failure is logged once, and the server keeps its rows."""
        logged_message = ""
        while not stopped.wait(POLL_SECONDS):
            try:
                self.refresh_indexes()
                logged_message = ""
            except Exception as error:
                if logged_message != (message := replace_control_characters(str(error))):
                    is_expected = isinstance(error, StructclipError | OSError)
                    logger.warning("The index can't be updated: %s", message, exc_info=not is_expected)
                    logged_message = message

    def list_column_values(self) -> dict[str, list[Any]]:
        """Return the distinct values of each column that a filter can name, or none if they are many."""
        values: dict[str, dict[Any, None]] = defaultdict(dict, id={})
        for cells in self.index.store.read(lambda snapshot: snapshot.catalog_values) if self.index is not None else ():
            for name, cell in cells.items():
                if len(distinct := values[name]) <= _MAX_LISTED_VALUES and isinstance(cell, str | int | float):
                    distinct[cell] = None
        return {name: list(found) if len(found) <= _MAX_LISTED_VALUES else [] for name, found in values.items()}

    def render_thumbnail(self, row_id: str, path: str | None, size: int) -> bytes | None:
        """Return a JPEG of the photograph `path` of `row_id`, by default its first, or None if no row has it."""
        rows = [] if self.index is None else self.index.get_rows(row_id)
        return next((self._render_row(row, size) for row in rows if path in (None, row.path)), None)

    def _render_uncached_row(self, row: RowFields, size: int) -> bytes:
        assert self.index is not None
        return render_jpeg(ImageFile(row.id, self.index.store.resolve_path(row.path)).read(), size)

    def _update_index(self) -> None:
        if self.index is not None and self._read_catalog:
            catalog = self._read_catalog()
            if (rows := [fields for fields, _ in list_catalog_images(catalog)]) != self._listed_rows:
                self._listed_rows = None  # the update may fail after changing the index
                self.index.update(catalog, **self._update_options).log_warnings()
                self._listed_rows = rows

    def _update_baseline(self) -> None:
        """A baseline with another image tower has an index of its own, whose catalog is the rows of `index`."""
        if self.index is None or self.baseline is None:
            return
        store = self.index.store
        is_shared = self.baseline.image_fingerprint == self.index.image_fingerprint
        if not is_shared and (rows := self.index.get_rows()) != self._baseline_rows:
            logger.info("Updating the index of %s; --baseline none avoids it.", self.baseline.model.name)
            files = (ImageFile(row.id, store.resolve_path(row.path), None, row.size_and_mtime) for row in rows)
            listed = [CatalogRow(r.id, f, (), json.loads(r.columns or "{}")) for r, f in zip(rows, files, strict=True)]
            self._baseline_rows = None
            self.baseline.update(Catalog(store.directory, listed, []), prune=True)
            self._baseline_rows = rows


def render_jpeg(data: bytes, size: int) -> bytes:
    """Encode the image file `data` again, so that a browser can show any format and never gets its metadata."""
    image = decode_image(data, size * 2 // 3, reduce=True)
    image.thumbnail((size, size))
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return buffer.getvalue()
