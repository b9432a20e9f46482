"""One MLflow run for an output directory, however often it resumes. An outage delays the log and nothing else."""

from __future__ import annotations

import logging
import os
import posixpath
import re
import shlex
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mlflow
from mlflow.entities import DatasetInput, Param, RunTag

from structclip.credentials import redact_uri
from structclip.errors import StructclipError
from structclip.fingerprints import compute_fingerprint
from structclip.storage import StoragePath, create_temp_directory
from structclip.tracking.errors import describe_error, is_transient
from structclip.tracking.metrics import list_unlogged_metrics
from structclip.tracking.provenance import build_dataset_input, get_source_tags
from structclip.tracking.registry import log_model
from structclip.tracking.store import get_artifact_location, relocate_artifacts
from structclip.training.state import TrainState

if TYPE_CHECKING:
    from structclip.data.splits import Splits
    from structclip.evaluation import Evaluation
    from structclip.shards.manifest import Manifest

logger = logging.getLogger(__name__)

DEFAULT_EXPERIMENT = "structclip"
TRACKING_FILE = "tracking.json"
# MLflow waits 0, 4, 8 and 16 seconds between these attempts: half a minute in all.
_FINAL_RETRY_COUNT = 4
_SENDER_TIMEOUT_SECONDS = 2


@dataclass
class RunRecord:
    """All that a run logs. The stages fill it in, and `MlflowLogger.synchronize` sends what MLflow lacks."""

    params: dict[str, Any] = field(default_factory=dict)
    tags: dict[str, Any] = field(default_factory=get_source_tags)
    datasets: list[DatasetInput] = field(default_factory=list)
    state: TrainState = field(default_factory=TrainState)
    scores: Mapping[str, float] = field(default_factory=dict)
    files: Sequence[StoragePath] = ()
    model_directory: StoragePath | None = None

    def add_splits(self, manifest: Manifest, splits: Splits) -> None:
        """Record each of `splits` as a dataset, with its numbers of images and captions."""
        name = ", ".join(posixpath.basename(source) for source in manifest.sources)
        for context, subset in (("training", splits.train), ("validation", splits.validation), ("test", splits.test)):
            counts = {"images": len(subset), "captions": int(subset.images["captions"].sum())}
            fingerprint = compute_fingerprint([manifest.fingerprint, subset.images["id"].tolist()])
            self.datasets.append(
                build_dataset_input(f"{name} ({context})", context, manifest.sources[0], fingerprint, counts)
            )

    def add_evaluation(self, evaluation: Evaluation) -> None:
        """Record the scores of `evaluation`, and the numbers of items and images that each benchmark scored."""
        self.scores = evaluation.to_metrics()
        for name, result in evaluation.results.items():
            prefix = "benchmark." + re.sub(r"[^\w\- ]", "_", name.replace("++", "_pp"))[-80:]
            item_count = result.models[result.last_label].score.items
            self.params |= {f"{prefix}.items": item_count, f"{prefix}.images": result.image_count}


