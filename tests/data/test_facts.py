import pytest

from structclip.data.batch_facts import BatchFacts, build_batch_facts
from structclip.data.collation import TextExample, TrainingExample
from structclip.graphs import Parser
from structclip.inputs.fact_packing import assign_roles, pack_facts
from structclip.inputs.facts import extract_facts
from structclip.inputs.images import ImageInputs


@pytest.fixture(scope="module")
def parser():
    return Parser()


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("", []),
        ("a photo of a dog.", []),
        ("a photo of a Siberian husky.", []),
        ("a photo of a dog sled.", []),
        ("a photo of a train station platform.", []),
        ("a photo of a red shirt.", [("shirt is red", "single_entity_binding")]),
        ("a man without a yellow hat", [("man", "negation_context"), ("no yellow hat", "negation")]),
        (
            "an astronaut riding a horse",
            [("astronaut", "presence"), ("horse", "presence"), ("astronaut ride horse", "relation")],
        ),
        (
            "a red cup to the left of a vase",
            [
                ("cup", "presence"),
                ("vase", "presence"),
                ("cup is red", "binding"),
                ("red cup left of vase", "position"),
            ],
        ),
    ],
)
def test_facts_have_the_expected_roles(parser, caption, expected):
    (graph,) = parser.parse([caption])
    assert [(str(fact), role) for fact, role in assign_roles(extract_facts(graph))] == expected


@pytest.mark.parametrize(
    ("relation", "expected"),
    [("to the right of", "right of"), ("above", "above"), ("on top of", "above"), ("below", "below")],
)
def test_a_spatial_relation_becomes_a_direction(parser, relation, expected):
    (graph,) = parser.parse([f"a cat {relation} a table"])
    assert [fact.name for fact in extract_facts(graph) if fact.kind == "position"] == [expected]


def test_packing_stores_each_phrase_once(parser):
    graphs = parser.parse(["a red cup above a blue cup", "a blue cup above a red cup"])
    packed = pack_facts([list(assign_roles(extract_facts(graph))) for graph in graphs])
    assert (packed.nouns, packed.attributes) == (["cup"], ["red", "blue"])
    assert [len(table) for table in packed.phrases] == [2, 2, 0, 2, 0]
    assert packed.entries.logit_indices.tolist() == [0, 0, 1, 2, 3, 0, 0, 2, 1, 4]


@pytest.mark.parametrize("with_texts", [True, False])
def test_batch_facts_follow_the_slots_and_survive_encoding(parser, with_texts):
    captions = ["a man without a hat", "a red cup above a table"]
    first, second = map(extract_facts, parser.parse(captions))
    example = TrainingExample(1, ImageInputs(), [[None, TextExample((), (), captions[1])]], captions)
    facts = build_batch_facts([example], (2, 1, 2), parser, with_texts)
    assert facts == BatchFacts([first + second, ()], [(), second, (), ()] if with_texts else None)
    assert BatchFacts.decode([facts.encode()] * 2) == BatchFacts(facts.images * 2, facts.texts and facts.texts * 2)
