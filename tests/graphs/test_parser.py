import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from structclip.errors import StructclipError
from structclip.graphs import Parser
from structclip.graphs import parser as parser_module

PARSER = Parser()
# The weights of formats 1 and 2 are the same.
STORED_PARSER = Path(__file__).parents[1] / "formats/v1/model/parser"
GRAPHS = {
    "A man on a boat holding an umbrella": "man/on/boat, man/hold/umbrella",
    "A person skis down a snowy hill": "person/ski down/hill, hill/is/snowy",
    "a couple of cellphones are on a table": "cellphones/on/table",
    "a red stop sign": "stop sign/is/red",
    "Green, yellow, and pink teddy bears sitting on top of a table": "teddy bears/is/green, teddy bears/is/yellow, "
    "teddy bears/is/pink, teddy bears/sit on top of/table",
    "a dog that is chasing a ball": "dog/chase/ball",
    "Black and white cows sit in a pile of yellow hay": "cows/is/black, cows/is/white, cows/sit in/hay, hay/is/yellow",
    "An astronaut is riding a horse": "astronaut/ride/horse",
    "A horse is riding an astronaut": "horse/ride/astronaut",
    "The grass is eating the horse": "grass/eat/horse",
    "A red dress and a blue book": "dress/is/red, book/is/blue",
    "The bench is in front of the fountain": "bench/in front of/fountain",
    "a red circle below a black star": "circle/is/red, star/is/black, circle/under/star",
    "a table with a cup on it": "cup/on/table",
    "A kite is being flown by a girl": "girl/fly/kite",
    "A woman wearing a yellow coat feeds two goats": "woman/wear/coat, coat/is/yellow, woman/feed/goats, goats/is/two",
}


def parse(caption):
    return PARSER.parse([caption])[0]


@pytest.mark.parametrize("caption", GRAPHS)
def test_letter_case_and_punctuation_do_not_change_the_graph(caption):
    expected = sorted(tuple(triple.split("/")) for triple in GRAPHS[caption].split(", "))
    forms = [caption, caption.upper(), caption.title(), caption + ".", f' "{caption} ." ']
    assert [graph.triples for graph in PARSER.parse(forms)] == [expected] * len(forms)


def test_a_compound_noun_is_one_entity():
    graph = parse("a living room")
    assert (graph.objects, graph.triples) == (["living room"], [])


def test_every_element_has_its_character_span():
    graph = parse("Two  TALL men are sitting on top of a School Bus.")
    parts = [graph.entities, graph.attributes, graph.relations]
    assert [[graph.caption[slice(*graph.span(part))] for part in kind] for kind in parts] == [
        ["men", "School Bus"],
        ["Two", "TALL"],
        ["sitting on top of"],
    ]


@pytest.mark.parametrize(
    ("caption", "problem"),
    [
        ("", "empty"),
        (" \t ... ", "empty"),
        ("a dog " * 51, "too long"),
        ("A dog. " * 300, "too long"),
        ("x" * 10_000_000, "too long"),
        ("Ein Hund läuft über die Wiese", "not English"),
        ("Un perro corre por la playa", "not English"),
        ("Une femme promène son chien dans le parc", "not English"),
        ("一只狗在草地上跑", "not English"),
        ("Due cani giocano nella neve", "not English"),
        ("12345 678", "not English"),
    ],
    ids=lambda value: value[:12],
)
def test_a_problem_is_recorded_and_does_not_affect_the_batch(caption, problem):
    before, graph, after = PARSER.parse(["a red bus", caption, "a blue car"])
    assert (graph.caption, graph.problem, graph.objects, graph.triples) == (caption, problem, [], [])
    assert before.triples + after.triples == [("bus", "is", "red"), ("car", "is", "blue")]


@pytest.mark.parametrize(
    "caption",
    [
        "Sagittal MRI showing lumbar spondylolisthesis with stenosis",
        "Radiograph of a comminuted tibial fracture",
        "Ultrasound showing hypoechoic thyroid nodule",
        "Bilateral perihilar opacities",
        "Zentro Lumio XR-200 Ergonomic Stylus",
        "La Roche-Posay Effaclar Duo Moisturizer",
    ],
)
def test_specialist_words_and_brands_are_english(caption):
    assert parse(caption).problem is None


def test_rare_and_misspelled_words_are_still_english():
    assert parse("an axolotl swiming in a tank").objects == ["axolotl", "tank"]


