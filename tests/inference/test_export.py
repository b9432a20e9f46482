import json
import os
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from tokenizers import Tokenizer
from transformers import AutoModel, AutoProcessor, CLIPModel, CLIPProcessor

import structclip
from structclip.cli.main import main
from structclip.graphs import Parser
from structclip.inference.loading import build_model
from structclip.inference.serialization import save_model

CAPTIONS = ["A horse's rider, 2 dogs!", "a red dress and a blue book"]
TOWER_FORMATS = ["--format", "open_clip", "--format", "transformers"]
# An even margin to crop: the two libraries round an odd one differently.
IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (50, 75, 3), np.uint8))


def assert_sentence_transformers_equal(directory, expected):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(directory), device="cpu", local_files_only=True)
    images, texts = (model.encode(inputs, convert_to_tensor=True) for inputs in ([IMAGE], CAPTIONS))
    torch.testing.assert_close(texts, expected[1], atol=1e-4, rtol=0)
    torch.testing.assert_close(images, expected[0], atol=5e-3, rtol=0)  # it resizes with torchvision


@torch.no_grad()
def test_both_exports_embed_as_the_towers_do(trained, scenes, tmp_path, capsys):
    main(["export", "--model", str(trained), "--out", str(tmp_path), "--benchmark", f"swaps={scenes}", *TOWER_FORMATS])
    assert "exported" in capsys.readouterr().out
    towers = structclip.load(trained).without_kee()
    expected = towers.encode_image(IMAGE), towers.encode_text(CAPTIONS)

    name = f"local-dir:{tmp_path / 'open_clip'}"
    clip, _, preprocess = open_clip.create_model_and_transforms(name)
    actual = (
        clip.encode_image(preprocess(IMAGE)[None], True),
        clip.encode_text(open_clip.get_tokenizer(name)(CAPTIONS), True),
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)

    inputs = CLIPProcessor.from_pretrained(tmp_path / "transformers")(
        text=CAPTIONS, images=IMAGE, padding=True, return_tensors="pt"
    )
    # transformers resizes with torchvision, which can differ from Pillow by one level.
    torch.testing.assert_close(inputs["pixel_values"], preprocess(IMAGE)[None], atol=0.03, rtol=0)
    inputs["pixel_values"] = preprocess(IMAGE)[None]
    output = CLIPModel.from_pretrained(tmp_path / "transformers")(**inputs)
    torch.testing.assert_close((output.image_embeds, output.text_embeds), expected, atol=1e-4, rtol=0)
    assert_sentence_transformers_equal(tmp_path / "transformers", expected)

    for address in (tmp_path, tmp_path / "transformers"):
        reloaded = structclip.load(address)
        torch.testing.assert_close((reloaded.encode_image(IMAGE), reloaded.encode_text(CAPTIONS)), expected)
        assert reloaded.backbone.spec.input_spec == towers.backbone.spec.input_spec

    with pytest.raises(SystemExit):
        main(["export", "--model", str(trained), "--out", str(tmp_path)])
    assert "already exists" in capsys.readouterr().err


@torch.no_grad()
def test_siglip_is_exported_with_its_text_cleaning(transformers_siglip, tmp_path):
    """open_clip's SigLIP has timm's activation, and removes punctuation before it tokenizes."""
    source = tmp_path / "source"
    main(["export", "--model", transformers_siglip, "--out", str(source), "--format", "open_clip"])
    config_file = source / "open_clip/open_clip_config.json"
    config_file.write_text(config_file.read_text().replace('"lower"', '"canonicalize"').replace("gelu_tanh", "gelu"))
    model = structclip.load(source)
    expected = model.encode_image(IMAGE), model.encode_text(CAPTIONS)

    main(["export", "--model", str(source), "--out", str(tmp_path), "--format", "transformers"])
    directory = tmp_path / "transformers"
    inputs = AutoProcessor.from_pretrained(directory)(
        text=CAPTIONS, images=IMAGE, padding="max_length", return_tensors="pt"
    )
    pixels = model.backbone.normalize_pixels(torch.tensor(model.backbone.preprocess(IMAGE))[None]).permute(0, 3, 1, 2)
    torch.testing.assert_close(inputs["pixel_values"], pixels, atol=0.02, rtol=0)
    output = AutoModel.from_pretrained(directory)(**{**inputs, "pixel_values": pixels})
    torch.testing.assert_close((output.image_embeds, output.text_embeds), expected, atol=1e-5, rtol=0)
    scale, bias = model.backbone.get_logit_parameters()
    torch.testing.assert_close(output.logits_per_image, scale * expected[0] @ expected[1].T + bias, atol=1e-3, rtol=0)
    assert_sentence_transformers_equal(directory, expected)


