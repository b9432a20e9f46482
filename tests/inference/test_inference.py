import json
import shutil
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import structclip
from structclip.backbones.inputs import Tokenizer
from structclip.backbones.spec import BackboneSpec
from structclip.errors import StructclipError
from structclip.inference.loading import build_model
from structclip.inference.serialization import save_model

CAPTIONS = [
    "An astronaut is riding a horse",
    "A horse is riding an astronaut",
    "A red dress and a blue book",
    "",
    "Café &amp; <end_of_text> more 🙂",
    "a very long caption " * 40,
]
IMAGES = [
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (*size, 3), np.uint8)) for size in [(50, 80), (9, 7)]
]
OTHER_TOWERS = {
    "quick_gelu": False,
    "vision_cfg": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None},
    "text_cfg": {"context_length": 20, "width": 32, "heads": 2, "layers": 1, "no_causal_mask": True},
}


@torch.no_grad()
def compute_open_clip_scores(name):
    clip, _, preprocess = open_clip.create_model_and_transforms(name)
    images = clip.eval().encode_image(torch.stack([preprocess(image) for image in IMAGES]), normalize=True)
    return images @ clip.encode_text(open_clip.get_tokenizer(name)(CAPTIONS), normalize=True).T


@pytest.mark.parametrize("change", ["kee.weight=0", "kee.output=from_zero"])
def test_before_training_the_scores_are_open_clips(tiny_settings, tiny_clip, change):
    torch.testing.assert_close(
        build_model(tiny_settings(change)).with_scoring("global").score(IMAGES, CAPTIONS),
        compute_open_clip_scores(tiny_clip),
    )


@pytest.mark.parametrize("changes", [{"quick_gelu": False}, OTHER_TOWERS])
def test_other_architectures_score_as_in_open_clip(make_clip, changes):
    name = make_clip(**changes)
    torch.testing.assert_close(structclip.load(name).score(IMAGES, CAPTIONS), compute_open_clip_scores(name))


def test_patch_features_are_the_last_blocks_projected_values(tiny_clip):
    backbone = structclip.load(tiny_clip, "cpu").backbone
    visual, pixels = backbone.module.visual, torch.tensor(np.stack([backbone.preprocess(image) for image in IMAGES]))
    block, inputs = visual.transformer.resblocks[-1], []
    block.ln_1.register_forward_hook(lambda module, arguments, output: inputs.append(output))
    visual(backbone.normalize_pixels(pixels).permute(0, 3, 1, 2))
    values = torch.nn.functional.linear(inputs[0], block.attn.in_proj_weight, block.attn.in_proj_bias).chunk(3, -1)[2]
    expected = visual.ln_post(block.attn.out_proj(values[:, 1:])) @ visual.proj
    torch.testing.assert_close(backbone.encode_images(pixels, True)[1], expected / expected.norm(dim=-1, keepdim=True))


def test_openais_weights_get_quickgelu_even_under_the_plain_name():
    assert BackboneSpec.from_name("ViT-B-32:openai").model_config == BackboneSpec.from_name("openai").model_config
    assert not BackboneSpec.from_name("ViT-B-32:laion2b_s34b_b79k").model_config["quick_gelu"]


@pytest.fixture(scope="module")
def tokenizer(tiny_clip):
    return Tokenizer(BackboneSpec.from_name(tiny_clip))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(text=st.text() | st.text("aB 1'st.,-!&;\t", max_size=200))
def test_tokens_are_open_clips(tokenizer, text):
    (tokens,) = tokenizer([text])
    assert list(tokens) + [0] * (77 - len(tokens)) == open_clip.tokenize([text])[0].tolist()


def test_an_embedding_doesnt_depend_on_the_batch(trained):
    model = structclip.load(trained / "model")
    alone = torch.cat([model.encode_text(caption) for caption in CAPTIONS])
    torch.testing.assert_close(model.encode_text(CAPTIONS * 2)[: len(CAPTIONS)], alone)
    assert not torch.allclose(alone, model.without_kee().encode_text(CAPTIONS), atol=1e-4)


def test_paths_and_pil_images_and_empty_lists(trained, tmp_path):
    model = structclip.load(trained)
    IMAGES[0].save(tmp_path / "a.png")
    from_path, from_text, from_pil = model.encode_image([tmp_path / "a.png", str(tmp_path / "a.png"), IMAGES[0]])
    torch.testing.assert_close(from_path, from_pil)
    torch.testing.assert_close(from_text, from_pil)
    assert model.score(IMAGES[0], CAPTIONS).shape == (len(CAPTIONS),)
    assert model.score([], []).shape == (0, 0)
    with pytest.raises(StructclipError, match=r"b\.png: image not found"):
        model.encode_image(tmp_path / "b.png")


@pytest.mark.slow
def test_a_saved_model_gives_the_same_embeddings_in_a_new_process_without_ray(tiny_settings, tmp_path):
    model = build_model(tiny_settings("kee.output=normalised"))
    save_model(model, tmp_path / "model")
    IMAGES[0].save(tmp_path / "a.png")
    program = (
        "import json, sys, structclip, structclip.cli.main, structclip.serving.app, structclip.serving.server;"
        "print(json.dumps(structclip.load('model').score('a.png', json.load(sys.stdin)).tolist()));"
        "assert not {'ray', 'mlflow', 'matplotlib'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, input=json.dumps(CAPTIONS).encode())
    torch.testing.assert_close(torch.tensor(json.loads(output)), model.score(IMAGES[0], CAPTIONS))
    assert {file.suffix for file in (tmp_path / "model").rglob("*.*")} <= {".json", ".safetensors"}


@pytest.mark.parametrize("missing_file", ["structclip.json", "kee/weights.safetensors", "open_clip_model.safetensors"])
def test_a_half_copied_model_is_refused(trained, tmp_path, missing_file):
    shutil.copytree(trained / "model", tmp_path / "model")
    (tmp_path / "model" / missing_file).unlink()
    with pytest.raises(StructclipError):
        structclip.load(tmp_path / "model")
