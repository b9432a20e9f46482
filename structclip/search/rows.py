"""The Arrow rows that store images' features, from the image tower to the index and back."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from structclip.images import ImageFile
from structclip.model.features import ImageFeatures
from structclip.sources import CatalogRow

WHOLE_IMAGE, TOWER_INPUT, NO_PATCHES = "whole", "", "none"
"""What a row's patches cover. Format 1 stored those of the tower's input, and a row restored from Parquet has none."""


class RowFields(NamedTuple):
    """All of a row but its features. (`id`, `path`) is the key, and `columns` has the catalog's cells as JSON."""

    id: str
    path: str
    size_and_mtime: str
    inode_and_ctime: str = ""
    """Changes when a local file is replaced by one of the same size and mtime, and also when it is only moved."""
    columns: str = ""
    content_hash: str = ""
    patch_area: str = WHOLE_IMAGE

    @classmethod
    def from_catalog_row(cls, row: CatalogRow, file: ImageFile) -> RowFields:
        inode_and_ctime = ""
        if file.location and file.location.is_local:
            with suppress(OSError):  # reading the file reports the reason
                status = os.stat(file.location.path)
                inode_and_ctime = f"{status.st_ino}:{status.st_ctime_ns}"
        values = json.loads(json.dumps(row.values, default=str), parse_constant=lambda _: None)  # JSON has no NaN
        return cls(row.id, str(file.location), file.size_and_mtime, inode_and_ctime, json.dumps(values))

    @property
    def key(self) -> tuple[str, str]:
        return self.id, self.path

    @property
    def file_size(self) -> str:
        return self.size_and_mtime.partition(":")[0]

    @property
    def file_version(self) -> tuple[str, str]:
        return self.size_and_mtime, self.inode_and_ctime


TEXT_FIELDS = list(RowFields._fields)


def build_schema(embedding_dim: int) -> pa.Schema:
    """Return the schema of a row. `patches` is float16 [patches, dim] as bytes, or empty."""
    return pa.schema(
        [
            *((name, pa.string()) for name in TEXT_FIELDS),
            ("embedding", pa.list_(pa.float32(), embedding_dim)),
            # Lance would compress large values, which saves little on these and slows each search.
            pa.field("patches", pa.large_binary(), metadata={"lance-encoding:compression": "none"}),
        ]
    )


def build_rows(fields: Sequence[RowFields], features: ImageFeatures) -> pa.Table:
    """Return a row for each of `fields`, whose CPU `features` are in the same order."""
    embedding_dim = features.embeddings.shape[1]
    patches = [b""] * len(fields) if features.patches is None else [row.tobytes() for row in features.patches.numpy()]
    embeddings = pa.FixedSizeListArray.from_arrays(features.embeddings.numpy().ravel(), embedding_dim)
    texts = ([getattr(row, name) for row in fields] for name in TEXT_FIELDS)
    return pa.table([*texts, embeddings, patches], schema=build_schema(embedding_dim))


def read_features(rows: pa.Table, patch_count: int = 0) -> ImageFeatures:
    """Return the features of one or more `rows`. A row without patches gets its embedding as each of `patch_count`."""
    embeddings = torch.tensor(rows["embedding"].combine_chunks().flatten().to_numpy()).view(len(rows), -1)
    if not patch_count:
        return ImageFeatures(embeddings)
    patches = np.empty((len(rows), patch_count, embeddings.shape[1]), np.float16)
    for index, value in enumerate(rows["patches"]):
        stored = np.frombuffer(value.as_buffer(), np.float16).reshape(-1, embeddings.shape[1])
        patches[index] = stored if len(stored) else embeddings[index].numpy()
    return ImageFeatures(embeddings, torch.from_numpy(patches))
