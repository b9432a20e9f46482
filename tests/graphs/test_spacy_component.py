import spacy
from spacy.tokens import Doc

import structclip.graphs.spacy_component  # noqa: F401

CAPTIONS = ["An old man rides a horse", "A red bus. A man without a hat.", ""]


def test_the_component_annotates_documents_and_survives_serialization(parser, tmp_path):
    pipeline = spacy.blank("en")
    pipeline.add_pipe("structclip_parser")
    pipeline.to_disk(tmp_path / "pipeline")
    docs = list(spacy.load(tmp_path / "pipeline").pipe(CAPTIONS))
    assert [(span.text, span.label_) for span in docs[0].spans["scene_graph"]] == [
        ("old", "ATTRIBUTE"),
        ("man", "OBJECT"),
        ("rides", "RELATION"),
        ("horse", "OBJECT"),
    ]
    for doc, expected in zip(docs, parser.parse(CAPTIONS), strict=True):
        actual = Doc(pipeline.vocab).from_bytes(doc.to_bytes())._.scene_graph
        assert (actual.triples, actual.problem) == (expected.triples, expected.problem)
        assert actual.affirmative_caption == expected.affirmative_caption
    assert pipeline("a red bus")._.scene_graph.triples == [("bus", "is", "red")]
