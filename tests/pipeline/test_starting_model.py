import itertools
import json
import shutil
from pathlib import Path

import mlflow
import pytest
import torch
from PIL import Image

import structclip
from structclip.config.inheritance import inherit_settings
from structclip.config.loading import load_request
from structclip.config.settings import GroundingSettings, KeeSettings
from structclip.data.loader import iter_local_batches
from structclip.errors import StructclipError
from structclip.graphs import Parser
from structclip.inference.loading import build_model
from structclip.inference.serialization import save_model
from structclip.storage import StoragePath
from structclip.tracking.registry import log_model
from structclip.training.starting_model import StartingModel

IMAGE = Image.linear_gradient("L").convert("RGB")
CAPTIONS = ["a red circle above a blue square", "a green triangle without a circle"]
SHORT = ["batch.images=8", "train.max_steps=2", "train.validations=1", "train.held_out=0.1", "train.min_held_out=2"]
SHORT += ["runtime.precision=fp32", "runtime.language_model=null", "runtime.checkpoint_seconds=0"]


def compute_scores(address):
    return structclip.load(address).score(IMAGE, CAPTIONS)


def fail_after_one_step(*arguments):
    yield from itertools.islice(iter_local_batches(*arguments), 1)
    raise ConnectionError


def test_a_continued_model_starts_with_the_scores_of_the_loaded_one(trained, tmp_path):
    request = load_request("default", [f"clip={trained}", "lora.text_rank=2", "train.seed=5"])
    settings = StartingModel(request, StoragePath.from_uri(tmp_path)).inherit_settings(request).settings
    assert (settings.kee.layers, settings.kee.width) == (1, 64)
    model = build_model(settings, Parser(format_version=1))
    torch.testing.assert_close(model.score(IMAGE, CAPTIONS), compute_scores(trained), rtol=0, atol=1e-6)
    assert model.parser.fingerprint == Parser().fingerprint


def test_a_run_resumes_from_its_copy_when_a_relative_path_means_something_else(
    run_stages, trained_run, prepared, tmp_path, monkeypatch
):
    trained, trained_state = trained_run
    shutil.copytree(trained / "model", tmp_path / "first/start")
    request = load_request("default", [*SHORT, "clip=start"])
    monkeypatch.chdir(tmp_path / "first")
    with pytest.raises(ConnectionError):
        run_stages(prepared, tmp_path / "out", request=request, iter_batches=fail_after_one_step)
    monkeypatch.chdir(tmp_path)
    result = run_stages(prepared, tmp_path / "out", request=request)
    assert result.state.step == 2
    assert result.state.metric_history["validation/score"][0] == (0, pytest.approx(trained_state.best_score))
    assert torch.equal(compute_scores(str(result.starting_model)), compute_scores(trained))

    shutil.move(tmp_path / "out/model", tmp_path / "start")
    shutil.copy(tmp_path / "first/start/kee/weights.safetensors", tmp_path / "start/other.safetensors")
    shutil.rmtree(tmp_path / "out/starting_model")
    with pytest.raises(StructclipError, match="other weights than when this run began"):
        run_stages(prepared, tmp_path / "out", request=request)
    assert not (tmp_path / "out/starting_model").exists()


def test_grounding_is_added_to_a_model_whose_embeddings_and_parser_stay(run_stages, tiny_settings, prepared, tmp_path):
    start = build_model(tiny_settings("kee.output=normalised", "grounding.enabled=false"), Parser(format_version=1))
    save_model(start, tmp_path / "start")
    request = load_request("grounding", [*SHORT, f"clip={tmp_path / 'start'}", "train.selection=trained"])
    loaders = []

    def iter_batches(sampler, loader, first_step):
        loaders.append(loader)
        return iter_local_batches(sampler, loader, first_step)

    run_stages(prepared, tmp_path / "out", request=request, iter_batches=iter_batches)
    model = structclip.load(tmp_path / "out")
    assert model.scoring == "grounded" and model.parser.format_version == loaders[0].triple_parser.format_version == 1
    assert torch.equal(model.encode_text(CAPTIONS), start.encode_text(CAPTIONS))


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ("default", ["kee.layers=2"], "kee.layers=1, not 2"),
        ("default", ["grounding.head=false"], "grounding.head=True, not False"),
        ("finetune", [], "kee.weight=0.2, not 0.*grounding.enabled=True, not False.*local-dir"),
        ("paper", [], "kee.width=256, not 768"),
        ("grounding", ["kee.weight=0"], "kee.weight=0.2, not 0"),
    ],
)
def test_settings_that_would_change_the_starting_scores_are_refused(recipe, overrides, message):
    with pytest.raises(StructclipError, match=message):
        inherit_settings(load_request(recipe, overrides), KeeSettings(layers=1), GroundingSettings())


