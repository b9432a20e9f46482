"""The function that each Ray Train worker runs."""

from __future__ import annotations

import functools
from typing import Any

import ray.train
import ray.train.torch
import torch

from structclip.backbones.devices import can_use_gpu
from structclip.distributed.dataloader import iter_ray_batches
from structclip.distributed.errors import classify_worker_errors
from structclip.distributed.log_forwarding import send_logs
from structclip.distributed.paths import check_paths_exist
from structclip.errors import StructclipError
from structclip.progress import log_progress
from structclip.storage import StoragePath
from structclip.training.checkpoints import CheckpointManager
from structclip.training.job import run_training_job
from structclip.training.state import TrainState
from structclip.training.trainer import TrainerCallback

_PROGRESS_FORMATS = {
    "loss/total": "loss {:.3f}",
    "validation/score": "validation {:.1f}",
    "speed/pairs_per_second": "{:,.1f} pairs/s",
}


class RayReportCallback(TrainerCallback):
    """Passes metrics and checkpoints to `ray.train.report`."""

    # Ray's controller takes one report every two seconds, and the next one blocks until then.
    report_interval_seconds = 2.5

    def on_report(self, state: TrainState, step_count: int, checkpoint_directory: StoragePath | None) -> None:
        metrics = state.get_latest_metrics()
        detail = ", ".join(form.format(metrics[name]) for name, form in _PROGRESS_FORMATS.items() if name in metrics)
        log_progress("Training", state.step, step_count, detail)
        _report(
            {**metrics, "step": state.step, "step_count": step_count, "state": state.to_json()}, checkpoint_directory
        )


def train_loop_per_worker(config: dict[str, Any]) -> TrainState:
    with classify_worker_errors():
        job, workers = ray.get(config["job"]), config["workers"]
        if ray.train.get_context().get_world_rank() == 0:
            send_logs(config["log_queue"])
        check_paths_exist(config["paths"])
        if workers.use_gpu and not can_use_gpu():
            raise StructclipError("a worker has a GPU that torch can't use: check its driver and torch's CUDA version")
        device = ray.train.torch.get_device() if workers.use_gpu else torch.device("cpu")
        if workers.use_gpu:
            torch.cuda.set_device(device)
        torch.set_num_threads(workers.threads)
        _register_checkpoints(CheckpointManager(job.checkpoint_directory))
        iter_batches = functools.partial(iter_ray_batches, task_count=workers.read_task_count)
        try:
            return run_training_job(job, device, RayReportCallback(), iter_batches)
        except torch.OutOfMemoryError:
            raise StructclipError("a GPU ran out of memory: lower runtime.chunk_images, and the run resumes") from None


def _register_checkpoints(checkpoints: CheckpointManager) -> None:
    """Report the checkpoints that an earlier command or a lost worker left, so that Ray's retention covers them."""
    registered = {reported.checkpoint.path for reported in ray.train.get_all_reported_checkpoints()}
    for step, file in checkpoints.list_checkpoints():
        if file.parent != checkpoints.directory and file.parent.path not in registered:
            _report({"step": step}, file.parent)


def _report(metrics: dict[str, Any], directory: StoragePath | None) -> None:
    """The checkpoint is in the run's storage already, where it was written atomically."""
    checkpoint = directory and ray.train.Checkpoint(directory.path, directory.filesystem)
    ray.train.report(metrics, checkpoint, checkpoint_upload_mode=ray.train.CheckpointUploadMode.NO_UPLOAD)