class MlflowLogger:
    """A context manager. A permanent error on entering it stops the run; any later error only leaves the log behind."""

    def __init__(self, uri: str, output_directory: StoragePath, name: str, parent: MlflowLogger | None = None) -> None:
        self.uri, self.record, self.run_id = uri, RunRecord(), ""
        self._name, self._parent = name, parent
        self._tracking_file = output_directory / TRACKING_FILE
        self._experiment_id = ""
        self._logged: set[tuple[str, int]] = set()
        self._error: Exception | None = None
        self._sender = threading.Thread()

    def __enter__(self) -> MlflowLogger:
        self.synchronize()
        if self._error and not is_transient(self._error):
            raise StructclipError(self._describe_failure(self._error))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Only a run that finished waits for MLflow to come back."""
        if self._sender.is_alive():
            self._sender.join(_SENDER_TIMEOUT_SECONDS)
        if error_type is None:
            self.synchronize("FINISHED", _FINAL_RETRY_COUNT)
        else:
            self.synchronize("KILLED" if error_type is KeyboardInterrupt else "FAILED")

    def synchronize(self, status: str = "RUNNING", retry_count: int = 0) -> None:
        """Send what MLflow lacks of `record`, and set the run's `status`. Raises nothing."""
        previous_error, self._error = self._error, None
        try:
            with self._configure_mlflow(retry_count):
                client = mlflow.MlflowClient(self.uri)
                self.run_id = self.run_id or self._find_or_create_run(client)
                self._send_record(client, status)
        except Exception as error:  # HTTP, SQL and artifact stores each raise their own types
            self._error = error
            if status == "RUNNING" and is_transient(error) and not previous_error:
                logger.warning(
                    "MLflow at %s is unreachable. The run goes on, and logs when it is back.", self._safe_uri
                )

    def stream_metrics(self, state: TrainState, step_count: int) -> None:
        """A report handler that doesn't block. Points that an outage drops are sent with a later report."""

        def send_metrics() -> None:
            with suppress(Exception):  # training must go on, and `synchronize` reports the cause at the end
                mlflow.MlflowClient(self.uri).log_batch(self.run_id, metrics=metrics)
                self._logged.update((metric.key, metric.step) for metric in metrics)

        if self.run_id and not self._sender.is_alive() and (metrics := list_unlogged_metrics(state, self._logged)):
            self._sender = threading.Thread(target=send_metrics, daemon=True)
            self._sender.start()

    def log_ui_instructions(self) -> None:
        if not self._error:
            logger.info("%s", self.format_ui_instructions())

    def format_ui_instructions(self) -> str:
        """Say how to open the run, or why MLflow doesn't have all of it."""
        if self._error:
            fix = "" if is_transient(self._error) else "fix that and "
            advice = f"The results are safe; {fix}run the same command again to log them."
            return f"{self._describe_failure(self._error)}\n{advice}"
        page = f"/#/experiments/{self._experiment_id}/runs/{self.run_id}?workflowType=machine_learning"
        if self.uri.startswith("http"):
            return f"MLflow: {self._safe_uri.rstrip('/')}{page}"
        program = str(Path(sys.executable).with_name("mlflow"))
        command = shlex.join([program, "ui", "--backend-store-uri", self._safe_uri])
        # MLflow's job runners serve only its LLM features, and cost nine processes.
        variables = "MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false"
        return f"MLflow: run this, then open http://127.0.0.1:5000{page}\n  {variables} {command}"

    @property
    def _safe_uri(self) -> str:
        return redact_uri(self.uri)

    def _describe_failure(self, error: Exception) -> str:
        problem = "is unreachable" if is_transient(error) else "failed"
        return f"MLflow at {self._safe_uri} {problem}: {describe_error(error, self.uri)}"

    @contextmanager
    def _configure_mlflow(self, retry_count: int) -> Iterator[None]:
        """MLflow keeps its URI in the environment, where a later run would take it for the user's choice."""
        defaults = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": str(retry_count), "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
        added = {name: value for name, value in defaults.items() if name not in os.environ}
        original_uri: Any = os.environ.get("MLFLOW_TRACKING_URI")
        mlflow_logger = logging.getLogger("mlflow")
        original_level = mlflow_logger.level
        mlflow_logger.setLevel(logging.CRITICAL)
        os.environ.update(added)
        mlflow.set_tracking_uri(self.uri)
        try:
            yield
        finally:
            mlflow_logger.setLevel(original_level)
            mlflow.set_tracking_uri(original_uri)
            for name in added:
                del os.environ[name]

    def _find_or_create_run(self, client: mlflow.MlflowClient) -> str:
        relocate_artifacts(self.uri)
        self._experiment_id = self._find_or_create_experiment(client)
        # By store. The id is looked up under every key, since a store that moved has another URI.
        run_ids = self._tracking_file.read_json() if self._tracking_file.exists() else {}
        for run_id in run_ids.values():
            if client.search_runs([self._experiment_id], f"attributes.run_id = '{run_id}'"):
                return run_id
        tags = {}
        if self._parent:
            self._parent.synchronize()
            tags["mlflow.parentRunId"] = self._parent.run_id
        run_id = client.create_run(self._experiment_id, tags=tags, run_name=self._name).info.run_id
        self._tracking_file.write_json({**run_ids, compute_fingerprint(self._safe_uri): run_id})
        return run_id

    def _find_or_create_experiment(self, client: mlflow.MlflowClient) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", DEFAULT_EXPERIMENT)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            # Without the tag, the UI opens on its pages for LLM traces.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(name, get_artifact_location(self.uri), tags)
        if experiment.lifecycle_stage == "deleted":
            raise StructclipError(
                f"the experiment {name!r} is deleted: restore it with `mlflow experiments restore --experiment-id "
                f"{experiment.experiment_id}`, or set MLFLOW_EXPERIMENT_NAME to another name"
            )
        return experiment.experiment_id

    def _send_record(self, client: mlflow.MlflowClient, status: str) -> None:
        record, run = self.record, client.get_run(self.run_id)
        histories = (client.get_metric_history(self.run_id, name) for name in run.data.metrics)
        self._logged = {(point.key, point.step) for history in histories for point in history}
        # Scores are at step 0, which the UI draws as bars, and under a prefix that it lists after the loss.
        scores = TrainState(
            metric_history={f"test/{name}": [(0, round(value, 2))] for name, value in record.scores.items()}
        )
        client.log_batch(
            self.run_id,
            metrics=[
                metric for state in (record.state, scores) for metric in list_unlogged_metrics(state, self._logged)
            ],
            params=[Param(key, str(value)) for key, value in record.params.items() if key not in run.data.params],
            tags=[RunTag(key, str(value)) for key, value in record.tags.items()],
        )
        logged_digests = {item.dataset.digest for item in run.inputs.dataset_inputs}
        if datasets := [item for item in record.datasets if item.dataset.digest not in logged_digests]:
            client.log_inputs(self.run_id, datasets)
        if status == "RUNNING":
            client.update_run(self.run_id, status=status)
            return
        for file in record.files:
            copy = create_temp_directory() / file.name
            copy.write_bytes(file.read_bytes())
            client.log_artifact(self.run_id, str(copy))
        if record.model_directory:
            log_model(self.run_id, record.model_directory)
        client.set_terminated(self.run_id, status)
