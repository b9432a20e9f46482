"""Training on real images and captions: against open_clip, and through Ray against the bare step."""

from __future__ import annotations

import dataclasses
import itertools
import json
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import open_clip
import torch
from threadpoolctl import threadpool_limits

from benchmarks.step import DEVICE, OpenClipStep, measure_seconds, pad_to_longest
from structclip.config.loading import load_settings
from structclip.config.settings import BatchSettings, Settings
from structclip.data.feature_cache import FeatureCache
from structclip.data.leakage import ImageHashes
from structclip.data.loader import BatchLoader, iter_local_batches
from structclip.data.phrase_labels import build_vocabulary
from structclip.data.sampler import DeterministicBatchSampler
from structclip.data.splits import Splits, split_dataset
from structclip.data.subset import DatasetSubset
from structclip.data.text_sampling import sample_texts
from structclip.inference.embedding import cache_shard_features
from structclip.inference.loading import build_model
from structclip.shards.manifest import PreparedDataset
from structclip.shards.pixels import PIXEL_COLUMNS, decode_pixels
from structclip.shards.schema import read_shard, write_shard
from structclip.storage import StoragePath
from structclip.training.job import TrainingJob, build_loader
from structclip.training.losses import build_loss
from structclip.training.train_step import GradCacheTrainStep

Rounds = list[tuple[float, float]]  # the peer's rate and ours
PAIRS_PER_STEP = 80
_MAX_BARE_STEP_COUNT = 20
# By device: the steps of a run's warm-up, which on a GPU compiles, and all its steps.
_RUN_STEPS = {"cpu": (2, 8), "cuda": (200, 600)}
# The recipe, the number of images, the captions of each, and whether the image tower is locked.
OPEN_CLIP_PARTS = {
    "step": ("paper", 80, 1, False),
    "epoch": ("paper", 48, 5, False),
    "locked": ("paper", 48, 5, True),
    "default": ("default", 48, 5, True),
}


def load_splits(prepared: Path) -> Splits:
    return split_dataset(PreparedDataset.open(StoragePath.from_uri(prepared)), load_settings().train, ImageHashes())


def compare_with_open_clip(prepared: Path, repeats: int, part: str) -> Rounds:
    """Return pairs/s over one epoch of a few images, for one of `OPEN_CLIP_PARTS`.

    Both sides take the same texts, and as many pairs a step. Ours has KEE, and its time includes reading the shard
    and, with a locked tower, embedding every image.
    """
    recipe, image_count, captions, lock_image = OPEN_CLIP_PARTS[part]
    changes = [f"train.lock_image={lock_image}", "train.epochs=1", f"batch.images={PAIRS_PER_STEP}"]
    if recipe == "paper":
        # Every kind, so that nearly every caption has a negative.
        changes += [f"batch.images={PAIRS_PER_STEP // captions}", f"batch.captions={captions}"]
        changes += [f"batch.kinds={json.dumps(load_settings().batch.kinds)}"]
    settings = load_settings(recipe, changes)
    model = build_model(settings)
    vocabulary = build_vocabulary(load_splits(prepared).train) if model.network.grounding else None
    ours = GradCacheTrainStep(
        model.network.to(DEVICE), build_loss(settings), settings, vocabulary, DEVICE.type == "cuda"
    )
    peer_model = open_clip.create_model("ViT-B-32-quickgelu", "openai", force_custom_text=True)
    peer = OpenClipStep(peer_model, ours.precision, lock_image)

    with tempfile.TemporaryDirectory() as temp_directory:
        training_set, directory = load_splits(prepared).train, StoragePath.from_uri(temp_directory)
        shard, root_cache = directory / "epoch.parquet", FeatureCache(directory / "embeddings")
        write_shard(shard, read_shard(training_set.shards[0])[:image_count].to_pylist())
        images = training_set.images[:image_count].copy()
        images["shard"], images["row"], images["captions"] = 0, np.arange(image_count), captions
        subset = DatasetSubset([shard], images)
        pair_count, peer_batches = image_count * captions, build_peer_batches(shard, captions, settings.batch)

        def run_our_epoch() -> None:
            cache = None
            if lock_image:
                root_cache.directory.delete()
                cache = cache_shard_features(model, [shard], root_cache, ours.precision, settings.runtime.chunk_images)
            grounding = {"with_patches": True, "vocabulary": vocabulary} if model.network.grounding else {}
            loader = BatchLoader(subset, settings.batch, 0, model.text_packer, PAIRS_PER_STEP, cache, **grounding)
            for batch in iter_local_batches(DeterministicBatchSampler(subset, settings), loader, 0):
                ours(batch)

        def run_peer_epoch() -> None:
            for batch in peer_batches:
                peer(*batch)

        run_peer_epoch()  # a later batch can need another compilation
        run_our_epoch()
        return [
            (pair_count / measure_seconds(run_peer_epoch), pair_count / measure_seconds(run_our_epoch))
            for _ in range(repeats)
        ]


