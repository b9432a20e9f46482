import numpy as np
import pytest

from structclip.data.phrase_labels import Vocabulary, pack_labels
from structclip.graphs import Parser
from structclip.inputs.fact_packing import pack_facts
from structclip.inputs.facts import list_labels, parse_facts


@pytest.fixture(scope="module")
def parser():
    return Parser()


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("", []),
        ("show me photos of dogs", ["dogs"]),
        ("a photo of a siberian husky.", ["siberian husky"]),
        ("a photo of a dog sled.", ["dog sled"]),
        ("a photo of a red shirt.", ["shirt", "shirt is red"]),
        ("a man without a yellow hat", ["man", "no yellow hat"]),
        ("beach -people", ["beach", "no people"]),
        ("no people", ["no people"]),
        ("an astronaut riding a horse", ["astronaut", "horse"]),
        ("a red cup to the left of a vase", ["cup", "cup is red", "vase", "red cup left of vase"]),
        ("a cat on top of a table", ["cat", "table", "cat above table"]),
        ("a clock on the left", ["clock", "clock on the left"]),
        ("three dogs", ["dogs", "3 dogs"]),
        ("no fewer than three elephants", ["elephants", "3-5+ elephants"]),
        ("seven boats", ["boats", "5+ boats"]),
    ],
)
def test_a_text_gives_its_facts(parser, caption, expected):
    _, (facts,) = parse_facts(parser, [caption])
    assert list(map(str, facts)) == expected


def test_packing_stores_each_phrase_once(parser):
    packed = pack_facts(parse_facts(parser, ["a red cup above a blue cup", "a blue cup above a red cup"])[1])
    assert packed.words == (["cup"], ["red", "blue"], [])
    assert [len(table) for table in packed.phrases] == [2, 2, 2, 0, 0, 0]
    assert packed.entries.logit_indices.tolist() == [0, 1, 0, 2, 3, 0, 2, 0, 1, 4]


def test_only_what_a_caption_affirms_of_known_words_labels_its_image(parser):
    captions = ["a red cup and a vase", "a cat or a vase", "a blue cup without a vase", "a red lamp"]
    labels = [list_labels(graph) for graph in parser.parse(captions)]
    packed = pack_labels(np.arange(4), labels, Vocabulary({"vase": 0, "cat": 1, "cup": 2}, {"blue": 0, "red": 1}))
    assert (packed.nouns.tolist(), packed.attributes.tolist()) == ([0, 2], [0, 1])
    assert packed.has_noun.tolist() == [[1, 0, 0, 0], [1, 0, 1, 0]]
    assert packed.bindings.tolist() == [[1, 0], [1, 1]]
    assert packed.has_binding.tolist() == packed.has_attribute.tolist() == [[0, 0, 1, 0], [1, 0, 0, 0]]
