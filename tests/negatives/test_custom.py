"""A user's own kind of negative."""

import json
import textwrap

import pytest
from click.testing import CliRunner

from structclip.cli.negatives import negatives
from structclip.errors import StructclipError

PLUGIN_SOURCE = """
    import itertools

    from structclip.negatives import CustomNegative

    class ReplaceSeason(CustomNegative):
        def generate_negatives(self, graph, image_graphs, rng):
            for season in rng.sample(["spring", "summer", "autumn", "winter"], 4):
                yield graph.caption.replace("winter", season)

    class Endless(CustomNegative):
        def generate_negatives(self, graph, image_graphs, rng):
            return (f"{graph.caption} {number}" for number in itertools.count())

    class ReturnsString(CustomNegative):
        def generate_negatives(self, graph, image_graphs, rng):
            return "a cat"

    class Raises(CustomNegative):
        def generate_negatives(self, graph, image_graphs, rng):
            raise KeyError("season")

    class Unrelated:
        pass
"""
KIND = "season_negatives:ReplaceSeason"


@pytest.fixture(autouse=True)
def write_plugin(tmp_path, monkeypatch):
    (tmp_path / "season_negatives.py").write_text(textwrap.dedent(PLUGIN_SOURCE))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("structclip.plugins.imported_plugins", {})


def test_custom_negatives_are_parsed_and_never_repeat_a_caption_of_the_image(parser, rewriter):
    image = parser.parse(["a red winter coat", "A red summer coat"])
    [[rewrites, other_rewrites]] = rewriter.negatives([image], [KIND])
    assert sorted(rewrite.text for rewrite in rewrites) == ["a red autumn coat", "a red spring coat"]
    assert [rewrite.triples for rewrite in rewrites] == [parser.parse([each.text])[0].triples for each in rewrites]
    assert other_rewrites == []
    assert rewriter.negatives([image], [KIND], per_kind=1)[0][0] == rewrites[:1]


def test_an_edit_past_the_context_is_discarded(parser, rewriter):
    images = [parser.parse(["a red winter coat"])]
    assert rewriter.negatives(images, [KIND], tokenize=lambda texts: [text.split()[:2] for text in texts]) == [[[]]]


def test_an_endless_generator_is_truncated(make_negatives):
    assert make_negatives("season_negatives:Endless", "a dog", per_kind=2) == ["a dog 0", "a dog 1"]


def test_the_command_takes_an_address_beside_a_built_in_kind():
    result = CliRunner().invoke(
        negatives, ["--json", "--kind", KIND, "--kind", "replace_attribute", "a red winter coat"]
    )
    assert {negative["kind"] for negative in json.loads(result.stdout)["negatives"]} == {KIND, "replace_attribute"}


@pytest.mark.parametrize(
    ("class_name", "message"),
    [
        ("ReturnsString", "must return an iterable of strings"),
        ("Raises", "season_negatives:Raises failed on 'a dog': KeyError"),
        ("Unrelated", "is not a subclass of"),
    ],
)
def test_an_error_in_the_class_names_it(make_negatives, class_name, message):
    with pytest.raises(StructclipError, match=message):
        make_negatives(f"season_negatives:{class_name}", "a dog")
