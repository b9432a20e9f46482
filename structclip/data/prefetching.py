"""Read batches on this machine, ahead of the training step."""

from __future__ import annotations

import multiprocessing
import os
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from structclip.data.collation import Batch
from structclip.data.loader import BatchLoader
from structclip.data.sampler import BatchIndices, DeterministicBatchSampler
from structclip.storage import map_ahead

_reader = threading.local()


def iter_window_indices(sampler: DeterministicBatchSampler, first_step: int) -> Iterator[list[BatchIndices]]:
    """Yield the steps of each shuffle window from `first_step`, as `BatchLoader.load_batches` takes them."""
    for window in sampler.iter_shuffle_windows(first_step):
        yield [sampler.get_batch_indices(step) for step in window]


def iter_prefetched_batches(
    sampler: DeterministicBatchSampler, loader: BatchLoader, first_step: int, process_count: int = 0
) -> Iterator[Batch]:
    """Yield the batches from `first_step` in order, read by `process_count` processes, or for 0 by one thread."""
    executor: Executor
    if process_count:
        # Spawned, because a fork would copy CUDA's and Arrow's threads in an undefined state.
        executor = ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"), _start_process, (loader,))
    else:
        executor = ThreadPoolExecutor(1, initializer=lambda: setattr(_reader, "loader", loader))
    try:
        windows = iter_window_indices(sampler, first_step)
        for batches in map_ahead(executor, _load_window, windows, max(1, process_count) + 1):
            yield from batches
    finally:
        executor.shutdown(cancel_futures=True)


def _start_process(loader: BatchLoader) -> None:
    def exit_with_parent(parent: Any) -> None:
        parent.join()
        os._exit(1)

    _reader.loader = loader
    threading.Thread(target=exit_with_parent, args=(multiprocessing.parent_process(),), daemon=True).start()


def _load_window(steps: list[BatchIndices]) -> list[Batch]:
    return list(_reader.loader.load_batches(steps))
