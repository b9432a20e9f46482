import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from structclip.cli.main import structclip

PROJECT = Path(__file__).parents[2]
WATCHING_IMPORTS = """
import atexit, sys
atexit.register(lambda: print("loaded:", *sorted({"torch", "ray", "mlflow", "spacy", "pyarrow"} & set(sys.modules))))
from structclip.cli.main import main
main()
"""


def run_command(*arguments, cwd=None):
    return subprocess.run([sys.executable, "-c", WATCHING_IMPORTS, *arguments], capture_output=True, text=True, cwd=cwd)


def test_help_loads_no_heavy_library():
    result = run_command("--help")
    assert result.returncode == 0 and "prepare" in result.stdout and result.stdout.endswith("loaded:\n")


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("run --data nowhere.json --out out", "nowhere.json"),
        ("run --data empty.json --out out", "empty.json"),
        ("run --data {scenes} --images nowhere --out out", "--images"),
        ("run --data {scenes} --out empty.json", "is a file"),
        ("run --data {scenes} --out out --recipe best", "no recipe 'best'"),
        ("run --data {scenes} --out out --workers 0", "--workers"),
        ("run --data {scenes} --out out --epochs 3", "--epochs"),
        ("run --data {scenes} --out out --benchmark sugarcrepe=nowhere", "nowhere"),
        ("run --data {scenes} --out out --tracking-uri localhost", "--tracking-uri"),
        ("train --data nowhere --out out", "structclip prepare"),
        ("ablate --data {scenes} --out out --grid nowhere", "no grid"),
        ("score --model openai nowhere.jpg caption", "nowhere.jpg"),
        ("search --model openai nowhere query", "nowhere"),
        ("embed --model openai --data nowhere.csv --out out", "nowhere.csv"),
        ("serve --model openai --images nowhere", "nowhere"),
    ],
)
def test_a_mistake_is_one_line_before_any_model_loads(scenes, tmp_path, arguments, expected_text):
    (tmp_path / "empty.json").write_text(json.dumps({"images": [], "annotations": []}))
    result = run_command(*arguments.format(scenes=scenes).split(), cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert result.returncode and line.startswith("error: ") and expected_text in line
    assert result.stdout in ("loaded:\n", "loaded: pyarrow\n")
    assert not (tmp_path / "out").exists()


def test_every_command_in_the_manual_has_only_real_options():
    text = "\n".join(page.read_text() for page in [PROJECT / "README.md", *PROJECT.glob("docs/*.md")])
    lines = re.findall(r"^(?:\$ |\.venv/bin/)?structclip ([a-z]+ .*)$", text.replace("\\\n", " "), re.MULTILINE)
    assert len(lines) > 10
    for line in lines:
        name, *arguments = shlex.split(re.split(r" [|<>] ", line)[0], comments=True)
        structclip.commands[name].make_context(name, arguments)
