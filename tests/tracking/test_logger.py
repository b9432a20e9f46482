import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import mlflow
import pytest

from structclip.errors import StructclipError
from structclip.storage import StoragePath
from structclip.tracking.logger import MlflowLogger
from structclip.tracking.store import resolve_tracking_uri
from structclip.training.state import TrainState


@pytest.fixture
def directory(empty_mlflow_store, tmp_path):
    (tmp_path / "run").mkdir()
    shutil.copy(empty_mlflow_store, tmp_path / "run/mlflow.db")
    return tmp_path / "run"


def open_logger(directory, uri=None):
    path = StoragePath.from_uri(directory)
    return MlflowLogger(resolve_tracking_uri(uri, path), path, "run")


def build_state(step_count):
    state = TrainState(timestamps={step: 1000 * step for step in range(step_count + 1)})
    for state.step in range(1, step_count + 1):
        state.record_metrics({"loss": 1 / state.step})
    return state


def test_streamed_points_are_neither_doubled_nor_lost(directory):
    with open_logger(directory) as tracker:
        tracker.stream_metrics(build_state(2), 4)
        tracker.record.state = build_state(4)  # without waiting for the points on their way
    history = mlflow.MlflowClient(tracker.uri).get_metric_history(tracker.run_id, "loss")
    assert sorted(point.step for point in history) == [1, 2, 3, 4]


def test_a_run_leaves_no_store_behind_for_the_next_one(directory):
    with open_logger(directory) as tracker:
        pass
    assert tracker.run_id and not {"MLFLOW_TRACKING_URI", "MLFLOW_HTTP_REQUEST_MAX_RETRIES"} & set(os.environ)


def test_a_moved_directory_keeps_its_run_and_artifacts(directory, tmp_path):
    (directory / "report.html").write_text("the report")
    with open_logger(directory) as first:
        first.record.files = [StoragePath.from_uri(directory / "report.html")]
    with open_logger(directory.rename(tmp_path / "moved")) as second:
        pass
    assert second.run_id == first.run_id and not directory.exists()
    copy = mlflow.MlflowClient(second.uri).download_artifacts(second.run_id, "report.html", str(tmp_path))
    assert Path(copy).read_text() == "the report"


def test_a_directory_that_moved_before_its_first_artifact_is_not_created_again(directory, tmp_path):
    with open_logger(directory):
        pass
    moved = directory.rename(tmp_path / "moved")
    with open_logger(moved) as tracker:
        tracker.record.files = [StoragePath.from_uri(moved / "tracking.json")]
    assert not directory.exists() and list(moved.glob("mlartifacts/*/artifacts/tracking.json"))


def test_a_deleted_experiment_is_named(directory):
    with open_logger(directory) as tracker:
        client = mlflow.MlflowClient(tracker.uri)
    client.delete_experiment(client.get_experiment_by_name("structclip").experiment_id)
    with pytest.raises(StructclipError, match=r"'structclip' is deleted.*restore"), open_logger(directory):
        pass


def test_a_missing_database_driver_is_named(directory):
    with (
        pytest.raises(StructclipError, match=r"driver is not installed.*pymssql") as error,
        open_logger(directory, "mssql+pymssql://user:hun/ter@2@127.0.0.1/db"),
    ):
        pass
    assert "hun" not in str(error.value)


class ForbiddenHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(403)

    def log_message(self, *arguments):
        pass


def test_a_403_is_named(directory):
    with HTTPServer(("127.0.0.1", 0), ForbiddenHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uri = f"http://user:hun/ter?2@127.0.0.1:{server.server_port}"
        with pytest.raises(StructclipError, match="403") as error, open_logger(directory, uri):
            pass
        server.shutdown()
    assert "hun" not in str(error.value)


def test_an_outage_stops_nothing_and_says_how_to_log_later(directory, caplog, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with open_logger(directory, f"http://user:hun/ter2@127.0.0.1:{unused.getsockname()[1]}") as tracker:
            tracker.stream_metrics(build_state(2), 4)
    instructions = tracker.format_ui_instructions()
    assert "logs when it is back" in caplog.text and "safe; run the same command again" in instructions
    assert "hun" not in caplog.text + instructions
