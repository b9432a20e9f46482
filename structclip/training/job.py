"""Assemble the model, loss, data and trainer of one worker, train, and save the model."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from structclip.backbones.precision import resolve_precision
from structclip.config.settings import Settings
from structclip.data.collation import Batch
from structclip.data.feature_cache import FeatureCache
from structclip.data.loader import BatchLoader, iter_local_batches
from structclip.data.phrase_labels import build_vocabulary
from structclip.data.sampler import DeterministicBatchSampler
from structclip.data.splits import Splits
from structclip.inference.embedding import cache_shard_features
from structclip.inference.loading import build_model
from structclip.inference.model import InferenceModel
from structclip.inference.serialization import save_model
from structclip.shards.manifest import PreparedDataset
from structclip.storage import StoragePath
from structclip.training.checkpoints import CheckpointManager
from structclip.training.compilation import should_compile
from structclip.training.distributed_context import DistributedContext
from structclip.training.losses import build_loss
from structclip.training.model_card import format_model_card
from structclip.training.state import TrainState
from structclip.training.train_step import GradCacheTrainStep
from structclip.training.trainer import Trainer, TrainerCallback
from structclip.training.validation import Validator

BatchIteratorFactory = Callable[[DeterministicBatchSampler, BatchLoader, int], Iterator[Batch]]


@dataclass(frozen=True)
class TrainingJob:
    settings: Settings
    dataset: PreparedDataset
    splits: Splits
    feature_cache: FeatureCache
    checkpoint_directory: StoragePath
    model_directory: StoragePath
    starting_model: StoragePath | None = None  # the run's copy of the model that `settings.clip` names
    image_features: FeatureCache | None = None  # the embedding stage's part of `feature_cache`, for a locked tower


def run_training_job(
    job: TrainingJob,
    device: torch.device | str = "cpu",
    callback: TrainerCallback | None = None,
    iter_batches: BatchIteratorFactory = iter_local_batches,
) -> TrainState:
    """Run this rank's part of `job`, from its latest checkpoint, and return the final state."""
    settings, context = job.settings, DistributedContext()
    model = build_model(settings, job.dataset.parser, job.starting_model)
    model.network.to(device)
    loader, sampler = build_loader(job, model), DeterministicBatchSampler(job.splits.train, settings)
    compiled = should_compile(settings, model.network.device, sampler.step_count)
    train_step = GradCacheTrainStep(model.network, build_loss(settings), settings, loader.vocabulary, compiled)
    validator = Validator(model, loader, job.splits.validation, settings)
    checkpoints = CheckpointManager(job.checkpoint_directory)
    trainer = Trainer(train_step, sampler, validator, checkpoints, settings, callback or TrainerCallback())
    state = trainer.train(functools.partial(iter_batches, sampler, loader))
    if context.is_rank_zero:
        if model.network.grounding and state.best_step and settings.trains_encoders:
            state.best_score = validator.select_term_scale(model.network.grounding)
        if settings.lora.enabled:
            from structclip.backbones.lora import merge_adapters

            merge_adapters(model.backbone.module)
        with tempfile.TemporaryDirectory() as directory:
            save_model(model, Path(directory))
            card = format_model_card(settings, job.splits.train, state, model.scoring)
            Path(directory, "README.md").write_text(card, encoding="utf-8")
            StoragePath.from_uri(directory).copy_to(job.model_directory)
    return state


def build_loader(job: TrainingJob, model: InferenceModel) -> BatchLoader:
    """Return this rank's loader. A job that had no embedding stage embeds a locked tower's images here."""
    settings, context, image_features = job.settings, DistributedContext(), job.image_features
    if settings.train.lock_image and image_features is None:
        precision = resolve_precision(settings.runtime.precision, model.network.device)
        image_features = cache_shard_features(
            model, job.dataset.shards, job.feature_cache, precision, settings.runtime.chunk_images
        )
    has_other_parser = model.parser.fingerprint != job.dataset.parser.fingerprint
    return BatchLoader(
        job.splits.train,
        settings.batch,
        settings.train.seed,
        model.text_packer if settings.trains_encoders else None,
        settings.runtime.chunk_images,
        image_features,
        model.network.uses_patches,
        context.rank,
        context.world_size,
        build_vocabulary(job.splits.train) if model.network.uses_patches and settings.grounding.head else None,
        triple_parser=model.parser if model.network.kee and has_other_parser else None,
    )
