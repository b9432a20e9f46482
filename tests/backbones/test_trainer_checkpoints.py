import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import open_clip
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModel

import structclip
from structclip.backbones.spec import BackboneSpec
from structclip.errors import StructclipError

IMAGE = np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)


def compute_score(address):
    return structclip.load(str(address), "cpu").score(IMAGE, "a red book").item()


def add_prefix(weights, prefix):
    return {prefix + name: tensor for name, tensor in weights.items()}


@pytest.fixture
def save_checkpoint(tiny_clip, tmp_path):
    """Return a function that saves `wrap(weights)` beside the tiny model's configuration."""
    source = Path(tiny_clip.removeprefix("local-dir:"))

    def save_wrapped_weights(wrap):
        shutil.copy(source / "open_clip_config.json", tmp_path)
        torch.save(wrap(load_file(source / "open_clip_model.safetensors")), tmp_path / "open_clip_pytorch_model.bin")
        return f"local-dir:{tmp_path}"

    return save_wrapped_weights


class FileCreator:
    """Creates a file if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights: {"epoch": 1, "state_dict": add_prefix(weights, "_orig_mod.")},
        lambda weights: {"state_dict": add_prefix(weights, "model.") | {"loss.logit_scale": torch.ones(())}},
        lambda weights: {"model_state_dict": weights, "optimizer": {"state": {0: {"step": torch.ones(())}}}},
        lambda weights: {"state": {"model": add_prefix(weights, "module._orig_mod.clip.")}},
        lambda weights: {name.replace("visual.", "visual._orig_mod."): tensor for name, tensor in weights.items()},
        lambda weights: {"model": weights, "args": argparse.Namespace(lr=1), "best": np.float64(1)},
        lambda weights: {"state_dict": weights, "ema": {name: 0 * tensor for name, tensor in weights.items()}},
    ],
)
def test_a_wrapped_checkpoint_scores_as_the_plain_one(tiny_clip, save_checkpoint, wrap):
    assert compute_score(save_checkpoint(wrap)) == compute_score(tiny_clip)


def test_a_wrapped_file_loads_into_a_named_architecture(tiny_clip, save_checkpoint, tmp_path, monkeypatch):
    save_checkpoint(lambda weights: {"model": weights})
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", BackboneSpec.from_name(tiny_clip).model_config)
    assert compute_score(f"Tiny:{tmp_path}/open_clip_pytorch_model.bin") == compute_score(tiny_clip)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda weights: {"student": weights, "teacher": weights}, r"2 models.*student\..*teacher\."),
        (lambda weights: {name.replace("ln_final", "norm"): weights[name] for name in weights}, "ln_final.*norm"),
        (lambda weights: torch.nn.Linear(1, 1), r"torch\.nn\.modules\.linear\.Linear, which are never unpickled"),
    ],
)
def test_an_unusable_checkpoint_is_refused_by_its_keys(save_checkpoint, wrap, message):
    with pytest.raises(StructclipError, match=message):
        structclip.load(save_checkpoint(wrap))


def test_a_checkpoint_never_runs_code(tiny_clip, save_checkpoint, tmp_path):
    address = save_checkpoint(lambda weights: {"model": weights, "hook": FileCreator(tmp_path / "created")})
    assert compute_score(address) == compute_score(tiny_clip)
    assert not (tmp_path / "created").exists()


@pytest.fixture
def base(transformers_siglip, tmp_path):
    return Path(shutil.copytree(transformers_siglip, tmp_path / "base"))


def test_transformers_weights_with_a_prefix_load(base, transformers_siglip):
    save_file(add_prefix(load_file(f"{transformers_siglip}/model.safetensors"), "clip."), base / "model.safetensors")
    assert compute_score(base) == compute_score(transformers_siglip)


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
def test_an_adapter_is_merged_alone_or_beside_the_weights(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    config = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model = get_peft_model(AutoModel.from_pretrained("base"), config)
    model.save_pretrained("adapter")
    model.merge_and_unload().save_pretrained(shutil.copytree(base, tmp_path / "merged"))
    expected = pytest.approx(compute_score("merged"), abs=1e-6)
    assert compute_score("base") != expected
    assert compute_score("adapter") == expected
    monkeypatch.chdir(base)
    assert compute_score(tmp_path / "adapter") == expected

    renamed = base.rename(tmp_path / "renamed")
    with pytest.raises(StructclipError, match=r"is a peft adapter.*merge_and_unload.*'base' was not found"):
        structclip.load(tmp_path / "adapter")
    shutil.copytree(tmp_path / "adapter", renamed, dirs_exist_ok=True)
    assert compute_score(renamed) == expected
    weights = load_file(tmp_path / "adapter/adapter_model.safetensors")
    save_file(add_prefix(weights, "other."), renamed / "adapter_model.safetensors")
    with pytest.raises(StructclipError, match=r"peft adapter.*only in the adapter.*other\."):
        structclip.load(renamed)


def test_an_adapter_beside_open_clip_weights_is_merged(tiny_clip, tmp_path):
    directory = shutil.copytree(tiny_clip.removeprefix("local-dir:"), tmp_path / "adapted")
    config = LoraConfig(r=2, target_modules=["c_fc"], init_lora_weights=False)
    model = get_peft_model(open_clip.create_model(tiny_clip), config)
    model.save_pretrained(directory)
    expected = model.merge_and_unload().state_dict()
    for address in (directory, f"local-dir:{directory}"):
        torch.testing.assert_close(structclip.load(address, "cpu").backbone.module.state_dict(), expected)


def test_the_sentence_transformers_layout_loads_unless_it_adds_layers(base, tmp_path):
    module = base.rename(tmp_path / "0_CLIPModel")
    with pytest.raises(StructclipError, match="one of its subdirectories, such as 0_CLIPModel"):
        structclip.load(tmp_path)
    modules = [{"path": "0_CLIPModel", "type": "sentence_transformers.models.CLIPModel"}]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    assert compute_score(tmp_path) == compute_score(module)
    modules.append({"path": "1_Dense", "type": "sentence_transformers.models.Dense"})
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(StructclipError, match=r"models\.Dense module"):
        structclip.load(tmp_path)
