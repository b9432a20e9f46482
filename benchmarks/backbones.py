"""One very short LoRA run from a given model, without Ray: python -m benchmarks.backbones --data DIR --out DIR MODEL"""

from __future__ import annotations

import gc
import itertools
import json
import time
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np

import structclip
from structclip.config.loading import load_request
from structclip.data.feature_cache import FeatureCache
from structclip.data.leakage import ImageHashes
from structclip.data.splits import split_dataset
from structclip.distributed.prepare import write_shards
from structclip.evaluation import Benchmark, open_benchmark
from structclip.evaluation.readers.captioned import build_retrieval_benchmark
from structclip.evaluation.runner import score_models
from structclip.inference.embedding import extract_image_features
from structclip.model.features import TextFeatures
from structclip.model.similarity import compute_similarity
from structclip.pipeline.prepare import prepare
from structclip.sources import Caption, CaptionedImage, Source, open_source
from structclip.storage import StoragePath
from structclip.training.job import TrainingJob, run_training_job

IMAGE_COUNT, ITEMS_PER_SPLIT = 150, 50
SPLITS = ("swap_att", "swap_obj", "replace_rel")
OVERRIDES = (
    "lora.text_rank=16 batch.images=8 batch.negatives=1 batch.positives=0 train.max_steps=16 train.average_steps=1 "
    "train.validations=1 train.selection=trained train.held_out=0.015 train.min_held_out=2"
)


class PrecomputedModel:
    """A model's features on `benchmarks`, which have the same images, without its weights, to save memory."""

    compute_similarity = staticmethod(compute_similarity)

    def __init__(self, address: str, benchmarks: Sequence[Benchmark], with_images: bool) -> None:
        gc.collect()
        model = structclip.load(address, "cpu")
        self.images = extract_image_features(model, benchmarks[0].images) if with_images else None
        texts = sorted({text for benchmark in benchmarks for text in benchmark.texts})
        self._texts = model.extract_text_features(texts, batch_size=32)
        self._rows = {text: row for row, text in enumerate(texts)}

    def extract_text_features(self, texts: Sequence[str]) -> TextFeatures:
        return self._texts.select(np.array([self._rows[text] for text in texts]))


def open_training_source(coco: Path, out: Path) -> Source:
    """Return the first `IMAGE_COUNT` images of `coco`, with all their captions."""
    annotations = json.loads((coco / "annotations/captions_val2017.json").read_bytes())
    images = annotations["images"][:IMAGE_COUNT]
    image_ids = {image["id"] for image in images}
    captions = [caption for caption in annotations["annotations"] if caption["image_id"] in image_ids]
    (out / "captions.json").write_text(json.dumps({"images": images, "annotations": captions}))
    return open_source(str(out / "captions.json"), str(coco / "val2017"))


def open_test_benchmarks(sugarcrepe: Path, out: Path) -> list[Benchmark]:
    """Return the first items of each of `SPLITS`, and retrieval between their images and true captions."""
    captions: dict[str, set[str]] = {}
    for split in SPLITS:
        items = json.loads((sugarcrepe / f"data/{split}.json").read_bytes())
        items = dict(itertools.islice(items.items(), ITEMS_PER_SPLIT))
        (out / f"{split}.json").write_text(json.dumps(items))
        for item in items.values():
            captions.setdefault(item["filename"], set()).add(item["caption"].strip())
    selection = open_benchmark("sugarcrepe", str(out), str(sugarcrepe))
    records = [
        CaptionedImage(region.source, tuple(map(Caption, sorted(captions[Path(region.source.name).name]))))
        for region in selection.images
    ]
    return [selection, build_retrieval_benchmark(records)]


@click.command()
@click.argument("clip")
@click.option("--data", required=True, type=Path, help="Holds coco/ and sugarcrepe/test/.")
@click.option("--out", required=True, type=Path)
def main(clip: str, data: Path, out: Path) -> None:
    """Prints the scores of CLIP, any model address, before and after the run, with 95% intervals."""
    out.mkdir(parents=True, exist_ok=True)
    request, directory = load_request("export", [f"clip={clip}", *OVERRIDES.split()]), StoragePath.from_uri(out)
    benchmarks = open_test_benchmarks(data / "sugarcrepe/test", out)
    dataset = prepare([open_training_source(data / "coco", out)], request, directory, write_shards)
    splits = split_dataset(dataset, request.settings.train, ImageHashes())
    cache, model_directory = FeatureCache(directory / "embeddings"), directory / "model"
    state = run_training_job(
        TrainingJob(request.settings, dataset, splits, cache, directory / "checkpoints", model_directory)
    )
    click.echo(f"{len(splits.train)} training images, {time.process_time():.0f} CPU seconds")
    for name in ("loss/contrastive", "loss/hinge", "logit_scale"):
        click.echo(f"{name}: " + " ".join(f"{value:.3f}" for _, value in state.metric_history[name]))

    before = PrecomputedModel(clip, benchmarks, with_images=True)
    after = PrecomputedModel(str(model_directory), benchmarks, with_images=False)  # the image tower is locked
    models, images = {"before": before, "after": after}, {"before": before.images, "after": before.images}
    for name, result in score_models(models, benchmarks, images, language_model=None, cases=False).results.items():
        for label, scores in {**result.models, "change": result.differences["after"]}.items():
            for split, score in {"score": scores.score, **scores.splits}.items():
                interval = f"{score.value:.1f} ({score.low:.1f} to {score.high:.1f})"
                click.echo(f"{name} {label} {split}: {interval}, {score.items} items, {result.image_count} images")


if __name__ == "__main__":
    main()
