import random

import pytest
import torch

from structclip.errors import StructclipError
from structclip.graphs import Parser
from structclip.graphs.assemble import CanonicalNames
from structclip.graphs.network import Role
from tools.factual import read_factual
from tools.parser.align import Aligner
from tools.parser.compose import Composer
from tools.parser.examples import parse_tagged_words
from tools.parser.train import ParserTrainer

PHRASES = {
    "guy/NN riding/VBG brown/JJ horse/NN": [("person", "ride", "horse"), ("horse", "is", "brown")],
    "guy/NN in/IN red/JJ hat/NN": [("person", "wear", "hat"), ("hat", "is", "red")],
    "cat/NN lying/VBG on/IN park/NN bench/NN": [("cat", "lay on", "park bench")],
    "dog/NN on/IN snowy/JJ hill/NN": [("dog", "on", "hill"), ("snow", "on", "hill")],
}


@pytest.fixture
def aligned():
    aligner = Aligner()
    examples = [
        aligner.align(parse_tagged_words(phrase), facts) for _ in range(40) for phrase, facts in PHRASES.items()
    ]
    return examples, aligner.build_name_tables()


def test_graphs_are_aligned_to_their_words(aligned):
    examples, names = aligned
    edges = [(e.head.text, e.verb and e.verb.text, e.label, e.tail.text) for each in examples[:4] for e in each.edges]
    assert edges == [
        *[("guy", "riding", "", "horse"), ("horse", None, "is", "brown")],
        *[("guy", None, "wear", "hat"), ("hat", None, "is", "red")],
        *[("cat", "lying", "on", "bench"), ("dog", None, "on", "hill"), ("hill", None, "is", "snowy")],
    ]
    assert names["objects"] == {"guy": "person"}


def test_a_graph_whose_object_is_not_in_the_caption_is_skipped():
    assert Aligner().align(parse_tagged_words("man/NN smiling/VBG"), [("man", "hold", "camera")]) is None


def test_composed_sentences_have_valid_edges(aligned):
    composer = Composer(aligned[0], CanonicalNames(**aligned[1]), random.Random(0))
    sentences = [composer.compose_sentence() for _ in range(500)]
    assert max(len(sentence.words) for sentence in sentences) > 12
    for sentence in sentences:
        for head, tail, label, verb in sentence.edges:
            assert {head, tail, verb} <= {*sentence.words, None}
            assert (head.role, tail.role) == (Role.OBJECT, Role.ATTRIBUTE if label == "is" else Role.OBJECT)


@pytest.mark.slow
def test_exported_weights_reproduce_the_training_graphs(aligned, tmp_path):
    examples, names = aligned
    words = sorted({word.text for example in examples for word in example.words})
    trainer = ParserTrainer(examples, words, names)
    vectors = torch.randn(len(words), 16, generator=torch.Generator().manual_seed(0))
    trainer.save(trainer.train(vectors, len(words), epochs=6, seed=0), tmp_path)
    graphs = Parser(tmp_path).parse(["guy riding brown horse", "cat lying on park bench"])
    assert [graph.triples for graph in graphs] == [sorted(facts) for facts in list(PHRASES.values())[::2]]


def test_factual_is_read_and_other_files_raise_an_error(tmp_path):
    (tmp_path / "good.csv").write_text('image_id,caption,scene_graph\n7,a red bus,"( bus , is , red ) , ( sky )"\n')
    assert read_factual(str(tmp_path / "good.csv")) == [("7", "a red bus", [("bus", "is", "red"), ("sky",)])]
    (tmp_path / "bad.csv").write_text("title\na red bus\n")
    with pytest.raises(StructclipError, match="scene_graph"):
        read_factual(str(tmp_path / "bad.csv"))
