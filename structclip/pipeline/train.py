"""The second stage: from a `PreparedDataset` to a `TrainResult`."""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from structclip.backbones.devices import get_default_device
from structclip.backbones.precision import resolve_precision
from structclip.backbones.spec import BackboneSpec
from structclip.config.loading import SettingsRequest, flatten_sections, get_hyperparameters
from structclip.config.settings import Settings
from structclip.config.stored import StoredSettings
from structclip.data.feature_cache import FeatureCache
from structclip.data.splits import Splits, split_dataset
from structclip.distributed.embedding import ClusterRunner
from structclip.distributed.session import has_cluster
from structclip.errors import TRAINING_MEMORY_ADVICE, StructclipError, explain_out_of_memory
from structclip.evaluation.language_model import check_language_model
from structclip.inference.embedding import cache_shard_features
from structclip.inference.loading import build_model
from structclip.pipeline.benchmark_suite import BenchmarkSuite
from structclip.pipeline.output_guard import StageMetadata
from structclip.pipeline.run_directory import RunDirectory
from structclip.plugins import is_plugin_address
from structclip.progress import log_progress
from structclip.shards.manifest import MANIFEST_FILE, PreparedDataset
from structclip.storage import StoragePath
from structclip.tracking.logger import MlflowLogger
from structclip.training.job import TrainingJob
from structclip.training.losses import build_loss
from structclip.training.model_card import describe_checkpoint
from structclip.training.starting_model import StartingModel
from structclip.training.state import ReportHandler, TrainState

logger = logging.getLogger(__name__)

# Below both, a batch contains a negative too rarely for the recipe to differ from a plain fine-tune.
_MIN_FRACTION_WITH_NEGATIVE = 0.05
_MIN_CAPTIONS_WITH_NEGATIVE = 1000
_PROGRESS_FORMATS = {
    "loss/total": "loss {:.3f}",
    "validation/score": "validation {:.1f}",
    "speed/pairs_per_second": "{:,.1f} pairs/s",
}

# Runs a job whose paths must exist on every node, passes its reports to the handlers, and returns its final state.
RunJob = Callable[[TrainingJob, dict[StoragePath, str], Sequence[ReportHandler]], TrainState]


@dataclass(frozen=True)
class TrainResult:
    settings: Settings
    directory: RunDirectory
    state: TrainState
    splits: Splits
    suite: BenchmarkSuite
    feature_cache: FeatureCache
    data_statistics: dict[str, int | float]
    starting_model: StoragePath | str


def train(
    dataset: PreparedDataset,
    request: SettingsRequest,
    suite: BenchmarkSuite,
    directory: RunDirectory,
    run_job: RunJob,
    tracker: MlflowLogger,
    grid_directory: StoragePath | None = None,
) -> TrainResult:
    """Train a model in `directory`, continuing the work that it contains.

    `request` must come from the guard's `resolve_settings`. Splits and image features are cached beside the shards
    or, if those are read-only, in `grid_directory` or the run. A grid's runs also share its copy of the starting model.
    """
    guard, manifest = directory.guard, dataset.manifest
    stored = guard.read_metadata(request.recipe)
    starting_model = StartingModel(request, grid_directory or directory.root, reuse_copy=bool(stored or grid_directory))
    request = starting_model.inherit_settings(request)
    settings, hyperparameters = request.settings, get_hyperparameters(request.settings)
    inputs = {"data": manifest.fingerprint, "benchmarks": suite.fingerprint}
    _check_dataset(dataset, settings, starting_model.spec)
    if stored:
        guard.check_inputs(stored.inputs, inputs)
        starting_model.save_copy(stored.inputs.get("starting_model"))
    else:
        _check_negative_count(dataset, settings)
        stored_inputs = {**inputs, "starting_model": starting_model.save_copy()}
        guard.start(StageMetadata(StoredSettings.from_request(request, hyperparameters), stored_inputs))
    model_copy = starting_model.copy_directory

    cache = FeatureCache(dataset.directory / "embeddings")
    if not cache.is_writable():
        cache = FeatureCache((grid_directory or directory.root) / "embeddings")
    splits = split_dataset(dataset, settings.train, suite.excluded_images, cache.directory)
    statistics = manifest.get_statistics() | _report_splits(splits, directory)
    params: dict[str, Any] = flatten_sections({"data": {"fingerprint": manifest.fingerprint, **statistics}})
    tracker.record.params = flatten_sections(hyperparameters) | params
    tracker.record.add_splits(manifest, splits)
    tracker.record.tags |= {"data": ", ".join(manifest.sources), "output": directory.root}
    cache = FeatureCache(cache.directory / splits.content_hash)

    if not (state := directory.read_final_state()):
        tracker.synchronize()
        tracker.log_ui_instructions()
        build_loss(settings)  # loads a plug-in, which the workers then receive
        if settings.runtime.language_model:
            check_language_model(settings.runtime.language_model)
        paths = {dataset.directory / MANIFEST_FILE: "--data", guard.metadata_file: "--out"}
        job = TrainingJob(
            _resolve_paths(settings), dataset, splits, cache, directory.checkpoints, directory.model, model_copy
        )
        with explain_out_of_memory("training", TRAINING_MEMORY_ADVICE):
            if settings.train.lock_image:
                job = dataclasses.replace(job, image_features=_embed_shards(job, paths))
                torch.cuda.empty_cache()  # a training worker takes this GPU next
            state = run_job(job, paths, [_log_training_progress, directory.write_progress, tracker.stream_metrics])
        directory.write_final_state(state)
    if state.best_step == 0:
        logger.warning("The model has %s.", describe_checkpoint(state))
    tracker.record.state = state
    return TrainResult(settings, directory, state, splits, suite, cache, statistics, model_copy or settings.clip)


