"""One whole run from the command line, and what users do with it afterwards."""

import ipaddress
import json
import shlex
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from structclip.cli.main import main

COPIED_NAMES = [f"images/scene-{index:05d}.png" for index in (1, 2, 3)]


@pytest.fixture(scope="module")
def data(scenes, tmp_path_factory):
    directory = shutil.copytree(Path(scenes).parent, tmp_path_factory.mktemp("data") / "scenes")
    images = sorted(directory.rglob("*.png"))
    images[0].write_bytes(b"not an image")
    # A benchmark that contains three of the training images under other names.
    benchmark = directory.parent / "benchmark"
    for number, image in enumerate(images[1:4]):
        (benchmark / f"class{number}").mkdir(parents=True)
        shutil.copy(image, benchmark / f"class{number}/copy.png")
    return ["--data", str(directory / Path(scenes).name), "--benchmark", f"classification={benchmark}"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def run(module_processes, data, out, empty_mlflow_store):
    shutil.copy(empty_mlflow_store, out / "mlflow.db")
    # More images a batch than there are, in shards of uneven sizes.
    return module_processes.start_structclip("run", *data, "--out", out, "--set", "batch.images=200").wait_for_exit()


def test_the_directory_contains_the_model_its_scores_and_the_rejects(run, out):
    manifest, metrics = (json.loads((out / name).read_text()) for name in ("manifest.json", "metrics.json"))
    assert (manifest["images"], manifest["rejected"]) == (59, 1)
    assert "not an image" in json.loads((out / "rejects.jsonl").read_text())["reason"]
    assert list(metrics["benchmarks"]) == [
        "classification",
        "held_out_retrieval",
        "held_out_search",
        "held_out_binding",
        "held_out_swaps",
        "forgetting",
    ]
    assert all(list(result["models"]) == ["before", "after"] for result in metrics["benchmarks"].values())
    counts = metrics["data"]
    excluded = [json.loads(line) for line in (out / "excluded.jsonl").read_text().splitlines()]
    (split_file,) = out.glob("embeddings/*/splits-*.json")
    validation_rows, test_rows, excluded_rows, _ = json.loads(split_file.read_text())
    names = pq.read_table(out / "shards", columns=["name"])["name"].to_pylist()
    copied_rows = {names.index(name) for name in COPIED_NAMES}
    assert copied_rows <= {*test_rows, *excluded_rows} and copied_rows.isdisjoint(validation_rows)
    assert len(excluded) == counts["excluded_images"]
    assert sum(count for name, count in counts.items() if name.endswith("_images")) == 59
    assert metrics["verdict"]["outcome"] == "too_few_items" and "too few" in run.stdout.lower()
    assert "<html" in (out / "report.html").read_text()


def test_results_go_to_stdout_and_progress_to_stderr(run, out):
    assert "before" in run.stdout and "after" in run.stdout and "Training" not in run.stdout
    assert "Warning" not in run.stderr and ".cc:" not in run.stderr
    assert run.stderr.index("MLflow: ") < run.stderr.index("\nTraining steps: 0 of ") and "pairs/s\n" in run.stderr
    *_, program, command, option, uri = shlex.split(run.stdout.splitlines()[-1])
    assert Path(program).exists() and (command, option, uri) == (
        "ui",
        "--backend-store-uri",
        f"sqlite:///{out}/mlflow.db",
    )


def test_everything_listened_on_loopback_and_nothing_is_left_running(run):
    addresses = [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in run.listening_addresses]
    assert addresses and all(address.is_loopback for address in addresses)
    assert not run.get_live_children()


def test_mlflow_has_one_finished_run_with_flat_settings_curves_and_scores(run, out, processes):
    client, (tracked,) = processes.list_mlflow_runs(f"sqlite:///{out}/mlflow.db")
    assert tracked.info.status == "FINISHED" and tracked.data.tags["verdict"] == "too_few_items"
    assert tracked.data.params["batch.images"] == "200"
    assert tracked.data.params["data.fingerprint"] == json.loads((out / "manifest.json").read_text())["fingerprint"]
    assert {"loss/total", "speed/pairs_per_second", "validation/score"} <= tracked.data.metrics.keys()
    scores = json.loads((out / "metrics.json").read_text())["benchmarks"]["classification"]["models"]
    assert tracked.data.metrics["test/after/classification/score"] == pytest.approx(scores["after"]["score"], abs=0.01)
    assert {"metrics.json", "report.html"} <= {file.path for file in client.list_artifacts(tracked.info.run_id)}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (["--set", "train.epochs=2"], "train.epochs was 1, is 2"),
        (["--set", "prepare.seed=1"], "prepare.seed was 0, is 1"),
        (["--data", "{scenes}"], "is new"),
    ],
)
def test_the_same_directory_with_other_data_or_settings_is_refused(
    run, out, data, scenes, processes, capsys, change, named
):
    before = {file: file.stat().st_mtime_ns for file in out.rglob("[!.]*")}
    changed = [part.format(scenes=scenes) for part in change]
    with pytest.raises(SystemExit):
        main(["run", *data, "--out", str(out), *processes.settings, "--set", "batch.images=200", *changed])
    assert named in capsys.readouterr().err
    assert {file: file.stat().st_mtime_ns for file in out.rglob("[!.]*")} == before