def test_a_requested_format_that_does_not_support_the_model_is_an_error(make_clip, tmp_path, capsys):
    resnet = make_clip(vision_cfg={"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None})
    with pytest.raises(SystemExit):
        main(["export", "--model", resnet, "--out", str(tmp_path), *TOWER_FORMATS])
    assert "--format transformers does not support" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["open_clip"]


def embed_with_onnx(directory, image, captions):
    """Make the inputs as docs/models.md says, from the exported files alone."""
    import onnxruntime

    def run_graph(name, **inputs):
        return onnxruntime.InferenceSession(directory / f"{name}.onnx").run(None, inputs)[0]

    description = json.loads((directory / "inputs.json").read_text())
    pixels = (np.asarray(image) / 255 - description["image"]["mean"]) / description["image"]["std"]
    images = run_graph("image", pixel_values=pixels.transpose(2, 0, 1)[None].astype(np.float32))
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    texts = run_graph("text", input_ids=np.array([encoding.ids for encoding in tokenizer.encode_batch(captions)]))

    kee_tokenizer = Tokenizer.from_file(str(directory / "kee_tokenizer.json"))
    triple_ids = np.zeros((len(captions), description["max_triples"], 3, 5), np.int64)
    for row, graph in enumerate(Parser(directory / "parser").parse(captions)):
        for index, triple in enumerate(graph.triples[: description["max_triples"]]):
            for part, words in enumerate(triple):
                ids = kee_tokenizer.encode(words, add_special_tokens=False).ids[:5]
                triple_ids[row, index, part, : len(ids)] = ids
    return torch.tensor(images), torch.tensor(run_graph("kee", text_embeddings=texts, triple_ids=triple_ids))


@pytest.mark.slow
@pytest.mark.parametrize("is_siglip", [False, True])
def test_the_onnx_graphs_embed_as_the_model_does_at_any_batch_size(tiny_settings, request, tmp_path, is_siglip):
    changes = (
        [f"clip={request.getfixturevalue('transformers_siglip')}", "kee.triple=concatenation"] if is_siglip else []
    )
    model = build_model(
        tiny_settings("kee.output=normalised", "kee.max_triples=2", "grounding.enabled=false", *changes)
    )
    save_model(model, tmp_path / "model")
    main(["export", "--model", str(tmp_path / "model"), "--out", str(tmp_path), "--format", "onnx"])
    image = IMAGE.resize((32, 32))
    for captions in (CAPTIONS[1:], [*CAPTIONS, "", "a red horse on a blue book under a green dress " * 12]):
        expected = model.encode_image(image), model.encode_text(captions)
        torch.testing.assert_close(embed_with_onnx(tmp_path / "onnx", image, captions), expected, atol=1e-4, rtol=0)
        assert not torch.allclose(model.without_kee().encode_text(captions), expected[1], atol=1e-2)


def test_importing_the_package_turns_off_the_telemetry_of_onnx_runtime():
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    program = "import os, structclip; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "1\n"


def test_score_prints_cosines_in_the_captions_order(trained, tmp_path, capsys):
    IMAGE.save(tmp_path / "a.png")
    main(["score", "--model", str(trained / "model"), str(tmp_path / "a.png"), *CAPTIONS, "--json"])
    expected = structclip.load(trained).score(IMAGE, CAPTIONS).tolist()
    assert json.loads(capsys.readouterr().out) == {"scores": pytest.approx(expected)}


def test_search_ranks_skips_broken_files_and_notices_a_changed_one(trained, tmp_path, capsys):
    model = structclip.load(trained)
    (tmp_path / "broken.jpg").write_bytes(b"not an image")
    for colors in (["red", "green", "blue"], ["black", "green", "white"]):
        files = [tmp_path / f"{number}.png" for number in range(3)]
        for file, color in zip(files, colors, strict=True):
            if color != "green" or not file.exists():
                Image.new("RGB", (40, 40), color).save(file)
        main(["search", "--model", str(trained), str(tmp_path), "a red circle", "--top", "2", "--json"])
        output = capsys.readouterr()
        scores, best = model.score(files, "a red circle")[:, 0].topk(2)
        assert [(result["image"], result["score"]) for result in json.loads(output.out)["results"]] == [
            (str(files[row]), pytest.approx(score, abs=1e-5))
            for row, score in zip(best.tolist(), scores.tolist(), strict=True)
        ]
        assert "Skipped broken.jpg" in output.err
