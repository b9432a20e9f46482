"""What the stages of one command share: the locked output directory, Ray and the MLflow run."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from structclip.distributed.resources import configure_workers, get_node_resources, plan_workers
from structclip.distributed.session import ray_session
from structclip.errors import StructclipError
from structclip.output_lock import lock_output_directory
from structclip.storage import StoragePath
from structclip.tracking.store import resolve_tracking_uri

if TYPE_CHECKING:
    from structclip.tracking.logger import MlflowLogger
    from structclip.training.job import TrainingJob
    from structclip.training.state import ReportHandler, TrainState


@dataclass(frozen=True)
class RunOptions:
    """Where and how a command runs. None of it affects the weights."""

    output_directory: StoragePath
    worker_count: int | None = None
    tracking_uri: str | None = None

    def __post_init__(self) -> None:
        if self.worker_count is not None and self.worker_count < 1:
            raise StructclipError(f"workers must be at least 1, not {self.worker_count}")


class Session:
    """Ray and MLflow start when a stage first needs them, so that a refused command has touched nothing."""

    def __init__(self, options: RunOptions, tracking_uri: str, exit_stack: ExitStack) -> None:
        self.options, self._tracking_uri, self._exit_stack = options, tracking_uri, exit_stack

    @functools.cached_property
    def tracker(self) -> MlflowLogger:
        from structclip.tracking.logger import MlflowLogger

        directory = self.options.output_directory
        return self._exit_stack.enter_context(MlflowLogger(self._tracking_uri, directory, directory.name))

    def check_worker_count(self) -> None:
        """Refuse more workers than the cluster can give before any work is done."""
        if self.options.worker_count:
            plan_workers(get_node_resources(), self.options.worker_count)

    def run_job(self, job: TrainingJob, paths: dict[StoragePath, str], handlers: Sequence[ReportHandler]) -> TrainState:
        from structclip.distributed.train import train_on_ray

        workers = configure_workers(self.options.worker_count)
        self.tracker.record.tags["workers"] = workers.describe()
        return train_on_ray(job, workers, paths, handlers)


@contextmanager
def open_session(options: RunOptions) -> Iterator[Session]:
    tracking_uri = resolve_tracking_uri(options.tracking_uri, options.output_directory)
    with lock_output_directory(options.output_directory), ExitStack() as exit_stack, ray_session():
        yield Session(options, tracking_uri, exit_stack)
