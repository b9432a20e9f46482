"""Ray Data's context, as every stage sets it."""

from __future__ import annotations

import copy
import logging

from ray.data import DataContext

from structclip.distributed.session import call_at_session_end

_BUFFER_BYTES_PER_TASK = 2**28


def configure_data_context(task_count: int) -> DataContext:
    """Return the current context, without Ray Data's own progress bars and logs, until the session ends.

    A dataset's share of the object store follows `task_count`, its concurrency, and not the machine's memory.
    """
    context, logger = DataContext.get_current(), logging.getLogger("ray.data")
    call_at_session_end(vars(context).update, copy.deepcopy(vars(context)))
    call_at_session_end(logger.setLevel, logger.level)
    logger.setLevel(logging.CRITICAL)
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    options = context.execution_options
    options.resource_limits = options.resource_limits.copy(object_store_memory=task_count * _BUFFER_BYTES_PER_TASK)
    return context
