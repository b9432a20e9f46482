"""Run a training job on Ray Train, which starts the workers again from the last checkpoint when one is lost."""

from __future__ import annotations

import logging
import signal
from collections.abc import Sequence

import ray.train
from ray.train.torch import TorchConfig, TorchTrainer

from structclip.distributed.callbacks import FailureCallback, ReportCallback, ReportHandler
from structclip.distributed.errors import find_fatal_error
from structclip.distributed.log_forwarding import receive_logs
from structclip.distributed.paths import SharedPaths, check_paths_on_all_nodes
from structclip.distributed.process_group import LoopbackTorchConfig
from structclip.distributed.resources import CPU_WORKER_ENVIRONMENT, NODE_TIMEOUT_MINUTES, WorkerConfig, warn_if_waiting
from structclip.distributed.train_worker import train_loop_per_worker
from structclip.training.checkpoints import CheckpointManager
from structclip.training.job import TrainingJob
from structclip.training.state import TrainState

# Ray's index of a run's checkpoints. It isn't written atomically, and Ray refuses to start if it is damaged or lists
# a deleted checkpoint, so each command has Ray rebuild it from the checkpoints that exist.
_CHECKPOINT_INDEX_FILE = "checkpoint_manager_snapshot.json"


def train_on_ray(
    job: TrainingJob, workers: WorkerConfig, paths: SharedPaths, report_handlers: Sequence[ReportHandler]
) -> TrainState:
    """Run `job` to its end on `workers`, and return its final state. `paths` must exist on every node."""
    check_paths_on_all_nodes(paths)
    resource, amount = ("GPU", workers.count) if workers.use_gpu else ("CPU", workers.count * workers.threads)
    warn_if_waiting("training", resource, amount)
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    (job.checkpoint_directory / _CHECKPOINT_INDEX_FILE).delete()
    with receive_logs() as log_queue:
        callbacks = [ReportCallback(report_handlers), FailureCallback(workers, log_queue)]
        on_loopback = ray.util.get_node_ip_address().startswith("127.")
        config_class = LoopbackTorchConfig if on_loopback else TorchConfig
        trainer = TorchTrainer(
            train_loop_per_worker,
            # The controller gets the config too. By reference, the job doesn't make it import torch.
            train_loop_config={"job": ray.put(job), "workers": workers, "paths": paths, "log_queue": log_queue},
            torch_config=config_class(backend="cpu:gloo,cuda:nccl" if workers.use_gpu else "gloo"),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers.count,
                use_gpu=workers.use_gpu,
                resources_per_worker={"CPU": workers.reserved_cpus, "GPU": int(workers.use_gpu)},
            ),
            run_config=_build_run_config(job, workers, callbacks),
        )
        return _fit(trainer, CheckpointManager(job.checkpoint_directory))


def _build_run_config(job: TrainingJob, workers: WorkerConfig, callbacks: list) -> ray.train.RunConfig:
    environment = {} if workers.use_gpu else dict(CPU_WORKER_ENVIRONMENT)
    return ray.train.RunConfig(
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
        callbacks=callbacks,
        worker_runtime_env={"env_vars": environment},
    )


def _fit(trainer: TorchTrainer, checkpoints: CheckpointManager) -> TrainState:
    # Ray's handler turns Ctrl-C into a successful exit, and stays installed afterwards.
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        return trainer.fit().return_value
    except SystemExit:
        raise KeyboardInterrupt from None
    except ray.train.TrainingFailedError as error:
        if fatal_error := find_fatal_error(error):
            raise fatal_error from None
        if isinstance(error, ray.train.WorkerGroupError):
            cause = next(iter(error.worker_failures.values()), error)
            raise checkpoints.build_abort_error(
                f"lost more workers than runtime.max_failures allows: {cause}"
            ) from None
        raise checkpoints.build_abort_error(str(error)) from None
    finally:
        signal.signal(signal.SIGINT, interrupt_handler)
