"""What users do with a finished run."""

import base64
import json
import shutil
import sys
from pathlib import Path

import mlflow
import pytest
import requests
import torch

import structclip
from structclip.sources import open_source

pytestmark = pytest.mark.slow

SHORT_RUN = ["--set", "train.max_steps=2", "--set", "train.validations=1"]


@pytest.fixture(scope="module")
def out(run_without_ray, scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    run_without_ray("run", out, "--data", scenes, *SHORT_RUN)
    return out


def test_the_logged_model_can_be_registered_loaded_and_served(out, processes, scenes, monkeypatch):
    uri = f"sqlite:///{out}/mlflow.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    _, (tracked,) = processes.list_mlflow_runs(uri)
    mlflow.register_model(f"runs:/{tracked.info.run_id}/model", "shapes")
    record = next(open_source(scenes).read())
    captions = [caption.text for caption in record.captions]
    expected = structclip.load(out / "model").score(record.image, captions)
    for address in (f"runs:/{tracked.info.run_id}/model", "models:/shapes/1"):
        torch.testing.assert_close(structclip.load(address).score(record.image, captions), expected)

    port = processes.find_free_port()
    command = ["models", "serve", "-m", "models:/shapes/1", "--env-manager", "local", "--port", port]
    processes.start(Path(sys.executable).with_name("mlflow"), *command).wait_until_listening(port)

    def post_invocation(rows):
        return requests.post(f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": rows}, timeout=120)

    image = base64.b64encode(record.image.read()).decode()
    predictions = post_invocation([{"image": image, "caption": caption} for caption in captions]).json()["predictions"]
    assert [row["score"] for row in predictions] == pytest.approx(expected.tolist(), abs=1e-5)
    assert len(post_invocation([{"caption": "a red circle"}]).json()["predictions"][0]["text_embedding"]) == 32
    assert post_invocation([{"image": base64.b64encode(b"broken").decode()}]).status_code == 400
    response = post_invocation([{"text": "a dog"}])
    assert response.status_code == 400 and "caption" in response.text and "image" in response.text


def test_a_corrupt_shard_is_rebuilt_by_the_same_command(out, scenes, run_without_ray, tmp_path, capsys):
    copy = shutil.copytree(out, tmp_path / "copy")
    shard = min(copy.glob("shards/*.parquet"))
    shard.write_bytes(shard.read_bytes()[:999])
    run_without_ray("run", copy, "--data", scenes, *SHORT_RUN)
    assert f"{shard} is corrupt, and is rebuilt" in capsys.readouterr().err
    assert json.loads((copy / "metrics.json").read_text()) == json.loads((out / "metrics.json").read_text())
