"""Real processes are killed, and the run still ends with the right result."""

import json
import os
import re
import signal

import pyarrow.parquet as pq
import pytest

from structclip.datasets.synthetic import generate_scenes
from structclip.errors import StructclipError
from structclip.shards.manifest import PreparedDataset
from structclip.storage import StoragePath

pytestmark = pytest.mark.slow

# With a checkpoint at each step, a step takes the two seconds that Ray takes for a report.
LONG_RUN = ("train.epochs=2", "train.validations=1")
EVERY_STEP = "runtime.checkpoint_seconds=0"


def assert_one_run_with_every_step_once(processes, uri, out):
    client, (run,) = processes.list_mlflow_runs(uri)
    assert run.info.status == "FINISHED"
    steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, "loss/total"))
    assert steps == list(range(1, processes.read_step(out) + 1))
    return run


def get_resumed_step(job):
    return int(re.search(r"Resuming from step (\d+)", job.stderr)[1])


def test_a_killed_prepare_worker_and_driver_lose_and_repeat_nothing(processes, tmp_path):
    data = generate_scenes(StoragePath.from_uri(tmp_path / "scenes"), 300, seed=2)
    command = ["prepare", "--data", data, "--out", tmp_path / "out", "--set", "prepare.images_per_shard=3"]
    shards = tmp_path / "out/shards"

    def list_finished_shards():
        return [shards / f"{stats.stem[1:]}.parquet" for stats in shards.glob("_*.json")]

    first = processes.start_structclip(*command)
    first.wait_until(list_finished_shards)
    first.wait_until(lambda: first.find_children("ShardWriterActor"))[0].kill()
    first.wait_until(lambda: len(list_finished_shards()) > 30)
    first.popen.kill()
    assert not first.get_live_children(timeout=20)
    finished = {file: file.stat().st_mtime_ns for file in list_finished_shards()}
    assert len(finished) < 100 and not (tmp_path / "out/manifest.json").exists()
    with pytest.raises(StructclipError, match="run structclip prepare"):
        PreparedDataset.open(StoragePath.from_uri(tmp_path / "out"))

    processes.start_structclip(*command).wait_for_exit()
    assert {file: file.stat().st_mtime_ns for file in finished} == finished
    names = pq.read_table(shards, columns=["name"])["name"].to_pylist()
    assert len(names) == len(set(names)) == json.loads((tmp_path / "out/manifest.json").read_text())["images"] == 300


def test_a_killed_training_worker_and_an_mlflow_outage_change_nothing(
    processes, prepared, train_reference_model, tmp_path
):
    out, port = tmp_path / "out", processes.find_free_port()
    server = processes.start_mlflow_server(port)
    uri, options = f"http://user:hun/ter#2@127.0.0.1:{port}", processes.format_overrides(*LONG_RUN, EVERY_STEP)
    job = processes.start_structclip("train", "--data", prepared, "--out", out, "--tracking-uri", uri, *options)
    job.wait_until(lambda: processes.read_step(out) >= 5)
    _, (live_run,) = processes.list_mlflow_runs(f"http://127.0.0.1:{port}")
    job.wait_until(lambda: "loss/total" in processes.list_mlflow_runs(f"http://127.0.0.1:{port}")[1][0].data.metrics)
    assert live_run.info.status == "RUNNING"

    second = processes.start_structclip("train", "--data", prepared, "--out", out).wait_for_exit(1)
    assert "in use by another structclip process" in second.stderr
    server.kill()
    job.find_children("RayTrainWorker")[0].kill()
    job.wait_until(lambda: "Lost training worker 0" in job.stderr)
    processes.start_mlflow_server(port)
    job.wait_for_exit()

    assert get_resumed_step(job) >= 5
    run = assert_one_run_with_every_step_once(processes, f"http://127.0.0.1:{port}", out)
    processes.assert_same_model(
        out, train_reference_model(prepared, int(run.data.tags["workers"].split()[2]), *LONG_RUN)
    )
    assert len(list(out.glob("checkpoints/step-*"))) == 2
    written = [file.read_text() for file in [*out.glob("*.*"), *out.glob("checkpoints/*.json")]]
    assert not re.search("hun.{1,3}ter", "".join([job.stdout, job.stderr, str(run.data), *written]))


def test_ctrl_c_leaves_nothing_running_and_resumes_on_two_workers(processes, prepared, train_reference_model, tmp_path):
    out = tmp_path / "out"
    command = ["train", "--data", prepared, *processes.format_overrides(*LONG_RUN)]
    first = processes.start_structclip(*command, "--out", tmp_path / "original", "--set", EVERY_STEP)
    first.wait_until(lambda: processes.read_step(tmp_path / "original") >= 5)
    os.killpg(first.popen.pid, signal.SIGINT)
    first.wait_for_exit(130)
    assert not first.get_live_children() and not (tmp_path / "original/model").exists()
    assert "Traceback" not in first.stderr

    (tmp_path / "original").rename(out)
    second = processes.start_structclip(*command, "--out", out, "--workers", 2).wait_for_exit()
    assert get_resumed_step(second) >= 5 and not (tmp_path / "original").exists()
    assert {address.removeprefix("::ffff:") for address in second.listening_addresses} <= {"127.0.0.1", "::1"}
    assert len(list(out.glob("checkpoints/step-*"))) == 2
    assert_one_run_with_every_step_once(processes, f"sqlite:///{out}/mlflow.db", out)
    processes.assert_same_model(out, train_reference_model(prepared, 1, *LONG_RUN), same_worker_count=False)


def test_a_diverging_run_stops_with_one_line(run_without_ray, prepared, tmp_path, capsys):
    with pytest.raises(SystemExit):
        run_without_ray("train", tmp_path, "--data", prepared, "--set", "train.learning_rate=1e30")
    assert "not finite" in capsys.readouterr().err.splitlines()[-1]


def test_an_unexpected_error_stops_at_once_with_its_traceback_and_log(processes, prepared, tmp_path):
    """A file in the way of the model's directory stands for any error that is no lost worker or connection."""
    arguments = ["--data", prepared, "--out", "out", "--set", "train.max_steps=1"]
    job = processes.start_structclip("train", *arguments)
    job.wait_until((tmp_path / "out/run.json").exists)
    (tmp_path / "out/model").write_text("in the way")
    job.wait_for_exit(1)
    assert "Traceback" in job.stderr and "run_training_job" in job.stderr and "Lost training worker" not in job.stderr
    with open(re.search(r"The worker's log is (\S+) on", job.stderr)[1]) as log:
        assert "in run_training_job" in log.read()
    assert processes.list_mlflow_runs(f"sqlite:///{tmp_path}/out/mlflow.db")[1][0].info.status == "FAILED"
