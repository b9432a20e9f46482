import json

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import structclip
from structclip.cli.score import score
from structclip.errors import StructclipError
from structclip.evaluation import evaluate, open_benchmark
from structclip.reports import render_report

CAPTIONS = ["a red circle to the left of a blue square", "a circle without a square", "no circles", "a circle", ""]
IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8))


@pytest.fixture(scope="module")
def trained_model(trained):
    return structclip.load(trained)


def test_only_a_model_trained_with_grounding_uses_it_by_default(tiny_clip, trained_model):
    assert (structclip.load(tiny_clip).scoring, trained_model.scoring) == ("global", "grounded")
    with pytest.raises(StructclipError, match="global or grounded"):
        trained_model.with_scoring("local")


def test_scoring_changes_no_embedding_and_a_text_without_facts_keeps_its_cosine(trained_model):
    global_model = trained_model.with_scoring("global")
    cosines = (trained_model.encode_image(IMAGE) @ trained_model.encode_text(CAPTIONS).T)[0]
    assert torch.equal(global_model.score(IMAGE, CAPTIONS), cosines)
    differences = (trained_model.score(IMAGE, CAPTIONS) - cosines).abs()
    assert (differences[:4] > 1e-6).all() and (differences[4:] < 1e-6).all()
    assert trained_model.score([], CAPTIONS).shape == (0, 5) and trained_model.score([IMAGE], []).shape == (1, 0)


def test_an_explanation_adds_up_to_the_score(trained_model):
    explanations = trained_model.explain(IMAGE, CAPTIONS)
    assert [item.score for item in explanations] == pytest.approx(
        trained_model.score(IMAGE, CAPTIONS).tolist(), abs=1e-5
    )
    assert [entity.name for entity in explanations[0].entities] == ["red circle", "blue square"]
    assert explanations[1].cosine == pytest.approx(explanations[3].cosine, abs=1e-5)


@pytest.mark.parametrize("size", [(96, 32), (32, 96)])
def test_the_patches_cover_the_ends_of_an_image_and_the_embedding_is_that_of_its_crop(trained_model, size):
    image = Image.new("RGB", size, "gray")
    marked = image.copy()
    marked.paste("red", (0, 0, 16, 16))
    features = trained_model.extract_image_features([image, marked, marked.resize((32, 32))])
    torch.testing.assert_close(features.embeddings[0], features.embeddings[1])
    torch.testing.assert_close(features.patches[1], features.patches[2], rtol=0, atol=2e-3)
    assert (features.patches[0, 0] - features.patches[1, 0]).abs().max() > 0.01


def test_a_report_explains_the_cases_of_a_grounded_model_beside_a_global_baseline(tiny_clip, trained_model, scenes):
    benchmark = open_benchmark("swaps", scenes)
    models = {"before": structclip.load(tiny_clip), "after": trained_model}
    evaluation = evaluate(models, [benchmark], language_model=None)
    cases = evaluation.results[benchmark.name].wins
    assert cases and render_report(evaluation).count('class="explanations"') >= len(cases)
    for pair in (cases[0].positive, cases[0].negative):
        assert pair.explanation.score == pytest.approx(pair.similarities["after"], abs=1e-5)


def test_a_backbone_without_patch_features_warns_and_scores_globally(make_clip, caplog):
    clip = make_clip(vision_cfg={"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None})
    model = structclip.load(clip, scoring="grounded")
    assert model.scoring == "global" and "has no patch features" in caplog.text
    with pytest.raises(StructclipError, match="no terms to explain"):
        model.explain(IMAGE, "a circle")


def test_score_draws_an_explanation(tiny_clip, tmp_path):
    IMAGE.save(tmp_path / "image.png")
    arguments = ["--model", tiny_clip, str(tmp_path / "image.png"), *CAPTIONS, '"><script>', "--json", "--explain"]
    result = json.loads(
        CliRunner().invoke(score, [*arguments, str(tmp_path / "terms.png")], catch_exceptions=False).stdout
    )
    totals = [item["cosine"] + sum(term["value"] for term in item["terms"]) for item in result["explanations"]]
    assert totals == pytest.approx(result["scores"], abs=1e-5)
    assert Image.open(tmp_path / "terms.png").height > 6 * 240
    CliRunner().invoke(score, [*arguments, str(tmp_path / "terms.html")], catch_exceptions=False)
    assert "<script>" not in (tmp_path / "terms.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--explain", "terms.txt"], "must end in one of"),
        (["--explain", "image.png"], "would overwrite the image"),
        (["--explain", "terms.png", "--scoring", "global"], "remove --scoring global"),
        (["--explain", "terms.png", *["a dog"] * 32], "at most 32 captions"),
    ],
)
def test_score_refuses_an_invalid_explanation_request(options, message):
    with pytest.raises(StructclipError, match=message):
        CliRunner().invoke(score, ["--model", "unused", "image.png", "a cat", *options], catch_exceptions=False)
