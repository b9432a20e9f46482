"""A shard: one Parquet file, with one row for each image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from structclip.errors import CorruptShardError, check_format_version
from structclip.shards.parquet import read_parquet_rows, write_parquet
from structclip.storage import StoragePath

# Version 1 has a thumbnail hash in `signature` instead of `perceptual_hash`, raw pixels, and no checksums.
# Versions 1 and 2 have no `facts`.
FORMAT_VERSION = 3

# A text's kind is one of these, or the kind of a generated negative.
CAPTION, POSITIVE, OWN_NEGATIVE = "caption", "positive", "own"

TEXT = pa.struct(
    [
        ("caption", pa.int32()),  # the index of the image's caption that this is, or is made from
        ("kind", pa.string()),
        ("text", pa.string()),
        ("tokens", pa.list_(pa.int32())),
        ("triples", pa.list_(pa.list_(pa.string()))),
        ("facts", pa.list_(pa.list_(pa.string()))),  # a caption's `Label`s
    ]
)
SCHEMA = pa.schema(
    [
        ("id", pa.int64()),  # a digest of the resized pixels, before their compression
        ("name", pa.string()),
        ("split", pa.string()),  # null unless the data declares one
        ("perceptual_hash", pa.binary()),
        ("image", pa.large_binary()),  # see pixels.py
        ("captions", pa.int32()),
        ("texts", pa.list_(TEXT)),
    ],
    metadata={"structclip_format_version": str(FORMAT_VERSION)},
)


def write_shard(shard: StoragePath, rows: list[dict[str, Any]]) -> None:
    nested = [f"{name}.list.element.list.element" for name in ("triples", "facts")]
    repetitive = [f"texts.list.element.{leaf}" for leaf in ("kind", *nested)]
    others = [f"texts.list.element.{leaf}" for leaf in ("caption", "text", "tokens.list.element")]
    compression = dict.fromkeys([*repetitive, *others], "zstd")
    write_parquet(shard, pa.Table.from_pylist(rows, SCHEMA), compression=compression, use_dictionary=repetitive)


def read_shard(
    shard: StoragePath, columns: Sequence[str] | None = None, rows: np.ndarray | int | None = None
) -> pa.Table:
    """Return `columns` of `rows`, in that order. An int is a row group; None is all. Raises CorruptShardError."""
    fix = "run structclip prepare again to rebuild it"
    table = read_parquet_rows(
        shard, columns, rows, lambda cause: CorruptShardError(f"the shard {shard} is corrupt ({cause}): {fix}")
    )
    version = int(table.schema.metadata[b"structclip_format_version"])
    check_format_version(f"the shard {shard}", version, FORMAT_VERSION)
    return table
