"""The Arrow rows that hold images' features, from the image tower to the stores and back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import torch

from structclip.model.features import ImageFeatures
from structclip.search.catalog import CatalogImage

KEY_COLUMNS = ["id", "path", "size_and_mtime"]

Versions = dict[str, tuple[str, str]]
"""The `CatalogImage.version` that each id's stored features were computed from."""


def build_schema(embedding_dim: int) -> pa.Schema:
    """Return the schema of a row. `patches` is float16 [patches, dim] as bytes, or empty."""
    return pa.schema(
        [
            *((name, pa.string()) for name in KEY_COLUMNS),
            ("embedding", pa.list_(pa.float32(), embedding_dim)),
            # Lance would compress large values, which saves little on these and slows each search.
            pa.field("patches", pa.large_binary(), metadata={"lance-encoding:compression": "none"}),
        ]
    )


def build_rows(images: Sequence[CatalogImage], features: ImageFeatures) -> pa.Table:
    """Return a row for each of `images`, whose CPU `features` are in the same order."""
    embedding_dim = features.embeddings.shape[1]
    patches = [b""] * len(images) if features.patches is None else [row.tobytes() for row in features.patches.numpy()]
    columns = [
        [image.id for image in images],
        [image.version[0] for image in images],
        [image.version[1] for image in images],
        pa.FixedSizeListArray.from_arrays(features.embeddings.numpy().ravel(), embedding_dim),
        patches,
    ]
    return pa.table(columns, schema=build_schema(embedding_dim))


def read_features(rows: pa.Table) -> ImageFeatures:
    """Return the features of one or more `rows`, with patches if `rows` has that column."""
    embeddings = torch.tensor(rows["embedding"].combine_chunks().flatten().to_numpy()).view(len(rows), -1)
    if "patches" not in rows.column_names:
        return ImageFeatures(embeddings)
    patches = np.stack([np.frombuffer(value.as_buffer(), np.float16) for value in rows["patches"]])
    return ImageFeatures(embeddings, torch.from_numpy(patches).view(len(rows), -1, embeddings.shape[1]))


def read_versions(rows: pa.Table) -> Versions:
    """Return the versions of `rows`, which has `KEY_COLUMNS`."""
    ids, paths, sizes_and_mtimes = (rows[name].to_pylist() for name in KEY_COLUMNS)
    return dict(zip(ids, zip(paths, sizes_and_mtimes, strict=True), strict=True))
