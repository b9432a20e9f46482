"""The terms, on patch features that are built from the model's own word vectors, so that the answers are known."""

import dataclasses

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import structclip
from structclip.config.settings import GroundingSettings
from structclip.inputs.fact_packing import pack_facts
from structclip.inputs.facts import EntityPhrase, extract_facts
from structclip.model import grounding, word_vectors
from structclip.model.features import ImageFeatures
from structclip.model.grounding import build_scorer

CAPTIONS = [
    "a red cup to the left of a blue vase",
    "an astronaut riding a brown horse",
    "a man without a yellow hat",
    "a cat not on the bed",
    "a red shirt",
    "a dog",
    "",
]


@pytest.fixture(scope="module")
def model(tiny_clip):
    return structclip.load(tiny_clip, scoring="grounded")


@pytest.fixture(scope="module")
def get_facts(model):
    return lambda captions: [extract_facts(graph) for graph in model.parser.parse(captions)]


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
    """Return features in which each given patch of the 4 x 4 grid matches its noun and color, and no other word."""
    nouns, colors = ["cup", "vase"], ["red", "blue"]
    packed = pack_facts([], [EntityPhrase(noun, (color,)) for noun, color in zip(nouns, colors, strict=True)])
    words = model.network.grounding.word_encoder.encode(packed, torch.device("cpu"))
    dual_basis = dict(zip(nouns + colors, torch.cat([words.nouns, words.attributes]).pinverse().T, strict=True))

    def build(objects):
        patches = torch.zeros(1, 16, 32)
        for index, phrase in objects.items():
            patches[0, index] = 0.2 * sum(dual_basis[word] for word in phrase.split())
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
    ],
)
def test_the_terms_favor_the_true_caption(model, get_facts, build_image, objects, true_caption, false_caption):
    ((true_score, false_score),) = model.network.grounding(
        build_image(objects), get_facts([true_caption, false_caption])
    )
    assert true_score > false_score + 0.005


def test_a_score_depends_on_neither_the_other_pairs_nor_the_blocks(
    scorer_with_head, get_facts, random_images, monkeypatch
):
    facts = get_facts(CAPTIONS)
    expected = scorer_with_head(random_images, facts)
    assert expected[:, :5].all() and not expected[:, 5:].any()
    monkeypatch.setattr(word_vectors, "MAX_CACHED_PROMPTS", 3)
    scorer_with_head.word_encoder.set_cache({})
    alone = [scorer_with_head(random_images.select(np.array([2])), [text_facts]) for text_facts in facts]
    torch.testing.assert_close(torch.cat(alone, dim=1)[0], expected[2], rtol=0, atol=1e-5)
    assert len(scorer_with_head.word_encoder.get_cache()) == 3
    for name in ("_TEXT_BLOCK_SIZE", "_PAIR_BLOCK_SIZE", "_MAX_IMAGE_BLOCK_SIZE"):
        monkeypatch.setattr(grounding, name, 3)
    torch.testing.assert_close(scorer_with_head(random_images, facts), expected, rtol=0, atol=1e-5)
    torch.testing.assert_close(scorer_with_head(random_images, facts, True), expected.diagonal(), rtol=0, atol=1e-5)


def test_an_untrained_head_scores_like_no_head(model, get_facts, random_images):
    with_head, facts = build_scorer(model.backbone, GroundingSettings()), get_facts(CAPTIONS[:3])
    torch.testing.assert_close(with_head(random_images, facts), model.network.grounding(random_images, facts))


@pytest.mark.parametrize(
    ("term", "changed_captions"),
    [("presence", [0, 1, 2, 3]), ("binding", [0, 1, 4]), ("relation", [1, 3]), ("position", [0]), ("negation", [2, 3])],
)
def test_a_setting_switches_off_its_term(
    scorer_with_head, get_facts, random_images, monkeypatch, term, changed_captions
):
    facts = get_facts(CAPTIONS)
    before = scorer_with_head(random_images, facts)
    monkeypatch.setattr(scorer_with_head, "settings", dataclasses.replace(scorer_with_head.settings, **{term: False}))
    changes = (scorer_with_head(random_images, facts) - before).abs().amax(0)
    assert (changes > 1e-5).nonzero().flatten().tolist() == changed_captions
