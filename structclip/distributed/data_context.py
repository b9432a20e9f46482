"""Ray Data's context, as every stage sets it."""

from __future__ import annotations

import logging
import time
from typing import Any

from ray.data import DataContext
from ray.data._internal.execution.execution_callback import ExecutionCallback

_THROTTLE_SECONDS = 0.05
_BUFFER_BYTES_PER_TASK = 2**28


class SchedulerThrottleCallback(ExecutionCallback):
    """Ray's scheduler thread spins once it is ahead of its consumer, which takes a core and the GIL from training.

    The base class is private to Ray. Without this callback, a step on 2 cores takes 23 seconds instead of 13.
    """

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(_THROTTLE_SECONDS)


def configure_data_context(task_count: int) -> DataContext:
    """Return the current context, without Ray Data's own progress bars and logs.

    A dataset's share of the object store follows `task_count`, its concurrency, and not the machine's memory.
    """
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.custom_execution_callback_classes = [SchedulerThrottleCallback]
    options = context.execution_options
    buffer_bytes = task_count * _BUFFER_BYTES_PER_TASK
    options.resource_limits = options.resource_limits.copy(object_store_memory=buffer_bytes)
    return context