def test_an_mlflow_alias_that_moves_does_not_change_the_starting_model(
    trained, empty_mlflow_store, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_mlflow_store, tmp_path / 'mlflow.db')}")
    client = mlflow.MlflowClient()
    run_id = client.create_run(client.create_experiment("models", (tmp_path / "artifacts").as_uri())).info.run_id
    log_model(run_id, StoragePath.from_uri(trained / "model"))
    mlflow.register_model(f"runs:/{run_id}/model", "shapes")
    client.set_registered_model_alias("shapes", "production", "1")

    request, directory = load_request("default", ["clip=models:/shapes@production"]), StoragePath.from_uri("out")
    fingerprint = StartingModel(request, directory).save_copy()
    client.delete_registered_model_alias("shapes", "production")
    resumed = StartingModel(request, directory)
    assert resumed.save_copy(fingerprint) == fingerprint
    assert torch.equal(compute_scores(str(resumed.copy_directory)), compute_scores(trained))
    with pytest.raises(StructclipError, match="cannot fetch models:/shapes@production"):
        StartingModel(request, directory, reuse_copy=False)

    (file,) = Path("artifacts").rglob("requirements.txt")
    requirements = file.read_text().split()
    assert f"mlflow-skinny=={mlflow.__version__}" in requirements and any("torch" in line for line in requirements)
    assert not [
        line for line in requirements if line.startswith(("ray", "matplotlib", "mlflow=", "mlflow<", "mlflow>"))
    ]


def test_siglip_trains_its_bias_and_keeps_its_scale(
    run_stages, prepare_in_process, transformers_siglip, scenes, tmp_path
):
    clip = f"clip={transformers_siglip}"
    prepare_in_process(scenes, tmp_path / "data", clip, "prepare.random_swaps=false")

    def train_logit_parameters(name, *changes):
        run_stages(tmp_path / "data", tmp_path / name, clip, "train.selection=trained", "train.average=1", *changes)
        return [value.item() for value in structclip.load(tmp_path / name).backbone.get_logit_parameters()]

    scale, bias = train_logit_parameters("sigmoid")
    assert scale == pytest.approx(116.7, abs=1) and 1e-4 < abs(bias + 12.9) < 0.01
    scale, bias = train_logit_parameters("softmax", "loss.sigmoid=false", "grounding.enabled=false")
    assert scale < 100.01 and bias == pytest.approx(-12.9)


def test_mlflow_shows_each_split_once_with_the_item_counts(run_stages, prepared, tmp_path):
    run_stages(prepared, tmp_path / "out")
    run_stages(prepared, tmp_path / "out", with_evaluation=True)
    (run_id,) = json.loads((tmp_path / "out/tracking.json").read_text()).values()
    run = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db").get_run(run_id)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    counts = [(item.tags[0].value, json.loads(item.dataset.profile)["images"]) for item in run.inputs.dataset_inputs]
    assert sorted(counts) == [
        (split, metrics["data"][f"{split}_images"]) for split in ("test", "training", "validation")
    ]
    assert Path(mlflow.data.get_source(run.inputs.dataset_inputs[0]).uri).exists()
    for name, result in metrics["benchmarks"].items():
        assert run.data.params[f"benchmark.{name}.items"] == str(result["models"]["after"]["items"])
    assert run.data.tags["structclip.version"] == structclip.__version__