def test_an_exception_in_one_caption_is_recorded(monkeypatch):
    build_graph = parser_module.build_graph

    def fail_on_bus(graph, *rest):
        if "bus" in graph.words:
            raise IndexError
        build_graph(graph, *rest)

    monkeypatch.setattr(parser_module, "build_graph", fail_on_bus)
    failed, parsed = PARSER.parse(["a red bus", "a blue car"])
    assert (failed.problem, failed.triples, parsed.triples) == ("parser error", [], [("car", "is", "blue")])


RULE_WORDS = ["no", "not", "without", "isn't", "or", "but", "nothing", "above", "left of", "to the right of", "."]
WORDS = sorted(
    {word for caption in GRAPHS for word in caption.split()}
    | {",", "'s", "each other", *RULE_WORDS, "İ", "\ud800", "("}
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=6), max_size=14).map(" ".join) | st.text())
def test_any_text_parses_and_its_spans_lie_inside_it(caption):
    graph = parse(caption)
    assert graph.problem != "parser error"
    for part in (*graph.entities, *graph.attributes, *graph.relations):
        start, end = graph.span(part)
        assert 0 <= start <= end <= len(caption)


def test_a_graph_does_not_depend_on_its_batch():
    rng = random.Random(0)
    captions = [" ".join(rng.choices(WORDS, k=rng.randint(1, 20))) for _ in range(300)]
    graphs = PARSER.parse(captions)
    assert graphs[::3] == [parse(caption) for caption in captions[::3]]
    assert all(
        graph.problem != "parser error" and len(graph.affirmative_caption) <= len(graph.caption) for graph in graphs
    )


@pytest.mark.parametrize("format_version", [1, 2, 3])
def test_a_saved_parser_is_equal_to_the_original(tmp_path, format_version):
    original = Parser(format_version=format_version)
    original.save(tmp_path / "parser")
    loaded = Parser(tmp_path / "parser")
    assert (loaded.format_version, loaded.fingerprint) == (format_version, original.fingerprint)
    assert (loaded.fingerprint == PARSER.fingerprint) == (format_version == 3)
    assert loaded.parse([*GRAPHS, "a man without a hat"]) == original.parse([*GRAPHS, "a man without a hat"])


def test_format_version_1_keeps_its_graphs():
    stored = Parser(STORED_PARSER)
    captions = ["a man without a hat", "Old luggage cases. One is brown and one is green.", "A dog. " * 150]
    graphs = stored.parse([*captions, "Radiograph of a comminuted tibial fracture"])
    assert [graph.problem for graph in graphs] == [None, None, "too long", "not English"]
    assert graphs[0].triples == [("man", "wear", "hat")]
    assert graphs[1].triples == [("luggage cases", "is", name) for name in ("brown", "green", "old")]


@pytest.mark.parametrize(
    ("caption", "triples"),
    [
        ("salad without tomatoes or onions", "salad/not with/onions, salad/not with/tomatoes"),
        ("a waiter who isn't carrying a tray", "waiter/not carry/tray"),
        ("a sea lion without a beach ball", "sea lion/not with/beach ball"),
        ("no diving sign by a pool", "sign/by/pool, sign/is/diving"),
        ("a cat that never leaves the sofa", "cat/not leave/sofa"),
        ("a cabin not very far from a lake", "cabin/not away from/lake"),
        ("no less than four boats", "boats/is/four, less/not from/boats"),
        ("birds but not pigeons or gulls", "birds/not of/pigeons"),
        ("an accordion above a fire extinguisher", "accordion/above/fire extinguisher"),
        ("a sewing machine to the left of a lava lamp", "lamp/is/lava, machine/at the left of/lamp, machine/is/sewing"),
        ("wedding -bride", ""),
    ],
)
def test_format_version_2_keeps_its_triples_even_where_they_are_wrong(caption, triples):
    [graph] = Parser(STORED_PARSER, format_version=2).parse([caption])
    assert ", ".join(map("/".join, graph.triples)) == triples


def test_a_newer_or_corrupt_directory_raises_an_error(tmp_path):
    directory = shutil.copytree(PARSER.directory, tmp_path / "parser")
    (directory / "parser.safetensors").write_bytes(b"cut short")
    with pytest.raises(StructclipError, match="cannot read the parser"):
        Parser(directory)
    (directory / "parser.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(StructclipError, match="upgrade structclip"):
        Parser(directory)


def test_plain_captions_import_neither_spacy_nor_torch():
    code = """
import sys
import structclip.negatives
structclip.graphs.Parser().parse(["A dog, a t-shirt and no cat."])
assert "spacy" not in sys.modules and "torch" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
