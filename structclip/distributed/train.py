"""Run a training job on Ray Train, which starts the workers again from the last checkpoint when one is lost."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import ray.train
from ray.train.torch import TorchTrainer
from ray.util.queue import Queue

from structclip.distributed.callbacks import ControllerCallback
from structclip.distributed.errors import describe_lost_worker, find_fatal_error
from structclip.distributed.messages import receive_messages
from structclip.distributed.paths import SharedPaths, check_paths_on_all_nodes
from structclip.distributed.plugins import PluginBundle
from structclip.distributed.process_group import ProcessGroupConfig
from structclip.distributed.process_state import IO_THREAD_ENVIRONMENT, restore_signal_handlers
from structclip.distributed.resources import NODE_TIMEOUT_MINUTES, WorkerConfig, warn_if_waiting
from structclip.distributed.session import call_at_session_end
from structclip.distributed.train_worker import train_loop_per_worker
from structclip.training.checkpoints import CheckpointManager
from structclip.training.job import TrainingJob
from structclip.training.state import ReportHandler, TrainState

# Ray's index of a run's checkpoints. It isn't written atomically, and Ray refuses to start if it is corrupt or lists
# a deleted checkpoint, so each controller rebuilds it from the checkpoints that exist.
_CHECKPOINT_INDEX_FILE = "checkpoint_manager_snapshot.json"
# OpenMP threads that spin while they wait lose a third of their speed to any other busy process.
_WORKER_ENVIRONMENT = {"OMP_WAIT_POLICY": "PASSIVE", "RAY_DATA_USAGE_DISABLED": "1", **IO_THREAD_ENVIRONMENT}


def train_on_ray(
    job: TrainingJob, workers: WorkerConfig, paths: SharedPaths, report_handlers: Sequence[ReportHandler]
) -> TrainState:
    """Run `job` to its end on `workers`, and return its final state. `paths` must exist on every node."""
    check_paths_on_all_nodes(paths)
    resource, amount = ("GPU", workers.count) if workers.use_gpu else ("CPU", workers.count * workers.threads)
    warn_if_waiting("training", resource, amount)
    ray_logger, checkpoints = logging.getLogger("ray.train"), CheckpointManager(job.checkpoint_directory)
    call_at_session_end(ray_logger.setLevel, ray_logger.level)
    ray_logger.setLevel(logging.CRITICAL)
    state = TrainState()

    def handle_report(report: dict[str, Any]) -> None:
        state.update(TrainState.from_json(report["state"]), report["after_step"])
        for handle_state in report_handlers:
            handle_state(state, report["step_count"])

    def fit_trainer() -> TrainState:
        (job.checkpoint_directory / _CHECKPOINT_INDEX_FILE).delete()
        with restore_signal_handlers():
            return _build_trainer(job, workers, paths, queue).fit().return_value

    with receive_messages(handle_report) as queue:
        try:
            return retry_while_progressing(fit_trainer, lambda: state.step)
        except SystemExit:  # Ray's handler turns Ctrl-C into a successful exit
            raise KeyboardInterrupt from None
        except ray.train.TrainingFailedError as error:
            if fatal_error := find_fatal_error(error):
                raise fatal_error from None
            cause = str(error)
            if isinstance(error, ray.train.WorkerGroupError) and error.worker_failures:
                _, reason = describe_lost_worker(error.worker_failures)
                cause = f"lost more workers than runtime.max_failures allows ({reason})"
            raise checkpoints.build_abort_error(cause) from None


def retry_while_progressing(fit_trainer: Callable[[], TrainState], get_step: Callable[[], int]) -> TrainState:
    """A controller sums its waits for nodes over the whole run. If training advanced, a new one waits again."""
    while True:
        first_step = get_step()
        try:
            return fit_trainer()
        except ray.train.ControllerError as error:
            if find_fatal_error(error) or get_step() <= first_step:
                raise


def _build_trainer(job: TrainingJob, workers: WorkerConfig, paths: SharedPaths, queue: Queue) -> TorchTrainer:
    return TorchTrainer(
        train_loop_per_worker,
        # The controller gets the config too. By reference, the job doesn't make it import torch.
        train_loop_config={"job": ray.put((job, PluginBundle())), "workers": workers, "paths": paths, "queue": queue},
        torch_config=ProcessGroupConfig("cpu:gloo,cuda:nccl" if workers.use_gpu else "gloo"),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers.count,
            use_gpu=workers.use_gpu,
            resources_per_worker={"CPU": workers.reserved_cpus, "GPU": int(workers.use_gpu)},
            # A CPU worker reserves fewer cores than it uses, so packing would put two on the same cores.
            placement_strategy="PACK" if workers.use_gpu else "SPREAD",
        ),
        run_config=ray.train.RunConfig(
            name=job.checkpoint_directory.name,
            storage_path=job.checkpoint_directory.parent.path,
            storage_filesystem=job.checkpoint_directory.filesystem,
            # The last one, and the one before it in case the last is corrupt.
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            failure_config=ray.train.FailureConfig(
                max_failures=job.settings.runtime.max_failures,
                # Ray waits a minute at a time for the workers' resources, by default without end.
                controller_failure_limit=NODE_TIMEOUT_MINUTES - 1,
            ),
            callbacks=[ControllerCallback(workers, queue)],
            worker_runtime_env={"env_vars": _WORKER_ENVIRONMENT},
        ),
    )
