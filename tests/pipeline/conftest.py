"""The pipeline's stages in this process, without Ray."""

import shutil

import pytest

from structclip.config.loading import load_request
from structclip.pipeline.benchmark_suite import BenchmarkSuite
from structclip.pipeline.evaluate import evaluate
from structclip.pipeline.run_directory import RunDirectory
from structclip.pipeline.train import train
from structclip.shards.manifest import PreparedDataset
from structclip.storage import StoragePath
from structclip.tracking.logger import MlflowLogger
from structclip.training.job import run_training_job


@pytest.fixture
def run_stages(tiny_overrides, empty_mlflow_store, tmp_path):
    """Train, and with `with_evaluation` evaluate, on prepared data."""
    store = shutil.copy(empty_mlflow_store, tmp_path / "mlflow.db")

    def run(prepared, output, *changes, request=None, with_evaluation=False, **job_options):
        dataset, directory = (
            PreparedDataset.open(StoragePath.from_uri(prepared)),
            RunDirectory(StoragePath.from_uri(output)),
        )
        request = request or load_request(
            "default", [*tiny_overrides, "train.max_steps=2", "train.validations=1", *changes]
        )
        request = directory.guard.resolve_settings(request)
        suite = BenchmarkSuite.from_benchmarks([], dataset.manifest.format_version)
        with MlflowLogger(f"sqlite:///{store}", directory.root, "run") as tracker:
            result = train(
                dataset, request, suite, directory, lambda job, *_: run_training_job(job, **job_options), tracker
            )
            return evaluate(result, tracker) if with_evaluation else result

    return run
