import random
import re

import pytest

from structclip.graphs.tokens import load_tokenizer, split_sentences, tokenize

SENTENCES = ["A brown dog sits on a bench.", "Two men ride a horse!", "There is no cat on the bed.", "A tall tree."]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Smith holds a cat. ", "A bus on Main St. at night."],
        ["a dog runs . ", "a cat sleeps ."],
        ["A 3.5 cm mass (see fig. 2). ", "Is it benign? ", "Yes"],
        ["A dog on a bed.", "The bed is red."],
        ["Photo from example.com of the U.S. flag"],
    ],
)
def test_sentence_boundaries(sentences):
    caption = "".join(sentences)
    for text in (caption, caption.upper()):
        assert [caption[start:stop] for start, stop in split_sentences(text)] == sentences


def test_a_caption_graph_is_the_union_of_its_sentence_graphs(parser):
    rng = random.Random(0)
    triples = {graph.caption: graph.triples for graph in parser.parse(SENTENCES)}
    for sentence_count in (2, 5, 20, 70):
        sentences = rng.choices(SENTENCES, k=sentence_count)
        [graph] = parser.parse([" ".join(sentences)])
        assert graph.triples == sorted({triple for sentence in sentences for triple in triples[sentence]})
        assert [graph.caption[slice(*graph.span(entity))] for entity in graph.entities] == [
            entity.name for entity in graph.entities
        ]
        for relation in graph.relations:
            start, stop = sorted(graph.span(graph.entities[index])[0] for index in (relation.head, relation.tail))
            assert not re.search("[.!]", graph.caption[start:stop])


def test_a_sentence_that_is_too_long_does_not_affect_the_others(parser):
    [graph] = parser.parse(["A red bus. " + "a dog " * 60])
    assert (graph.problem, graph.triples) == (None, [("bus", "is", "red")])


def test_the_regular_expression_fast_path_matches_spacy():
    rng, tokenizer = random.Random(0), load_tokenizer().tokenizer
    for _ in range(2000):
        word = "-".join("".join(rng.choices("abcegkmostw", k=rng.randint(1, 4))) for _ in range(rng.randint(1, 2)))
        chunk = word + rng.choice(["", ".", ","])
        assert tokenize(f"{chunk} x")[0][:-1] == [token.text for token in tokenizer(chunk)]
