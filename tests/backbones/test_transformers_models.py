import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoProcessor, CLIPConfig, CLIPImageProcessorPil, CLIPModel, CLIPProcessor

import structclip
from structclip.backbones.inputs import Tokenizer, embed_tokenizer
from structclip.backbones.transformers_spec import TransformersSpec
from structclip.errors import StructclipError

CAPTIONS = ["a red dress and a blue book", "horse"]
IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8))
TOWER = {"hidden_size": 24, "intermediate_size": 52, "num_hidden_layers": 2, "num_attention_heads": 2}


def build_clip_config(text=(), **changes):
    vision = {"image_size": 32, "patch_size": 8}
    return CLIPConfig(
        text_config=TOWER | changes | dict(text), vision_config=TOWER | changes | vision, projection_dim=8
    )


@pytest.fixture(scope="module")
def clip_with_own_tokenizer(make_transformers_model, tiny_tokenizer):
    text = {"vocab_size": len(tiny_tokenizer), "max_position_embeddings": 32, "bos_token_id": 1, "eos_token_id": 0}
    config = build_clip_config(text | {"pad_token_id": 0}, hidden_act="gelu", layer_norm_eps=1e-2)
    images = CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32, image_mean=[0.1, 0.2, 0.3])
    return make_transformers_model(CLIPModel, config, CLIPProcessor(images, tiny_tokenizer))


@pytest.mark.parametrize("fixture", ["clip_with_own_tokenizer", "transformers_siglip"])
@torch.no_grad()
def test_a_transformers_model_embeds_as_in_transformers_and_has_patch_features(request, fixture):
    directory = request.getfixturevalue(fixture)
    inputs = AutoProcessor.from_pretrained(directory)(
        text=CAPTIONS, images=IMAGE, padding="max_length", max_length=32, return_tensors="pt"
    )
    expected = AutoModel.from_pretrained(directory)(input_ids=inputs["input_ids"], pixel_values=inputs["pixel_values"])
    model = structclip.load(directory, "cpu")
    torch.testing.assert_close(model.encode_image(IMAGE), expected.image_embeds)
    torch.testing.assert_close(model.encode_text(CAPTIONS), expected.text_embeds)
    assert model.with_scoring("grounded").scoring == "grounded"


@torch.no_grad()
def test_a_clip_model_without_a_processor_gets_clips_own_and_the_fast_path(make_transformers_model, caplog):
    directory = make_transformers_model(CLIPModel, build_clip_config())
    model = structclip.load(directory, "cpu")
    expected = CLIPModel.from_pretrained(directory).get_text_features(model.backbone.tokenizer.open_clip(CAPTIONS))
    torch.testing.assert_close(model.encode_text(CAPTIONS), torch.nn.functional.normalize(expected.pooler_output))
    assert model.backbone.shares_prefixes and "has no image processor" in caplog.text


def test_an_embedded_tokenizer_needs_no_directory(transformers_siglip):
    spec = TransformersSpec.from_pretrained(transformers_siglip)
    expected, portable = Tokenizer(spec)(CAPTIONS), embed_tokenizer(spec)
    shutil.rmtree(spec.architecture.removeprefix("local-dir:"))
    assert Tokenizer(portable)(CAPTIONS) == expected


def test_unsupported_and_incomplete_models_are_refused(transformers_siglip, tiny_bert, tmp_path):
    def expect_refusal(address, message):
        with pytest.raises(StructclipError, match=message):
            structclip.load(address)

    expect_refusal(tiny_bert, "model_type is bert")
    directory = Path(shutil.copytree(transformers_siglip, tmp_path / "model"))
    weights = load_file(directory / "model.safetensors")
    del weights["logit_bias"]
    save_file(weights, tmp_path / "incomplete")
    (tmp_path / "incomplete").replace(directory / "model.safetensors")
    expect_refusal(directory, "lacks 1 .* logit_bias")
    (directory / "tokenizer.json").unlink()
    expect_refusal(directory, "no tokenizer")
    config = json.loads((directory / "config.json").read_text())
    config["text_config"]["hidden_act"] = "relu"
    (directory / "config.json").write_text(json.dumps(config))
    expect_refusal(directory, "hidden_act=relu")


def test_a_missing_path_in_an_existing_directory_is_not_a_hub_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(StructclipError, match="'runs/typo' is no model"):
        structclip.load("runs/typo")
