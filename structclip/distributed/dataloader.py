"""Read a training worker's batches with Ray Data."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import ray.data

from structclip.data.arrow import decode_batch, encode_batch
from structclip.data.collation import Batch
from structclip.data.loader import BatchLoader
from structclip.data.sampler import DeterministicBatchSampler
from structclip.distributed.data_context import configure_data_context
from structclip.distributed.resources import READ_TASK_CPUS

_BLOCK_BYTES = 2**24


def iter_ray_batches(
    sampler: DeterministicBatchSampler, loader: BatchLoader, first_step: int, task_count: int
) -> Iterator[Batch]:
    """Yield this worker's batches from `first_step`, in the sampler's order, read by `task_count` tasks at a time.

    Each worker has a dataset of its own. One dataset split among them would assign rows by timing, so a resumed run
    couldn't know which rows it had seen.
    """
    windows = [{"start": window.start, "stop": window.stop} for window in sampler.iter_shuffle_windows(first_step)]
    if not windows:
        return
    context = configure_data_context(task_count)
    context.target_max_block_size = _BLOCK_BYTES
    context.execution_options.preserve_order = True
    batches = ray.data.from_items(windows, override_num_blocks=len(windows)).map_batches(
        _load_window,
        batch_size=1,
        fn_args=(sampler, loader),
        num_cpus=READ_TASK_CPUS,
        compute=ray.data.TaskPoolStrategy(size=task_count),
    )
    yield from map(decode_batch, batches.iter_batches(batch_size=1, batch_format="pyarrow", prefetch_batches=2))


def _load_window(window: dict[str, Any], sampler: DeterministicBatchSampler, loader: BatchLoader) -> Iterator[pa.Table]:
    steps = range(window["start"][0], window["stop"][0])
    yield from map(encode_batch, loader.load_batches([sampler.get_batch_indices(step) for step in steps]))