def _log_training_progress(state: TrainState, step_count: int) -> None:
    metrics = state.get_latest_metrics()
    detail = ", ".join(form.format(metrics[name]) for name, form in _PROGRESS_FORMATS.items() if name in metrics)
    log_progress("Training steps", state.step, step_count, detail)


def _embed_shards(job: TrainingJob, paths: dict[StoragePath, str]) -> FeatureCache:
    """A locked image tower embeds each image once. On a cluster, each actor resolves a precision of `auto` itself."""
    runtime, model = job.settings.runtime, build_model(job.settings, address=job.starting_model)
    precision: str = runtime.precision
    if not has_cluster():
        precision = resolve_precision(precision, model.network.to(get_default_device()).device)
    shards, runner = job.dataset.shards, ClusterRunner(paths=paths)
    return cache_shard_features(model, shards, job.feature_cache, precision, runtime.chunk_images, runner)


def _resolve_paths(settings: Settings) -> Settings:
    """A worker's working directory can differ from the driver's."""
    if not os.path.isdir(settings.kee.words):
        return settings
    return dataclasses.replace(
        settings, kee=dataclasses.replace(settings.kee, words=os.path.abspath(settings.kee.words))
    )


def _check_dataset(dataset: PreparedDataset, settings: Settings, spec: BackboneSpec) -> None:
    if dataset.manifest.inputs != spec.input_spec:
        raise StructclipError(
            f"{dataset.directory} was prepared for another image size or tokenizer than {settings.clip}'s"
        )
    if settings.batch.kinds.get("swap_random") and not dataset.manifest.random_swaps:
        raise StructclipError(f"{dataset.directory} has no random swaps: prepare with --set prepare.random_swaps=true")
    for kind, weight in settings.batch.kinds.items():
        if weight and is_plugin_address(kind) and kind not in (dataset.manifest.with_kind or ()):
            raise StructclipError(
                f"{dataset.directory} has no negative of the kind {kind}: "
                f"prepare a new directory with --set prepare.custom_negatives=[{kind}]"
            )


def _check_negative_count(dataset: PreparedDataset, settings: Settings) -> None:
    manifest, batch, loss = dataset.manifest, settings.batch, settings.loss
    if not (batch.negatives and (loss.hinge_weight or loss.contrast_negatives)):
        return
    count = manifest.with_negative
    if manifest.with_kind is not None:
        count = sum(manifest.with_kind.get(kind, 0) for kind, weight in batch.kinds.items() if weight)
    if count < min(_MIN_CAPTIONS_WITH_NEGATIVE, _MIN_FRACTION_WITH_NEGATIVE * manifest.captions):
        unparsed = "".join(f"; {total:,} were not parsed ({reason})" for reason, total in manifest.unparsed.items())
        raise StructclipError(
            f"at most {count:,} of {manifest.captions:,} captions yield a negative in batch.kinds, too few "
            f"to teach structure{unparsed}. Use English captions that describe things, bring negatives with "
            "--negatives-column, or train without them: --recipe finetune"
        )


def _report_splits(splits: Splits, directory: RunDirectory) -> dict[str, int]:
    directory.excluded.write_json_lines(image._asdict() for image in splits.excluded)
    logger.info(
        "%s images to train on, %s to validate and %s to test; %s left out as copies of evaluation images%s.",
        *(f"{len(images):,}" for images in (splits.train, splits.validation, splits.test, splits.excluded)),
        f" (listed in {directory.excluded})" if splits.excluded else "",
    )
    return {
        "training_images": len(splits.train),
        "validation_images": len(splits.validation),
        "test_images": len(splits.test),
        "excluded_images": len(splits.excluded),
    }
