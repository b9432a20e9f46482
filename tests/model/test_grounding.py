"""The terms, on patch features that are built from the model's own word vectors, so that the answers are known."""

import dataclasses

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import structclip
from structclip.config.settings import GroundingSettings
from structclip.inference.explanation import match_images
from structclip.inputs.fact_packing import Words
from structclip.inputs.facts import parse_facts
from structclip.model import grounding, word_vectors
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.grounding import build_scorer

CAPTIONS = [
    "a red cup to the left of a blue vase",
    "an astronaut riding a brown horse",
    "a man without a yellow hat",
    "two cats or a dog on the left",
    "a red shirt",
    "",
]


@pytest.fixture(scope="module")
def model(tiny_clip):
    return structclip.load(tiny_clip, scoring="grounded")


@pytest.fixture(scope="module")
def get_facts(model):
    return lambda captions: parse_facts(model.parser, captions)[1]


@pytest.fixture(scope="module")
def random_images():
    generator = torch.Generator().manual_seed(0)
    vectors = F.normalize(torch.randn(len(CAPTIONS), 17, 32, generator=generator), dim=-1)
    return ImageFeatures(vectors[:, 0], vectors[:, 1:].half())


@pytest.fixture(scope="module")
def scorer_with_head(model):
    torch.manual_seed(0)
    scorer = build_scorer(model.backbone, GroundingSettings()).requires_grad_(False)
    for parameter in scorer.parameters():
        parameter.add_(0.02 * torch.randn_like(parameter))
    return scorer


@pytest.fixture(scope="module")
def build_image(model):
    """Return features in which each given patch of the 4 x 4 grid matches its words, and no other word."""
    words = Words(["cup", "cups", "vase", "lamp"], ["red", "blue"], ["cups"])
    vectors = torch.cat(model.network.grounding.word_encoder.encode(words, torch.device("cpu")))
    dual_basis = dict(zip([*words.nouns, *words.attributes, *"12345"], vectors.pinverse().T, strict=True))

    def build(objects):
        patches = -0.1 * sum(dual_basis[noun] for noun in words.nouns).expand(1, 16, 32)
        for index, phrase in objects.items():
            patches[0, index] += 0.3 * sum(dual_basis[word] for word in phrase.split())
        return ImageFeatures(torch.zeros(1, 32), patches.half())

    return build


@pytest.mark.parametrize(
    ("objects", "true_caption", "false_caption"),
    [
        ({4: "cup", 7: "vase"}, "a cup to the left of a vase", "a cup to the right of a vase"),
        ({4: "cup", 7: "vase"}, "a vase to the right of a cup", "a cup to the right of a vase"),
        ({1: "cup", 13: "vase"}, "a cup above a vase", "a cup below a vase"),
        ({1: "cup", 13: "vase"}, "a vase below a cup", "a vase above a cup"),
        ({1: "red cup", 13: "blue cup"}, "a red cup above a blue cup", "a blue cup above a red cup"),
        ({4: "red cup", 7: "blue vase"}, "a red cup and a blue vase", "a blue cup and a red vase"),
        ({4: "red cup", 7: "blue vase"}, "a red cup", "a blue cup"),
        ({4: "cup"}, "a cup without a vase", "a vase without a cup"),
        ({4: "cup", 7: "vase"}, "a cup and a vase", "a cup without a vase"),
        ({4: "cup", 7: "blue vase"}, "a cup without a red vase", "a cup without a blue vase"),
        ({4: "cup"}, "a cup on the left", "a cup on the right"),
        ({13: "cup"}, "a cup at the bottom", "a cup at the top"),
        ({4: "cups 2"}, "two cups", "three cups"),
        ({4: "cups 4"}, "at least three cups", "two cups"),
        ({4: "cup"}, "a vase or a cup", "a vase and a cup"),
        ({4: "cup"}, "a vase or a cup", "a vase or a lamp"),
    ],
)
def test_the_terms_favor_the_true_caption(model, get_facts, build_image, objects, true_caption, false_caption):
    ((true_score, false_score),) = model.network.grounding(
        build_image(objects), get_facts([true_caption, false_caption])
    )
    assert true_score > false_score + 0.005


@pytest.mark.parametrize(
    ("query", "wrong_modifier", "missing_object"),
    [
        ("a red cup", {4: "blue cup"}, {4: "red vase"}),
        ("a cup on the left", {7: "cup"}, {4: "vase"}),
        ("a cup without a vase", {4: "cup", 7: "vase"}, {4: "lamp"}),
        ("a cup to the left of a vase", {7: "cup", 4: "vase"}, {4: "cup", 7: "lamp"}),
    ],
)
def test_no_other_fact_makes_up_for_a_missing_object(
    model, get_facts, build_image, query, wrong_modifier, missing_object
):
    scores = [
        model.network.grounding(build_image(item), get_facts([query])) for item in (wrong_modifier, missing_object)
    ]
    assert scores[0] > scores[1]


