"""The rows of an index, in a LanceDB table on a disk or S3."""

from __future__ import annotations

import functools
import json
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from structclip.errors import StructclipError
from structclip.inference.model import InferenceModel
from structclip.model.features import ImageFeatures
from structclip.search.metadata import TABLE_DIRECTORY, CorruptIndexError, IndexMetadata, resolve_index_directory
from structclip.search.rows import TEXT_FIELDS, RowFields, build_schema, read_features
from structclip.storage import StoragePath

os.environ.setdefault("LANCEDB_LOG", "error")  # read on import; Lance's warnings are about its own API

import lancedb
from lancedb.expr import col
from lancedb.index import IvfRq

MIN_APPROXIMATE_ROWS = 20_000
"""A smaller index is searched exhaustively."""

_TABLE_NAME = TABLE_DIRECTORY.removesuffix(".lance")
_ROWS_PER_FRAGMENT = 16_384
_PROBED_FRACTION = 0.4
_READ_ATTEMPTS = 4
_MAX_VERSIONS = 16
# Lance raises the same types for a failing disk or network as for a corrupt file.
_STORAGE_FAILURE = re.compile(r"\(os error (?!2\)|22\))|S3 error(?!.*416 Range)|permission|timed out", re.IGNORECASE)

_Result = TypeVar("_Result")


class Snapshot:
    """One version of the table. `rows` has the `TEXT_FIELDS` of each (id, path), indexed by Lance's row id."""

    def __init__(self, table: Any, location: StoragePath) -> None:
        self.version, self._table, self._location = table.version, table, location
        names = [name for name in TEXT_FIELDS if name in table.schema.names]  # format 1 has only the first three
        stored = table.search().select(names).with_row_id(True).limit(None).to_arrow().to_pandas()
        stored = stored.set_index("_rowid").sort_index().reindex(columns=TEXT_FIELDS).astype(object).fillna("")
        # An update that was killed after adding a row has not deleted the row that it replaces.
        is_replaced = stored.duplicated(["id", "path"], keep="last")
        self.rows: pd.DataFrame = stored[~is_replaced]
        self.replaced_row_ids: list[int] = stored.index[is_replaced].tolist()

    @functools.cached_property
    def catalog_values(self) -> list[dict[str, Any]]:
        """The catalog's cells for each of `rows`."""
        return [json.loads(text or "{}") for text in self.rows["columns"]]

    def get_fields(self, row_ids: Sequence[int] | None = None) -> dict[int, RowFields]:
        rows = self.rows if row_ids is None else self.rows.loc[list(row_ids)]
        return {row_id: RowFields(*values) for row_id, *values in rows.itertuples(name=None)}

    def read_features(self, row_ids: Sequence[int], model: InferenceModel | None = None) -> ImageFeatures:
        """Return the embeddings of one or more `row_ids`, in that order, and the patches if `model` uses them."""
        patch_count = math.prod(model.backbone.patch_grid_size or [0]) if model and model.network.uses_patches else 0
        with _translate_errors(self._location):
            columns = ["embedding", "patches"] if patch_count else ["embedding"]
            rows = self._table.take_row_ids(sorted({*row_ids})).select(columns).with_row_id().to_arrow()
            return read_features(rows.take(pd.Index(rows["_rowid"].to_pylist()).get_indexer(row_ids)), patch_count)

    def find_nearest(self, embedding: np.ndarray, count: int, allowed: pd.Index) -> list[int]:
        """Return the `count` of the row ids `allowed` that have the highest cosine to the unit vector `embedding`."""
        total, count = len(self.rows) + len(self.replaced_row_ids), min(count, len(allowed))
        query = self._table.search(embedding, "embedding").distance_type("dot").select(["_distance"]).with_row_id(True)
        # A text is far from all images, so its neighbors are spread over many more partitions than an image's are.
        query = query.maximum_nprobes(0).minimum_nprobes(math.ceil(_PROBED_FRACTION * _get_partition_count(total)))
        # Lance returns a row ten times as fast as it parses one in a predicate, so the limit grows instead.
        limit = math.ceil(count * total / max(1, len(allowed)))
        while count:
            with _translate_errors(self._location):
                nearest = pd.Index(query.limit(limit).to_arrow()["_rowid"].to_numpy())
            if len(found := nearest[allowed.get_indexer(nearest) >= 0]) >= count or limit >= total:
                return found[:count].tolist()
            limit *= 2
        return []


