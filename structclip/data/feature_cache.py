"""The cache of image features, which training and evaluation share."""

from __future__ import annotations

import uuid
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from structclip.errors import StructclipError
from structclip.inputs.images import ImageInputs
from structclip.shards.parquet import read_parquet_rows, write_parquet
from structclip.storage import StoragePath


@dataclass(frozen=True)
class FeatureCache:
    """A directory with one Parquet file for each key, and a row for each image."""

    directory: StoragePath

    def for_tower(self, image_fingerprint: str, precision: str) -> FeatureCache:
        """Return the part of the cache that stores one image tower's features."""
        return FeatureCache(self.directory / f"{image_fingerprint}-{precision}")

    def is_writable(self) -> bool:
        probe = self.directory / f".{uuid.uuid4().hex}.probe"
        try:
            probe.write_bytes(b"")
            probe.delete()
        except OSError:
            return False
        return True

    def contains(self, key: str, with_patches: bool) -> bool:
        """Return whether `key` has an intact file, with patch features if `with_patches`."""
        try:
            with self._get_file(key).open() as stream:
                return not with_patches or "patches" in pq.read_schema(stream).names
        except (FileNotFoundError, pa.ArrowInvalid):
            return False

    def write(self, key: str, features: ImageInputs) -> None:
        columns = {"embeddings": _encode_rows(features.embeddings)}
        columns |= {} if features.patches is None else {"patches": _encode_rows(features.patches)}
        write_parquet(self._get_file(key), pa.table(columns), compression="none", use_dictionary=False)

    def read(self, key: str, with_patches: bool, rows: np.ndarray | None = None) -> ImageInputs:
        """Return the features of `rows`, by default all. Only the row groups that contain them are read."""
        file = self._get_file(key)
        table = read_parquet_rows(
            file,
            ["embeddings", "patches"] if with_patches else ["embeddings"],
            rows,
            lambda cause: StructclipError(f"the cached features {file} are corrupt ({cause}): delete the file"),
        )
        embeddings = _decode_rows(table["embeddings"], np.float32)
        if not with_patches:
            return ImageInputs(embeddings=embeddings)
        patches = _decode_rows(table["patches"], np.float16).reshape(len(table), -1, embeddings.shape[1])
        return ImageInputs(embeddings=embeddings, patches=patches)

    def _get_file(self, key: str) -> StoragePath:
        return self.directory / f"{key}.parquet"


def _encode_rows(array: np.ndarray) -> pa.Array:
    return pa.array([row.tobytes() for row in array], pa.large_binary())


def _decode_rows(column: pa.ChunkedArray, dtype: type) -> np.ndarray:
    return np.stack([np.frombuffer(value.as_buffer(), dtype) for value in column])
