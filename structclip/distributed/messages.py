"""A queue from Ray's processes to the driver, for log records and training reports."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler, QueueListener
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

logger = logging.getLogger("structclip")


class _DriverListener(QueueListener):
    def __init__(self, queue: Queue, handle_report: Callable[[Any], None]) -> None:
        super().__init__(queue)
        self._handle_report = handle_report

    def dequeue(self, block: bool) -> Any:
        try:
            return super().dequeue(block)
        except RayError:  # Ctrl-C can reach the queue's actor first
            return None

    def handle(self, record: Any) -> None:
        if not isinstance(record, logging.LogRecord):
            self._handle_report(record)
        elif logger.isEnabledFor(record.levelno):
            logger.handle(record)


@contextmanager
def receive_messages(handle_report: Callable[[Any], None]) -> Iterator[Queue]:
    """On the driver: yield a queue. Its log records go to the logger, and all else to `handle_report`."""
    on_driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": on_driver_node})
    listener = _DriverListener(queue, handle_report)
    listener.start()
    try:
        yield queue
    finally:
        with suppress(RayError):
            listener.stop()


def send_logs(queue: Queue) -> None:
    """On a worker or the controller: send structclip's records to `queue`."""
    logger.handlers, logger.propagate = [QueueHandler(queue)], False
    logger.setLevel(logging.INFO)
