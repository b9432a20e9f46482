"""Read a training worker's batches with Ray Data, on any node of the cluster."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import ray.data

from structclip.data.collation import Batch
from structclip.data.loader import BatchLoader
from structclip.data.prefetching import iter_window_indices
from structclip.data.sampler import DeterministicBatchSampler
from structclip.distributed.data_context import configure_data_context
from structclip.distributed.resources import READ_TASK_CPUS
from structclip.storage import map_concurrently


def iter_ray_batches(
    sampler: DeterministicBatchSampler, loader: BatchLoader, first_step: int, task_count: int
) -> Iterator[Batch]:
    """Yield this worker's batches from `first_step`, in the sampler's order, read by `task_count` tasks at a time.

    Each worker has datasets of its own: one dataset split among them would assign rows by timing, so a resumed run
    couldn't know which rows it had seen. Each dataset is small, and is materialized while the previous one is consumed,
    because a streaming dataset that is ahead of its consumer busy-waits in the consumer's process.
    """
    context = configure_data_context(task_count)
    context.execution_options.preserve_order = True
    loader_refs = [ray.put(loader)]

    def materialize(windows: list[bytes]) -> ray.data.Dataset:
        return (
            ray.data.from_items(windows, override_num_blocks=len(windows))
            .map_batches(
                _load_window,
                batch_size=1,
                batch_format="pyarrow",
                fn_args=(loader_refs,),
                num_cpus=READ_TASK_CPUS,
                compute=ray.data.TaskPoolStrategy(size=task_count),
            )
            .materialize()
        )

    windows = map(pickle.dumps, iter_window_indices(sampler, first_step))
    # A task reads only this worker's part of a window, so a dataset has the same size for any number of workers.
    groups = iter(lambda: list(itertools.islice(windows, task_count * loader.world_size)), [])
    for dataset in map_concurrently(materialize, groups, thread_count=2):
        for block_ref in dataset.to_arrow_refs():
            yield from (pickle.loads(row.as_buffer()) for row in ray.get(block_ref)["batch"])


def _load_window(window: pa.Table, loader_refs: list[Any]) -> pa.Table:
    batches = ray.get(loader_refs[0]).load_batches(pickle.loads(window["item"][0].as_py()))
    return pa.table({"batch": pa.array([pickle.dumps(batch) for batch in batches], pa.large_binary())})
