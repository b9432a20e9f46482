"""The examples, run in one process as a notebook would run them."""

import dataclasses
import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import structclip

EXAMPLES = Path(structclip.__file__).parents[1] / "examples"
NOTEBOOK = """
import asyncio, gc, logging, os, runpy, signal, sys, threading
import mlflow, pyarrow, ray, ray.data
from ray._private import ray_constants
import structclip
from structclip.distributed.process_state import override_environment
from structclip.distributed.session import get_loopback_environment

examples, data, recipe = sys.argv[1:]

def get_process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    collector = gc.get_threshold(), gc.get_freeze_count()
    variables = {name: value for name, value in os.environ.items() if name.startswith(("RAY", "MLFLOW", "HOME"))}
    context = ray.data.DataContext.get_current()
    ray_state = ray.is_initialized(), context.enable_progress_bars, ray_constants.ENABLE_RAY_CLUSTER
    return handlers, collector, variables, ray_state, sys.stdout, pyarrow.io_thread_count(), mlflow.active_run()

async def run_example(name):
    sys.argv[1:] = [data, name, recipe]
    runpy.run_path(f"{examples}/{name}.py", run_name="__main__")

expected = get_process_state()
thread = threading.Thread(target=asyncio.run, args=(run_example("train"),))
thread.start()
thread.join()
assert get_process_state() == expected, (get_process_state(), expected)

# The user's own Ray, with its own token. It counts a GPU that torch can't use, as on a Mac.
ray_constants.ENABLE_RAY_CLUSTER = False
with override_environment({**get_loopback_environment(), "RAY_AUTH_TOKEN": "a" * 64}):
    ray.init("local", num_gpus=1, include_dashboard=False, log_to_driver=False)
mlflow.set_tracking_uri("sqlite:///train/mlflow.db")
mlflow.set_experiment("mine")
with mlflow.start_run():
    expected = get_process_state()
    asyncio.run(run_example("custom_loss"))
    assert get_process_state() == expected, (get_process_state(), expected)
"""


@pytest.fixture
def recipe(tiny_settings, tmp_path):
    values = dataclasses.asdict(
        tiny_settings("train.max_steps=2", "train.validations=1", "prepare.images_per_shard=60")
    )
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(values))
    return tmp_path / "recipe.yaml"


@pytest.mark.slow
def test_the_examples_train_twice_in_one_process_and_leave_it_unchanged(processes, scenes, recipe, tmp_path):
    job = processes.start(sys.executable, "-c", NOTEBOOK, EXAMPLES, scenes, recipe, env={"CUDA_VISIBLE_DEVICES": "99"})
    job.wait_for_exit()
    assert job.stdout.count("Verdict") == 2 and "held_out_retrieval: " in job.stdout and "cosine of" in job.stdout
    assert job.stderr.count("a GPU that torch can't use") == 1
    curves = json.loads((tmp_path / "custom_loss/progress.json").read_text())["curves"]
    assert "loss/soft_margin" in curves and "loss/hinge" not in curves
    _, runs = processes.list_mlflow_runs(f"sqlite:///{tmp_path}/train/mlflow.db")
    assert [(run.info.status, len(run.outputs.model_outputs)) for run in runs] == [("FINISHED", 1)] * 2


def test_the_rerank_example_gives_the_best_results_of_a_search(trained, scenes, tmp_path, monkeypatch, capsys):
    images, query = shutil.copytree(Path(scenes).parent / "images", tmp_path / "images"), "a red circle"
    for image in sorted(images.iterdir())[12:]:
        image.unlink()
    monkeypatch.setattr(sys, "argv", ["rerank.py", str(trained), str(images), str(tmp_path / "index"), query])
    runpy.run_path(str(EXAMPLES / "rerank.py"))
    expected = structclip.SearchIndex(trained, tmp_path / "index").search(query, top=5)
    assert capsys.readouterr().out.split()[1::2] == [result.id for result in expected] != []


def test_prepare_and_evaluate_return_results_and_print_nothing(scenes, recipe, trained, tmp_path, capsys):
    dataset = structclip.prepare(Path(scenes), tmp_path / "out", recipe, {"prepare": {"jpeg_quality": None}})
    assert dataset.manifest.images == 60
    assert json.loads((tmp_path / "out/prepare.json").read_text())["settings"]["values"]["prepare.jpeg_quality"] is None
    scores = structclip.evaluate(trained, "retrieval", Path(scenes), language_model=None)
    assert scores.score == scores.metrics["models"][str(trained)]["score"] > 0 and scores.splits
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"train.epoch": 1}}, "train.epoch: no such setting"),
        ({"settings": {"train.epochs": object()}}, "cannot be of type object"),
        ({"workers": 0}, "workers must be at least 1"),
        ({"benchmarks": {"sugarcrepe": "nowhere"}}, "nowhere"),
    ],
)
def test_a_mistake_raises_before_anything_is_written(scenes, tmp_path, options, message):
    with pytest.raises(structclip.StructclipError, match=message):
        structclip.train(scenes, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
