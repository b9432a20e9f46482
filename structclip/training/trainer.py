"""The training loop, as every worker runs it."""

from __future__ import annotations

import contextlib
import logging
import math
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from structclip.config.settings import Settings
from structclip.data.collation import Batch
from structclip.data.sampler import DeterministicBatchSampler
from structclip.storage import StoragePath
from structclip.training.checkpoints import Checkpoint, CheckpointManager, get_optimizer_state, set_optimizer_state
from structclip.training.optimizer import build_scheduler, compute_lr_multiplier
from structclip.training.state import TrainState
from structclip.training.train_step import GradCacheTrainStep
from structclip.training.weight_averaging import WeightAverager, compute_trained_fraction, copy_weights, load_weights

logger = logging.getLogger(__name__)

_LOG_POINT_COUNT = 100
_MAX_LOG_INTERVAL = 100


class TrainerCallback:
    """Receives the trainer's reports. Every rank is called at the same steps, so a method may be a barrier."""

    report_interval_seconds = 0.0
    """The shortest time between two reports that have no checkpoint."""

    def on_report(self, state: TrainState, step_count: int, checkpoint_directory: StoragePath | None) -> None:
        """`state` has all metrics so far. On rank 0, `checkpoint_directory` is set if a checkpoint was just saved."""


class Trainer:
    """All ranks have the same state, and rank 0 writes the checkpoints."""

    def __init__(
        self,
        train_step: GradCacheTrainStep,
        sampler: DeterministicBatchSampler,
        validate: Callable[[], Mapping[str, float]],
        checkpoints: CheckpointManager,
        settings: Settings,
        callback: TrainerCallback,
    ) -> None:
        self._train_step, self._sampler, self._validate = train_step, sampler, validate
        self._checkpoints, self._settings, self._callback = checkpoints, settings, callback
        trained_fraction = compute_trained_fraction(settings.train, sampler.step_count)
        self._averager = WeightAverager(train_step.parameters, train_step.groups, trained_fraction)
        self._state = TrainState()
        self._best_weights: Mapping[str, Tensor] | None = None

    def train(self, iter_batches: Callable[[int], Iterator[Batch]]) -> TrainState:
        """Train from the latest checkpoint to the end, and leave the best weights, averaged, in the model.

        `iter_batches(first_step)` yields this rank's batches.
        """
        self._restore()
        state, step_count, settings = self._state, self._sampler.step_count, self._settings
        scheduler = build_scheduler(self._train_step.optimizer, state.step, step_count, settings.train.warmup)
        log_interval = min(_MAX_LOG_INTERVAL, math.ceil(step_count / _LOG_POINT_COUNT))
        count = settings.train.validations
        validation_steps = {math.ceil(step_count * (index + 1) / count) for index in range(count)}
        if state.step == 0:
            self._run_validation()
        self._callback.on_report(state, step_count, None)

        meter = _MetricMeter()
        saved_at = reported_at = time.monotonic()
        for batch in iter_batches(state.step):
            meter.add(self._train_step(batch), self._sampler.count_pairs(state.step))
            scheduler.step()
            state.step += 1
            is_validation = state.step in validation_steps
            if is_validation or state.step % log_interval == 0:
                self._record_training_metrics(meter)
                if is_validation:
                    self._run_validation()
                meter = _MetricMeter()
            now = time.monotonic()
            should_save, should_report = self._train_step.context.broadcast_flags(
                is_validation or now - saved_at >= settings.runtime.checkpoint_seconds,
                now - reported_at >= self._callback.report_interval_seconds,
            )
            if should_save or should_report:
                with meter.pause():
                    self._callback.on_report(state, step_count, self._save() if should_save else None)
                reported_at = time.monotonic()
                saved_at = reported_at if should_save else saved_at
        self._averager.load_average(self._best_weights)
        return state

    def _restore(self) -> None:
        if self._train_step.context.is_rank_zero:
            self._checkpoints.delete_incomplete()
        if checkpoint := self._checkpoints.load_latest():
            logger.info("Resuming from step %d.", checkpoint.state.step)
            load_weights(self._train_step.parameters, checkpoint.weights)
            set_optimizer_state(self._train_step.optimizer, checkpoint.optimizer_state)
            self._state, self._best_weights = checkpoint.state, checkpoint.best_weights

    def _save(self) -> StoragePath | None:
        if not self._train_step.context.is_rank_zero:
            return None
        optimizer_state = get_optimizer_state(self._train_step.optimizer)
        return self._checkpoints.save(
            Checkpoint(self._state, self._train_step.parameters, optimizer_state, self._best_weights)
        )

    def _record_training_metrics(self, meter: _MetricMeter) -> None:
        metrics, step, train = meter.compute_means(), self._state.step, self._settings.train
        if not math.isfinite(metrics["loss/total"]):
            cause = f"the loss is not finite by step {step}: lower train.learning_rate"
            raise self._checkpoints.build_abort_error(cause)
        multiplier = compute_lr_multiplier(step - 1, self._sampler.step_count, train.warmup)
        logit_scale = self._train_step.model.backbone.get_logit_parameters().scale.item()
        self._state.record_metrics(
            metrics
            | _measure_peak_memory(self._train_step.model.device)
            | {"learning_rate": multiplier * train.learning_rate, "logit_scale": logit_scale}
        )

    def _run_validation(self) -> None:
        state, is_averaged = self._state, self._settings.train.selection == "averaged"
        with self._averager.use_average() if is_averaged else contextlib.nullcontext():
            metrics = self._validate()
        state.record_metrics({f"validation/{name}": value for name, value in metrics.items()})
        if (state.step or is_averaged) and metrics["score"] >= state.best_score:
            state.best_step, state.best_score = state.step, metrics["score"]
            self._best_weights = copy_weights(self._train_step.parameters) if state.step else None


def _measure_peak_memory(device: torch.device) -> dict[str, float]:
    """Return the most memory that this worker has used so far, on the host and on its GPU."""
    host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    metrics = {"memory/peak_host_gb": host_bytes / 1e9}
    if device.type == "cuda":
        metrics["memory/peak_gpu_gb"] = torch.cuda.max_memory_allocated(device) / 1e9
    return metrics


class _MetricMeter:
    """Means since the last log. The sums stay on the device until they are read."""

    def __init__(self) -> None:
        self._sums: dict[str, Tensor] = {}
        self._counts: Counter[str] = Counter()
        self._pair_count = 0
        self._start = time.perf_counter()

    def add(self, metrics: dict[str, Tensor], pair_count: int) -> None:
        self._sums |= {name: self._sums.get(name, 0) + value for name, value in metrics.items()}
        self._counts.update(metrics.keys())
        self._pair_count += pair_count

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._start += time.perf_counter() - start

    def compute_means(self) -> dict[str, float]:
        means = {name: total.item() / self._counts[name] for name, total in self._sums.items()}
        return means | {"speed/pairs_per_second": self._pair_count / (time.perf_counter() - self._start)}
