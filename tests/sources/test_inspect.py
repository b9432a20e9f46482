import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from structclip.cli.inspect import inspect


@pytest.fixture
def run_inspect(write_file, write_images, make_jpeg, tmp_path):
    write_images("train/a.jpg", "train/b.jpg", "test/c.jpg", "test/unlisted.jpg")
    write_file("train/truncated.jpg", make_jpeg(9)[:-100])
    rows = ["train/a.jpg,1,2,", "train/b.jpg,3,,", "train/truncated.jpg,4,,", "test/c.jpg,5,6,", "test/missing.jpg,7,,"]
    write_file("x.csv", "\n".join(["image,short,long,notes", *rows]))
    arguments = ["--data", str(tmp_path), "--caption-column", "short", "--caption-column", "long"]
    return lambda *extra: CliRunner().invoke(inspect, [*arguments, *extra], catch_exceptions=False).stdout


def test_json_output(run_inspect, tmp_path):
    actual = json.loads(run_inspect("--json"))
    assert actual["files"] == [str(tmp_path / "x.csv")]
    assert [actual[key] for key in ("images", "captions", "rejected", "skipped", "complete")] == [3, 5, 2, 1, True]
    assert actual["records"] == [
        {"image": "train/a.jpg", "split": "train", "captions": ["1", "2"]},
        {"image": "train/b.jpg", "split": "train", "captions": ["3"]},
        {"image": "test/c.jpg", "split": "test", "captions": ["5", "6"]},
    ]
    assert [reject["name"] for reject in actual["rejects"]] == ["test/missing.jpg", "train/truncated.jpg"]
    assert actual["skips"] == [{"name": "test/unlisted.jpg", "reason": "no usable caption refers to the image"}]


@pytest.mark.parametrize(("limit", "image_count", "is_complete"), [("1", 1, False), ("4", 3, True), ("0", 3, True)])
def test_limit(limit, image_count, is_complete, run_inspect):
    actual = json.loads(run_inspect("--json", "--limit", limit))
    assert (actual["images"], actual["complete"], actual["skipped"]) == (image_count, is_complete, 1)


def test_text_output(run_inspect, write_file, tmp_path):
    write_file("notes\x1b[2J.md", "")
    lines = run_inspect().splitlines()
    assert lines[1:5] == [
        "  files: x.csv",
        "  columns: image 'image'; caption 'short', 'long'; unused 'notes'",
        f"  image paths: relative to {tmp_path}",
        "  splits: train 3, test 1 (images)",
    ]
    assert {"  test/missing.jpg: image not found", "  notes [2J.md: not a data file"} <= set(lines)
    assert lines[-1] == "images: 3; captions: 5; rejected: 2; skipped: 2"


def test_the_command_imports_no_framework(write_file, write_images):
    write_images("a.jpg")
    script = (
        "import sys; from structclip.cli.main import main; main(sys.argv[1:]);"
        "assert not {'torch', 'spacy', 'ray', 'mlflow', 'pandas'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, "inspect", "--data", write_file("x.csv", "image,caption\na.jpg,x\n")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "images: 1; captions: 1" in result.stdout
