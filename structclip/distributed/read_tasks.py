"""The Ray Data tasks that read source data for prepare. They import no torch, so they start quickly."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
import ray

from structclip.distributed.errors import classify_worker_errors
from structclip.distributed.paths import SharedPaths, check_paths_exist
from structclip.shards.partitioning import ShardInput, partition_records
from structclip.sources import Reader

_SHARDS_PER_TASK = 64


def plan_read_tasks(readers: Sequence[Reader], shard_size: int) -> Iterator[Callable[[], Iterator[ShardInput]]]:
    """Yield a picklable function for each task. It runs a reader, or returns what the driver has read."""
    for index, reader in enumerate(readers):
        if reader.runs_on_driver:
            shard_inputs = partition_records(reader, index, shard_size)
            while batch := list(islice(shard_inputs, _SHARDS_PER_TASK)):
                yield partial(iter, batch)
        else:
            yield partial(partition_records, reader, index, shard_size)


def read_shard_inputs(batch: dict[str, Any], tasks: Sequence[ray.ObjectRef], paths: SharedPaths) -> Iterator[pa.Table]:
    """Yield a row with each pickled ShardInput of the task whose index is in `batch`. Only that task is fetched."""
    with classify_worker_errors():
        check_paths_exist(paths)
        for shard_input in ray.get(tasks[int(batch["item"][0])])():
            yield pa.table({"shard_input": pa.array([pickle.dumps(shard_input)], pa.large_binary())})
