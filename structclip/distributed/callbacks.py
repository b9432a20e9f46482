"""The callback that runs in Ray Train's controller, on the driver's node."""

from __future__ import annotations

import logging
from typing import Any

import ray.train
from ray.util.queue import Queue

from structclip.distributed.errors import describe_lost_worker, find_fatal_error
from structclip.distributed.messages import send_logs
from structclip.distributed.resources import WorkerConfig

logger = logging.getLogger(__name__)


class ControllerCallback(ray.train.UserCallback):
    def __init__(self, workers: WorkerConfig, queue: Queue) -> None:
        self._workers, self._queue = workers, queue

    def after_report(self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any) -> None:
        """The driver logs the report: it has MLflow's client and credentials."""
        if "state" in metrics[0]:
            self._queue.put(metrics[0])

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        """Ray would retry any error. Raising a fatal one here ends the run at once."""
        for error in worker_exceptions.values():
            if fatal_error := find_fatal_error(error):
                raise fatal_error
        send_logs(self._queue)
        message = "Lost training worker %d (%s). Waiting for resources to start the workers again: %s."
        logger.warning(message, *describe_lost_worker(worker_exceptions), self._workers.describe())