class RowStore:
    """The table of the index, or of the output of `embed`, in `directory`. Writers must lock it."""

    def __init__(self, directory: StoragePath, metadata: IndexMetadata) -> None:
        self.directory, self.metadata = directory, metadata
        self.stale_keys: set[tuple[str, str]] = set()
        """The (id, path) of the rows that this process's last update kept without a readable file."""
        self._location = resolve_index_directory(directory) / TABLE_DIRECTORY
        self._snapshot: Snapshot | None = None
        self._buckets: dict[str, StoragePath] = {}
        self.add_bucket(directory)
        self._connect()

    def read(self, function: Callable[[Snapshot], _Result]) -> _Result:
        """Return `function` of the latest snapshot. It is called again if an update deletes the files that it reads."""
        for _ in range(_READ_ATTEMPTS - 1):
            with suppress(CorruptIndexError):
                return function(self.load_snapshot())
            self._connect()
        return function(self.load_snapshot())

    def load_snapshot(self) -> Snapshot:
        with _translate_errors(self._location):
            table, snapshot = self._open_table(), self._snapshot
            if snapshot is None or snapshot.version != table.version:
                snapshot = self._snapshot = Snapshot(table, self._location)
        return snapshot

    def resolve_path(self, path: str) -> StoragePath:
        """Return the file of a row's `path`. Each bucket is opened once."""
        if path.startswith("/") or "://" not in path:
            return StoragePath.from_uri(path)
        scheme, _, key = path.partition("://")
        if (bucket := key.partition("/")[0]) not in self._buckets:
            self._buckets[bucket] = StoragePath.from_uri(f"{scheme}://{bucket}")
        return replace(self._buckets[bucket], path=key)

    def add_bucket(self, location: StoragePath) -> None:
        """Make `resolve_path` use the credentials of `location` for its bucket."""
        self._buckets[location.path.partition("/")[0]] = location

    @staticmethod
    def delete_table(directory: StoragePath) -> None:
        (resolve_index_directory(directory) / TABLE_DIRECTORY).delete()

    def prepare_table(self) -> None:
        """Create the table or add the fields that format 1 lacks. Raises CorruptIndexError if a search would."""
        self._connect()  # Lance caches the files that it has read
        if not self._location.list_files(recursive=True):  # an object store may keep its empty directories
            self._database.create_table(_TABLE_NAME, schema=build_schema(self.metadata.embedding_dim))
        snapshot = self.load_snapshot()
        snapshot.find_nearest(np.ones(self.metadata.embedding_dim, np.float32), 1, snapshot.rows.index)
        table = self._open_table()
        if fields := [pa.field(name, pa.string()) for name in TEXT_FIELDS if name not in table.schema.names]:
            table.add_columns(fields)

    def add_rows(self, rows: pa.Table) -> None:
        self._open_table().add(rows)

    def delete_rows(self, row_ids: Sequence[int]) -> None:
        if row_ids:
            self._open_table().delete(col("_rowid").isin(row_ids))

    def optimize(self, changed_count: int) -> None:
        """Merge small files and free deleted rows, which changes the row ids, and build the vector index."""
        table = self._open_table()
        row_count = table.count_rows()
        if changed_count > row_count / 10 or len(table.list_versions()) > _MAX_VERSIONS:
            options = {"target_rows_per_fragment": _ROWS_PER_FRAGMENT, "batch_size": 256}
            # Readers of an old version retry, and keeping it can double the size.
            table.optimize(cleanup_older_than=timedelta(milliseconds=1), compaction_options=options)
        if row_count >= MIN_APPROXIMATE_ROWS and ["embedding"] not in [index.columns for index in table.list_indices()]:
            # With one bit, the nearest images to a text are too close together to tell apart.
            config = IvfRq("dot", _get_partition_count(row_count), num_bits=5, max_iterations=10, sample_rate=128)
            table.create_index("embedding", config=config)

    def _connect(self) -> None:
        parent = self._location.parent
        if not parent.exists():  # connecting would create it
            raise CorruptIndexError(self.directory, f"{parent.name} is missing")
        self._database = lancedb.connect(str(parent), storage_options=_get_storage_options(parent))
        self._snapshot = None

    def _open_table(self) -> Any:
        """The result stays at the version that is the latest now. LanceDB's annotations lack most of its methods."""
        return self._database.open_table(_TABLE_NAME)


@contextmanager
def _translate_errors(location: StoragePath) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, OSError) as error:
        cause = re.sub(r", /\S+\.rs:\d+:\d+", "", str(error))
        if _STORAGE_FAILURE.search(cause):
            raise StructclipError(f"cannot read {location}: {cause}") from None
        raise CorruptIndexError(location, cause) from None


def _get_partition_count(row_count: int) -> int:
    return max(1, math.isqrt(row_count) // 8)


def _get_storage_options(directory: StoragePath) -> dict[str, str] | None:
    """Return the endpoint, region and credentials that pyarrow took from an S3 URI, under Lance's names."""
    if directory.scheme != "s3":
        return None
    _, (state,) = directory.filesystem.__reduce__()  # pyarrow has no getters for them
    endpoint = state["endpoint_override"] or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and "://" not in endpoint:
        endpoint = f"{state['scheme']}://{endpoint}"
    options = {
        "aws_access_key_id": state["access_key"],
        "aws_secret_access_key": state["secret_key"],
        "aws_session_token": state["session_token"],
        "aws_region": state["region"],
        "aws_endpoint": endpoint,
        "allow_http": "true" if endpoint and endpoint.startswith("http://") else None,
    }
    return {name: value for name, value in options.items() if value}