def test_a_true_but_idle_clause_adds_nothing(model, get_facts, build_image):
    facts = get_facts(["a blue cup and a vase", "a blue cup and a vase, without a lamp"])
    ((plain, with_clause),) = model.network.grounding(build_image({4: "red cup"}), facts)
    assert plain - 0.002 < with_clause <= plain


def test_a_match_says_what_was_found(model, get_facts, build_image):
    images = ImageFeatures.concatenate([build_image(item) for item in ({4: "cup"}, {7: "vase"}, {4: "cup lamp"}, {})])
    facts = get_facts(["a cup or a vase, without a lamp"])
    matches = match_images(model.network.grounding, images, TextFeatures(torch.zeros(1, 32), facts))
    assert [match.is_match for match in matches] == [True, True, False, False]
    found = [[entity.name for entity in match.entities if entity.is_found] for match in matches]
    assert found == [["cup"], ["vase"], ["cup", "lamp"], []]
    assert [match.score for match in matches] == pytest.approx(model.network.grounding(images, facts)[:, 0].tolist())
    assert matches[1].entities[1].to_json()["x"] == pytest.approx(7 / 8, abs=0.01)


def test_an_uncertain_head_lowers_the_score_but_still_finds_what_is_shown(model, get_facts, build_image):
    scorer = build_scorer(model.backbone, GroundingSettings())
    scorer.head.output_scale.fill_(0.1)
    image, text = build_image({4: "red cup"}), TextFeatures(torch.zeros(1, 32), get_facts(["a red cup"]))
    (trained,), (untrained,) = (match_images(item, image, text) for item in (scorer, model.network.grounding))
    assert trained.score < untrained.score and trained.is_match and trained.entities[0].is_found


def test_an_entity_of_another_color_is_not_found(model, get_facts, build_image):
    images = ImageFeatures.concatenate([build_image({4: "red cup"}), build_image({4: "blue cup", 7: "red vase"})])
    matches = match_images(model.network.grounding, images, TextFeatures(torch.zeros(1, 32), get_facts(["a red cup"])))
    assert [match.entities[0].is_found for match in matches] == [True, False]


def test_a_score_depends_on_neither_the_other_pairs_nor_the_blocks(
    scorer_with_head, get_facts, random_images, monkeypatch
):
    facts = get_facts(CAPTIONS)
    expected = scorer_with_head(random_images, facts)
    assert expected[:, :5].all() and not expected[:, 5:].any()
    monkeypatch.setattr(word_vectors, "MAX_CACHED_PROMPTS", 3)
    scorer_with_head.word_encoder._cache = {}
    alone = [scorer_with_head(random_images.select(np.array([2])), [text_facts]) for text_facts in facts]
    torch.testing.assert_close(torch.cat(alone, dim=1)[0], expected[2], rtol=0, atol=1e-5)
    assert len(scorer_with_head.word_encoder._cache) == 3
    for name in ("_TEXT_BLOCK_SIZE", "_PAIR_BLOCK_SIZE", "_MAX_IMAGE_BLOCK_SIZE"):
        monkeypatch.setattr(grounding, name, 3)
    torch.testing.assert_close(scorer_with_head(random_images, facts), expected, rtol=0, atol=1e-5)
    torch.testing.assert_close(scorer_with_head(random_images, facts, True), expected.diagonal(), rtol=0, atol=1e-5)


def test_an_untrained_head_scores_like_no_head(model, get_facts, random_images):
    with_head, facts = build_scorer(model.backbone, GroundingSettings()), get_facts(CAPTIONS[:3])
    torch.testing.assert_close(with_head(random_images, facts), model.network.grounding(random_images, facts))


@pytest.mark.parametrize(
    ("term", "changed_captions"),
    [
        ("presence", [0, 1, 2, 3, 4]),
        ("binding", [0, 1, 4]),
        ("position", [0]),
        ("side", [3]),
        ("count", [3]),
        ("negation", [2]),
    ],
)
def test_a_setting_switches_off_its_term(
    scorer_with_head, get_facts, random_images, monkeypatch, term, changed_captions
):
    facts = get_facts(CAPTIONS)
    before = scorer_with_head(random_images, facts)
    monkeypatch.setattr(scorer_with_head, "settings", dataclasses.replace(scorer_with_head.settings, **{term: False}))
    changes = (scorer_with_head(random_images, facts) - before).abs().amax(0)
    assert (changes > 1e-7).nonzero().flatten().tolist() == changed_captions
