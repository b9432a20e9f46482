"""The function that each Ray Train worker runs."""

from __future__ import annotations

import functools
from typing import Any

import ray.train
import ray.train.torch
import torch

from structclip.backbones.devices import can_use_gpu
from structclip.data.prefetching import iter_prefetched_batches
from structclip.distributed.errors import classify_worker_errors
from structclip.distributed.messages import send_logs
from structclip.distributed.paths import check_paths_exist
from structclip.distributed.resources import WorkerConfig
from structclip.errors import StructclipError
from structclip.storage import StoragePath
from structclip.training.checkpoints import CheckpointManager
from structclip.training.job import BatchIteratorFactory, run_training_job
from structclip.training.state import TrainState
from structclip.training.trainer import TrainerCallback


class RayReportCallback(TrainerCallback):
    """Passes checkpoints, and the metric points since the last report, to `ray.train.report`."""

    # On a cluster, Ray's controller takes one report every two seconds, and the next one blocks until then.
    report_interval_seconds = 2.5

    def __init__(self) -> None:
        self._reported_step = -1

    def on_report(self, state: TrainState, step_count: int, checkpoint_directory: StoragePath | None) -> None:
        after_step, self._reported_step = self._reported_step, state.step
        update = {"state": state.select_after(after_step).to_json(), "after_step": after_step, "step_count": step_count}
        _report({**state.get_latest_metrics(), "step": state.step, **update}, checkpoint_directory)


def train_loop_per_worker(config: dict[str, Any]) -> TrainState:
    with classify_worker_errors():
        (job, _), workers = ray.get(config["job"]), config["workers"]
        if ray.train.get_context().get_world_rank() == 0:
            send_logs(config["queue"])
        check_paths_exist(config["paths"])
        device = select_gpu() if workers.use_gpu else torch.device("cpu")
        torch.set_num_threads(workers.threads)
        _register_checkpoints(CheckpointManager(job.checkpoint_directory))
        return run_training_job(job, device, RayReportCallback(), _select_batch_iterator(workers))


def select_gpu() -> torch.device:
    """Make this worker's GPU the current one before any kernel runs, which would open a CUDA context on GPU 0."""
    device = ray.train.torch.get_device()
    if torch.cuda.is_available():
        torch.cuda.set_device(device)
    if not can_use_gpu():
        raise StructclipError("a worker has a GPU that torch can't use: check its driver and torch's CUDA version")
    return device


def _select_batch_iterator(workers: WorkerConfig) -> BatchIteratorFactory:
    if workers.is_single_node:
        process_count = workers.read_task_count if workers.use_gpu else 0
        return functools.partial(iter_prefetched_batches, process_count=process_count)
    from structclip.distributed.dataloader import iter_ray_batches

    return functools.partial(iter_ray_batches, task_count=workers.read_task_count)


def _register_checkpoints(checkpoints: CheckpointManager) -> None:
    """Report the checkpoints that an earlier command or a lost worker left, so that Ray's retention covers them."""
    registered = {reported.checkpoint.path for reported in ray.train.get_all_reported_checkpoints()}
    for step, file in checkpoints.list_checkpoints():
        if file.parent != checkpoints.directory and file.parent.path not in registered:
            _report({"step": step}, file.parent)


def _report(metrics: dict[str, Any], directory: StoragePath | None) -> None:
    """The checkpoint is in the run's storage already, where it was written atomically."""
    # Ray requires its own filesystem object: two S3 clients with session credentials compare unequal.
    filesystem = ray.train.get_context().get_storage().storage_filesystem
    checkpoint = directory and ray.train.Checkpoint(directory.path, filesystem)
    ray.train.report(metrics, checkpoint, checkpoint_upload_mode=ray.train.CheckpointUploadMode.NO_UPLOAD)
