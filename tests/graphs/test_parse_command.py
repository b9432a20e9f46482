import json

from click.testing import CliRunner

from structclip.cli.parse import parse


def test_each_line_of_stdin_gives_one_line_of_json():
    lines = [b"\xef\xbb\xbfa red bus\r", b"", b"a caf\xe9 on a corner", "a dog\u2028on a bed".encode()] * 100
    result = CliRunner().invoke(parse, ["--json"], input=b"\n".join(lines))
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(rows) == len(lines)
    assert rows[0] == {"caption": "a red bus", "objects": ["bus"], "triples": [["bus", "is", "red"]]}
    assert rows[1] == {"caption": "", "objects": [], "triples": [], "problem": "empty"}


def test_the_text_output_is_a_tree():
    result = CliRunner().invoke(parse, ["An old man rides a horse"])
    assert result.stdout == "An old man rides a horse\n  man: old\n    ride -> horse\n  horse\n\n"


def test_terminal_control_sequences_are_escaped():
    result = CliRunner().invoke(parse, ["a [bold] dog\x1b]0;title\x07 on a bed"], color=True)
    assert r"a [bold] dog\x1b]0;title\x07 on a bed" in result.stdout
    assert "\x07" not in result.stdout


def test_negation_is_shown():
    result = CliRunner().invoke(parse, ["a man not wearing a hat"])
    assert result.stdout == "a man not wearing a hat\n  man\n    not wear -> hat\n  no hat\n\n"
    record = json.loads(CliRunner().invoke(parse, ["--json", "a man not wearing a hat"]).stdout)
    assert (record["triples"], record["negated_objects"]) == ([["man", "not wear", "hat"]], ["hat"])


def test_counts_sides_and_alternatives_are_shown():
    query = "at least two cats or a dog on the left"
    record = json.loads(CliRunner().invoke(parse, ["--json", query]).stdout)
    assert (record["counts"], record["sides"]) == ({"cats": [2, None]}, {"dog": "left"})
    assert record["alternatives"] == [["cats", "dog"]]
    lines = CliRunner().invoke(parse, [query]).stdout.splitlines()
    assert lines[1:3] == ["  cats: count 2 or more", "  dog: left side, alternative to cats"]
