"""Whole commands, each in a new process: the fixed cost of a run, and an epoch against open_clip's."""

from __future__ import annotations

import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import open_clip
import torch
from safetensors.torch import save_file

import structclip
from benchmarks.step import DEVICE, OpenClipStep
from benchmarks.training import PAIRS_PER_STEP, Rounds, build_peer_batches, load_splits, run_structclip
from structclip.backbones.precision import resolve_precision
from structclip.config.loading import load_settings
from structclip.datasets.synthetic import generate_scenes
from structclip.shards.schema import read_shard, write_shard
from structclip.sources import CaptionedImage, open_source
from structclip.storage import StoragePath

_CAPTIONS_PER_IMAGE = 5
_TINY_CONFIG = {
    "embed_dim": 32,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
}


def measure_wall_seconds(work: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    work()
    return time.perf_counter() - started_at


def measure_one_step_run(repeats: int) -> list[float]:
    """Return the seconds of `structclip run` for one step of a tiny model, on 60 drawn scenes in three shards."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "open_clip_config.json").write_text(json.dumps({"model_cfg": _TINY_CONFIG}))
        weights = open_clip.create_model(f"local-dir:{directory}").state_dict()
        save_file(weights, Path(directory, "open_clip_model.safetensors"))
        data = generate_scenes(StoragePath.from_uri(directory) / "scenes", 60, seed=1)
        changes = [f"clip=local-dir:{directory}", "prepare.images_per_shard=24", "train.max_steps=1"]
        changes += ["train.validations=1", "runtime.language_model=null"]
        command = ["run", "--data", data, *(argument for change in changes for argument in ("--set", change))]
        return [
            measure_wall_seconds(lambda index=index: run_structclip(*command, "--out", f"{directory}/{index}"))
            for index in range(repeats)
        ]


def prepare_sample(coco: Path, image_count: int, directory: Path) -> Path:
    """Prepare the first `image_count` images of `coco`, with five captions each, and return the prepared directory."""
    records = (record for record in open_source(str(coco)).read() if isinstance(record, CaptionedImage))
    rows = (
        {"image": str(record.image.location), "captions": [c.text for c in record.captions[:_CAPTIONS_PER_IMAGE]]}
        for record in records
        if len(record.captions) >= _CAPTIONS_PER_IMAGE
    )
    StoragePath.from_uri(directory / "sample.jsonl").write_json_lines(itertools.islice(rows, image_count))
    structclip.prepare(directory / "sample.jsonl", directory / "sample", images=coco)
    return directory / "sample"


def compare_whole_epoch(prepared: Path, repeats: int) -> Rounds:
    """Return the training pairs of one epoch over each command's wall seconds. Both take the same pairs and texts.

    open_clip's command loads the model, trains and saves it. `structclip train` also starts Ray, embeds every image,
    validates, scores the test split, writes the report and logs to MLflow.
    """
    subset = load_splits(prepared).train
    pair_count, rounds = len(subset) * _CAPTIONS_PER_IMAGE, []
    changes = ["--set", "train.epochs=1", "--set", f"batch.images={PAIRS_PER_STEP}"]
    with tempfile.TemporaryDirectory() as directory:
        shard = StoragePath.from_uri(directory) / "train.parquet"
        groups = subset.iter_shard_rows()
        write_shard(shard, [row for _, file, rows in groups for row in read_shard(file, None, rows).to_pylist()])
        peer_command = [sys.executable, "-m", "benchmarks.whole_commands", str(shard)]
        for _ in range(repeats):
            for cached in (prepared / "embeddings", Path(directory, "out")):
                shutil.rmtree(cached, ignore_errors=True)
            peer_seconds = measure_wall_seconds(lambda: subprocess.run(peer_command, check=True))
            seconds = measure_wall_seconds(
                lambda: run_structclip("train", "--data", prepared, "--out", f"{directory}/out", *changes)
            )
            rounds.append((pair_count / peer_seconds, pair_count / seconds))
    return rounds


def train_open_clip(shard: StoragePath) -> None:
    """Train one epoch with a locked image tower. It is not compiled, which would take longer than it saves."""
    clip = open_clip.create_model("ViT-B-32-quickgelu", "openai", force_custom_text=True)
    step = OpenClipStep(clip, resolve_precision("auto", DEVICE), lock_image=True)
    with torch.compiler.set_stance("force_eager"):
        for batch in build_peer_batches(shard, _CAPTIONS_PER_IMAGE, load_settings().batch):
            step(*batch)
    torch.save(clip.state_dict(), (shard.parent / "open_clip.pt").path)


if __name__ == "__main__":
    train_open_clip(StoragePath.from_uri(sys.argv[1]))
