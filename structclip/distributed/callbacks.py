"""The callbacks that run in Ray Train's controller, on the driver's node."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import ray.train
from ray.util.queue import Queue

from structclip.distributed.errors import find_fatal_error
from structclip.distributed.log_forwarding import send_logs
from structclip.distributed.resources import WorkerConfig
from structclip.errors import replace_control_characters
from structclip.training.state import TrainState

logger = logging.getLogger(__name__)

ReportHandler = Callable[[TrainState, int], None]  # takes the state and the total number of steps


class ReportCallback(ray.train.UserCallback):
    """Passes each report's state to `handlers`, such as the MLflow logger."""

    def __init__(self, handlers: Sequence[ReportHandler]) -> None:
        self._handlers = handlers

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        if "state" in metrics[0]:
            for handle_report in self._handlers:
                handle_report(TrainState.from_json(metrics[0]["state"]), metrics[0]["step_count"])


class FailureCallback(ray.train.UserCallback):
    """Ray would retry any error. Raising a fatal one in the controller ends the run at once."""

    def __init__(self, workers: WorkerConfig, log_queue: Queue) -> None:
        self._workers, self._log_queue = workers, log_queue

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if fatal_error := find_fatal_error(error):
                raise fatal_error
        send_logs(self._log_queue)
        rank, error = next(iter(worker_exceptions.items()))
        cause = replace_control_characters(str(error).strip().splitlines()[0] if str(error).strip() else repr(error))
        logger.warning(
            "Lost training worker %d (%s). Waiting for resources to start the workers again: %s.",
            rank,
            cause,
            self._workers.describe(),
        )
