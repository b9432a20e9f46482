"""What a release stored opens in every later one. Never regenerate a version's directory: add one for a new version."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import structclip
from structclip.config.loading import load_request
from structclip.config.stored import StoredSettings
from structclip.errors import StructclipError
from structclip.migrations.stored_names import migrate_tensors
from structclip.pipeline.benchmark_suite import BenchmarkSuite
from structclip.pipeline.evaluate import evaluate
from structclip.pipeline.prepare import get_prepare_guard, prepare
from structclip.pipeline.run_directory import RunDirectory
from structclip.pipeline.train import train
from structclip.shards.manifest import PreparedDataset
from structclip.sources import open_source
from structclip.storage import StoragePath
from structclip.tracking.logger import MlflowLogger
from structclip.training.checkpoints import CheckpointManager
from structclip.training.job import run_training_job
from structclip.training.trainer import TrainerCallback


@pytest.fixture(params=["v1"])
def stored(request, tmp_path, monkeypatch):
    directory = shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "stored")
    monkeypatch.chdir(directory)
    return directory


def test_a_stored_model_scores_as_it_did(stored):
    scores = json.loads((stored / "scores.json").read_text())
    actual = structclip.load("model").score(Image.new("RGB", (8, 8), "red"), list(scores))
    assert actual.tolist() == pytest.approx(list(scores.values()), abs=1e-5)


def test_a_stored_checkpoint_resumes_on_stored_shards(stored, train_in_process):
    stored_state = CheckpointManager(StoragePath.from_uri("checkpoints")).load_latest().state
    request = load_request("recipe.yaml")
    request = request.with_values(StoredSettings.from_format_1({"train.seed": 0}, "default").values)
    losses = train_in_process(request.settings, "prepared", stored).metric_history["loss/total"]
    assert [step for step, _ in losses] == [1, 2]
    assert losses[0] == stored_state.metric_history["loss/total"][0]
    assert PreparedDataset.open(StoragePath.from_uri("prepared")).manifest.images == 8


def test_an_interrupted_run_resumes_to_the_weights_of_its_release(stored, empty_mlflow_store):
    """`interrupted/run` was stopped after 3 of 6 steps. The expected weights are from the same release's whole run."""
    reported_steps = []

    class StepRecorder(TrainerCallback):
        def on_report(self, state, step_count, checkpoint_directory):
            reported_steps.append(state.step)

    def run_job(job, *_):
        return run_training_job(job, callback=StepRecorder())

    directory, request = RunDirectory(StoragePath.from_uri("interrupted/run")), load_request("interrupted/recipe.yaml")
    with pytest.raises(StructclipError, match=r"train\.seed was 0, is 1"):
        directory.guard.resolve_settings(load_request("interrupted/recipe.yaml", ["train.seed=1"]))
    request = get_prepare_guard(directory.root).resolve_settings(directory.guard.resolve_settings(request))
    dataset = prepare([open_source("interrupted/data")], request, directory.root, write_shards=None)
    store = shutil.copy(empty_mlflow_store, stored / "mlflow.db")
    with MlflowLogger(f"sqlite:///{store}", directory.root, "run") as tracker:
        result = train(dataset, request, BenchmarkSuite.from_benchmarks([], 1), directory, run_job, tracker)
        evaluate(result, tracker)

    assert reported_steps == [3, 4, 5, 6] and directory.metrics.exists()
    expected_kee = migrate_tensors(load_file("interrupted/expected_kee.safetensors"), 1, "kee.")
    for file, expected in [
        ("open_clip_model.safetensors", load_file("interrupted/expected_clip.safetensors")),
        ("kee/weights.safetensors", expected_kee),
    ]:
        # The gradient of a key bias is rounding noise, which Adam scales up.
        torch.testing.assert_close(load_file(f"interrupted/run/model/{file}"), expected, rtol=0, atol=5e-5)
    assert structclip.load("interrupted/run").parser.format_version == 1


@pytest.mark.parametrize("stored", ["v2"], indirect=True)
def test_a_model_of_format_2_keeps_its_cosines_and_its_head(stored):
    cosines, model = json.loads((stored / "cosines.json").read_text()), structclip.load("model")
    image = Image.fromarray(np.arange(8 * 12 * 3).astype(np.uint8).reshape(8, 12, 3))
    actual = model.with_scoring("global").score(image, list(cosines))
    assert actual.tolist() == pytest.approx(list(cosines.values()), abs=1e-5)
    weights, head = load_file("model/grounding/weights.safetensors"), dict(model.network.grounding.named_parameters())
    assert "head.noun_mlp.2.weight" in head and all(torch.equal(head[key], weights[key]) for key in head)
    (explanation,) = model.explain(image, "two dogs on the left")
    assert [term.role for term in explanation.terms] == ["presence", "side", "count"]


@pytest.mark.parametrize("stored", ["v2"], indirect=True)
def test_a_run_of_format_2_resumes_to_the_encoders_of_its_release(stored, empty_mlflow_store):
    """`interrupted/run` was stopped after 3 of 6 steps. `model` is from the same release's whole run."""
    directory, request = RunDirectory(StoragePath.from_uri("interrupted/run")), load_request("interrupted/recipe.yaml")
    request = get_prepare_guard(directory.root).resolve_settings(directory.guard.resolve_settings(request))
    dataset = prepare([open_source("interrupted/data")], request, directory.root, write_shards=None)
    store, suite = shutil.copy(empty_mlflow_store, stored / "mlflow.db"), BenchmarkSuite.from_benchmarks([], 2)
    with MlflowLogger(f"sqlite:///{store}", directory.root, "run") as tracker:
        curves = train(
            dataset, request, suite, directory, lambda job, *_: run_training_job(job), tracker
        ).state.metric_history
    assert [step for step, _ in curves["gradient_norm"]] == [4, 5, 6] and curves["loss/phrases"][-1][1] > 0
    for name, expected in json.loads((stored / "interrupted/expected_losses.json").read_text()).items():
        np.testing.assert_allclose(curves[name], expected, atol=1e-3)
    for file in ("open_clip_model.safetensors", "kee/weights.safetensors"):
        actual = load_file(f"interrupted/run/model/{file}")
        torch.testing.assert_close(actual, load_file(f"model/{file}"), rtol=0, atol=5e-4)


def test_newer_formats_are_refused_by_name(stored, load_splits):
    def expect_refusal(description):
        return pytest.raises(StructclipError, match=f"the {description} .* has format version 99.* upgrade")

    def set_newer_version(file):
        file.write_text(json.dumps({**json.loads(file.read_text()), "format_version": 99}))

    set_newer_version(stored / "model/structclip.json")
    with expect_refusal("model"):
        structclip.load("model")

    (shard,) = stored.glob("prepared/shards/*.parquet")
    pq.write_table(pq.read_table(shard).replace_schema_metadata({"structclip_format_version": "99"}), shard)
    with expect_refusal("shard"):
        load_splits("prepared")
    set_newer_version(stored / "prepared/manifest.json")
    with expect_refusal("prepared data"):
        load_splits("prepared")

    (checkpoint,) = (stored / "checkpoints").iterdir()
    header = torch.tensor(list(b'{"format_version": 99}'), dtype=torch.uint8)
    save_file({**load_file(checkpoint), "state": header}, stored / "checkpoints/step-00000002.safetensors")
    with expect_refusal("checkpoint"):
        CheckpointManager(StoragePath.from_uri("checkpoints")).load_latest()
