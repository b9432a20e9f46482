"""Time and peak memory of whole commands as the data, or the batch, grows."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from structclip.sources import CaptionedImage, open_source

_SMALL = 300
_STEP = """
import sys
from benchmarks.training import load_splits
from structclip.config.loading import load_settings
from structclip.data.loader import BatchLoader
from structclip.data.sampler import DeterministicBatchSampler
from structclip.inference.loading import build_model
from structclip.training.losses import build_loss
from structclip.training.train_step import GradCacheTrainStep
settings, subset = load_settings("paper", [f"batch.images={sys.argv[2]}"]), load_splits(sys.argv[1]).train
model, indices = build_model(settings), DeterministicBatchSampler(subset, settings).get_batch_indices(0)
(batch,) = BatchLoader(subset, settings.batch, 0, model.text_packer, 64).load_batches([indices])
GradCacheTrainStep(model.network, build_loss(settings), settings)(batch)
"""


def measure_command(*arguments: object) -> str:
    """Memory is the most that the command's processes held together, shared pages counted once."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_full_info().pss for p in [process, *process.children(recursive=True)]))
        time.sleep(1)
    if process.returncode:
        raise SystemExit(f"failed: {arguments}")
    return f"{time.perf_counter() - start:.0f} s, {peak / 2**30:.1f} GB"


def measure_data_scaling(data: Path) -> Iterator[str]:
    """One caption an image, one epoch of the default recipe, and the same number of held-out images."""
    records = [record for record in open_source(str(data)).read() if isinstance(record, CaptionedImage)]
    for size in (_SMALL, 10 * _SMALL):
        with tempfile.TemporaryDirectory() as temp_directory:
            file, out = Path(temp_directory, "data.jsonl"), Path(temp_directory, "out")
            rows = ({"file_name": str(r.image.location), "text": r.captions[0].text} for r in records[:size])
            file.write_text("\n".join(map(json.dumps, rows)))
            yield f"prepare, {size} images: " + measure_command(
                "-m", "structclip", "prepare", "--data", file, "--out", out
            )
            changes = [
                "train.epochs=1",
                "train.validations=1",
                "train.min_held_out=2",
                f"train.held_out={25 / size}",
                "runtime.language_model=null",
            ]
            options = [part for change in changes for part in ("--set", change)]
            yield f"train, {size} images: " + measure_command(
                "-m", "structclip", "train", "--data", out, "--out", out, *options
            )


def measure_batch_scaling(prepared: Path) -> Iterator[str]:
    for images in (64, 1024):
        yield f"one step of {images} images, both towers: " + measure_command("-c", _STEP, prepared, images)
