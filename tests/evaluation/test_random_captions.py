"""Captions that say nothing about their images must never give the verdict "better"."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from structclip.evaluation import build_verdict, intervals
from structclip.evaluation.held_out import build_held_out_benchmarks
from structclip.evaluation.runner import score_models
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.similarity import compute_similarity
from structclip.sources import open_source

COLORS, NOUNS = ["red", "blue", "green", "white"], ["hat", "car", "book", "dress", "door", "horse"]


@pytest.fixture(scope="module")
def captions_file(tmp_path_factory):
    """160 images of noise. Each caption is on three of them, and the last 40 are the test split."""
    directory, generator = tmp_path_factory.mktemp("random"), np.random.default_rng(0)
    phrases = [f"a {color} {noun}" for color in COLORS for noun in NOUNS]
    captions = [" and ".join(generator.choice(phrases, 2, replace=False)) for _ in range(54)]
    rows = ["image,caption,split"]
    for index, caption in enumerate(generator.permutation(captions * 3)[:160]):
        pixels = generator.integers(256, size=(4, 4, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((32, 32)).save(directory / f"{index}.png")
        rows.append(f"{index}.png,{caption},{'test' if index >= 120 else 'train'}")
    (directory / "captions.csv").write_text("\n".join(rows))
    return directory / "captions.csv"


@pytest.mark.parametrize("recipe", ["default", "finetune"])
def test_memorizing_the_training_images_is_not_better(run_without_ray, captions_file, tmp_path, recipe):
    settings = ["train.epochs=8", "batch.images=54", "batch.captions=1", "train.validations=1", "train.average=1"]
    options = [argument for setting in settings for argument in ("--set", setting)]
    run_without_ray("run", tmp_path, "--data", captions_file, "--recipe", recipe, *options)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["benchmarks"]["held_out_retrieval"]["images"] == 40
    assert metrics["verdict"]["better"] == []


class RandomModel:
    scoring = "global"
    compute_similarity = staticmethod(compute_similarity)

    def extract_text_features(self, texts):
        return TextFeatures(torch.randn(len(texts), 8))


def test_chance_gains_are_not_counted(captions_file, monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLE_COUNT", 200)
    benchmarks = build_held_out_benchmarks(list(open_source(str(captions_file)).read())[:60])[:3]
    torch.manual_seed(0)
    models, verdicts = {"before": RandomModel(), "after": RandomModel()}, []
    for _ in range(40):
        features = {label: ImageFeatures(torch.randn(60, 8)) for label in models}
        verdicts.append(build_verdict(score_models(models, benchmarks, features, None, False)))
    assert any(verdict.not_counted for verdict in verdicts)
    assert not any(verdict.better for verdict in verdicts)