def build_peer_batches(
    shard: StoragePath, caption_count: int, settings: BatchSettings
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Return images, and their captions followed by the other texts. Pairs are bucketed by their longest text."""
    table = read_shard(shard, [*PIXEL_COLUMNS, "texts"])
    images = torch.tensor(np.stack([decode_pixels(table, row) for row in range(len(table))])).permute(0, 3, 1, 2) / 255
    pairs = []
    for row, texts in enumerate(table["texts"].to_pylist()):
        captions, kinds = ([text[key] for text in texts] for key in ("caption", "kind"))
        for group in range(caption_count // settings.captions):
            for slots in sample_texts(captions, kinds, settings, f"0/0/{row}", group):
                pairs.append((row, [texts[slot]["tokens"] for slot in slots if slot is not None]))
    pairs.sort(key=lambda pair: max(map(len, pair[1])))
    batches = []
    for start in range(0, len(pairs), PAIRS_PER_STEP):
        rows, texts = zip(*pairs[start : start + PAIRS_PER_STEP], strict=True)
        sequences = [slots[0] for slots in texts] + [tokens for slots in texts for tokens in slots[1:]]
        batches.append((images[list(rows)].contiguous().to(DEVICE), pad_to_longest(sequences)))
    return batches


def compare_with_bare_step(prepared: Path, repeats: int) -> Rounds:
    """Return the default recipe's pairs/s after a warm-up: the bare step on batches in memory, and `structclip train`.

    The rate through Ray includes reading the batches, and leaves out validation and checkpoints.
    """
    warmup_steps, step_count = _RUN_STEPS[DEVICE.type]
    changes = [f"train.max_steps={step_count}", "train.epochs=100", "train.validations=1"]
    changes += ["runtime.language_model=null"]
    train_step, sampler, loader = _build_training(prepared, load_settings("default", changes))
    batches = list(itertools.islice(iter_local_batches(sampler, loader, warmup_steps), _MAX_BARE_STEP_COUNT))
    pair_counts = np.cumsum([0, *map(sampler.count_pairs, range(step_count))])  # by the number of finished steps
    for batch in batches[:warmup_steps]:
        train_step(batch)

    rounds = []
    for _ in range(repeats):
        bare_seconds = measure_seconds(lambda: [train_step(batch) for batch in batches])
        bare_rate = (pair_counts[warmup_steps + len(batches)] - pair_counts[warmup_steps]) / bare_seconds
        with tempfile.TemporaryDirectory() as output:
            options = [argument for change in changes for argument in ("--set", change)]
            run_structclip("train", "--data", prepared, "--out", output, *options)
            curve = json.loads(Path(output, "progress.json").read_text())["curves"]["speed/pairs_per_second"]
        steps, rates = zip(*(point for point in curve if point[0] >= warmup_steps), strict=True)
        interval_pair_counts = np.diff(pair_counts[list(steps)])
        rounds.append((bare_rate, interval_pair_counts.sum() / (interval_pair_counts / rates[1:]).sum()))
    return rounds


def measure_loader_rate(prepared: Path, lock_image: bool, step_count: int = 20) -> float:
    """Return the pairs/s that one core reads, samples, packs and pickles for the default recipe."""
    _, sampler, loader = _build_training(prepared, load_settings("default", [f"train.lock_image={lock_image}"]))
    started_at = time.process_time()
    with threadpool_limits(1):  # as in a Ray task
        for batch in itertools.islice(iter_local_batches(sampler, loader, 0), step_count):
            pickle.dumps(batch)
    return sum(map(sampler.count_pairs, range(step_count))) / (time.process_time() - started_at)


def measure_host_seconds(prepared: Path, step_count: int = 3) -> float:
    """Return the CPU time that one of 8 ranks spends outside torch's operators in a step of 768 images.

    Nothing outside the operators depends on the other ranks' examples, so they are left out.
    """
    train_step, sampler, loader = _build_training(prepared, load_settings("default", ["batch.images=768"]))
    (batch,) = dataclasses.replace(loader, world_size=8).load_batches([sampler.get_batch_indices(0)])
    train_step(batch)
    started_at = time.thread_time()
    with _OperatorTimer() as timer:
        for _ in range(step_count):
            train_step(batch)
    return (time.thread_time() - started_at - timer.seconds) / step_count


class _OperatorTimer(torch.overrides.TorchFunctionMode):
    seconds = 0.0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        started_at = time.thread_time()
        result = function(*args, **(kwargs or {}))
        self.seconds += time.thread_time() - started_at
        return result


def _build_training(
    prepared: Path, settings: Settings
) -> tuple[GradCacheTrainStep, DeterministicBatchSampler, BatchLoader]:
    dataset = PreparedDataset.open(StoragePath.from_uri(prepared))
    splits, model = load_splits(prepared), build_model(settings, dataset.parser)
    cache = FeatureCache(dataset.directory / "embeddings" / splits.content_hash)
    job = TrainingJob(settings, dataset, splits, cache, dataset.directory, dataset.directory)
    model.network.to(DEVICE)
    loader = build_loader(job, model)
    train_step = GradCacheTrainStep(model.network, build_loss(settings), settings, loader.vocabulary)
    return train_step, DeterministicBatchSampler(splits.train, settings), loader


def run_structclip(*arguments: object) -> None:
    result = subprocess.run([sys.executable, "-m", "structclip", *map(str, arguments)], capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(result.stderr)
