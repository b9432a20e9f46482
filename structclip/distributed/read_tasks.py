"""The Ray Data tasks that read source data for prepare. They import no torch, so they start quickly."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray

from structclip.distributed.errors import classify_worker_errors
from structclip.distributed.paths import SharedPaths, check_paths_exist
from structclip.shards.arrow import encode_shard_input
from structclip.shards.partitioning import partition_records


def read_shard_inputs(
    batch: dict[str, Any], readers: Sequence[ray.ObjectRef], shard_size: int, paths: SharedPaths
) -> Iterator[pa.Table]:
    """Yield a row for each shard of the reader whose index `batch` holds. Only that reader is fetched."""
    with classify_worker_errors():
        check_paths_exist(paths)
        index = int(batch["item"][0])
        for shard_input in partition_records(ray.get(readers[index]), index, shard_size):
            yield encode_shard_input(shard_input, list(paths))
