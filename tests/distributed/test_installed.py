"""The package as users install it, outside the checkout: a grid of runs from raw data, which takes every stage."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PIP, SOURCE = [sys.executable, "-m", "pip"], f"git+{Path(__file__).parents[2].as_uri()}"
SHORT_RUN = ["--set", "train.max_steps=2", "--set", "train.validations=1"]
GRID = """
KEE:
  without: {kee.weight: 0}
  as the recipe: {}
"""


def install(requirement, target):
    subprocess.run([*PIP, "install", "--no-deps", "--no-compile", "--target", target, requirement], check=True)
    return target


def read_files(directory):
    return {file.relative_to(directory): file.read_bytes() for file in directory.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The dependencies are this environment's; only structclip itself is installed afresh, from a wheel."""
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", directory, SOURCE], check=True)
    return install(next(directory.glob("*.whl")), directory / "site")


def test_an_install_from_git_equals_the_wheel(site, tmp_path):
    assert read_files(install(SOURCE, tmp_path) / "structclip") == read_files(site / "structclip")


def test_a_grid_shares_its_work_nests_its_runs_and_resumes(site, processes, scenes, run_without_ray, tmp_path, capsys):
    environment, out = {"PYTHONPATH": str(site)}, tmp_path / "out"
    program = processes.start(sys.executable, "-c", "import structclip; print(structclip)", env=environment)
    assert str(site) in program.wait_for_exit().stdout
    (tmp_path / "grid.yaml").write_text(GRID)
    arguments = ["--data", scenes, "--grid", tmp_path / "grid.yaml", "--recipe", "default", *SHORT_RUN]
    command = [site / "bin/structclip", "ablate", "--out", out, *processes.settings, *arguments]
    table = processes.start(*command, env=environment).wait_for_exit().stdout
    rows = {
        row["variant"]: row for row in json.loads((out / "ablation.json").read_text()) if "swaps" in row["benchmark"]
    }
    assert list(rows) == ["zero-shot", "recipe", "without", "as the recipe"]
    assert rows["as the recipe"]["score"] == rows["recipe"]["score"]
    assert rows["without"]["difference"]["interval"]
    assert (out / "ablation.png").read_bytes().startswith(b"\x89PNG")

    models = {file: file.stat().st_mtime_ns for file in out.glob("runs/*/model/structclip.json")}
    assert len(models) == len(list(out.glob("runs/*/report.html"))) == len(list(out.glob("runs/*/model/parser"))) == 2
    run_without_ray("ablate", out, *arguments)
    assert capsys.readouterr().out == table
    assert {file: file.stat().st_mtime_ns for file in models} == models
    *children, parent = processes.list_mlflow_runs(f"sqlite:///{out}/mlflow.db")[1]
    assert [child.data.tags["mlflow.parentRunId"] for child in children] == [parent.info.run_id] * 2
