"""Log a model to MLflow, so that it can be registered and served."""

from __future__ import annotations

import importlib.metadata
import re
import warnings
from pathlib import Path

import mlflow
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import Array, DataType

import structclip
from structclip.storage import StoragePath

# The requirements that loading and scoring import.
_SERVING_DISTRIBUTIONS = {
    "ftfy",
    "httpx2",
    "huggingface-hub",
    "lemminflect",
    "numpy",
    "open-clip-torch",
    "pandas",
    "pillow",
    "pathspec",
    "pyarrow",
    "pydantic",
    "safetensors",
    "sentencepiece",
    "spacy",
    "timm",
    "tokenizers",
    "torch",
    "torchvision",
    "transformers",
}
_SIGNATURE = ModelSignature(
    Schema([ColSpec("binary", "image", required=False), ColSpec("string", "caption", required=False)]),
    Schema(
        [
            ColSpec(Array(DataType.double), "image_embedding", required=False),
            ColSpec(Array(DataType.double), "text_embedding", required=False),
            ColSpec("double", "score", required=False),
        ]
    ),
)


def list_serving_requirements() -> list[str]:
    """Return the package's requirements that loading and scoring need, with MLflow's client in place of MLflow."""
    lines = [line for line in importlib.metadata.requires("structclip") or [] if "extra ==" not in line]
    # The full distribution requires matplotlib, and serving needs only the client.
    return [
        f"mlflow-skinny=={mlflow.__version__}",
        *(line for line in lines if re.split(r"[^\w-]", line)[0].replace("_", "-") in _SERVING_DISTRIBUTIONS),
    ]


def log_model(run_id: str, directory: StoragePath) -> None:
    """Log the model in `directory`, unless the run has one. It is logged as source code, so nothing is pickled."""
    client = mlflow.MlflowClient()
    run = client.get_run(run_id)
    outputs = run.outputs.model_outputs if run.outputs else []
    if any(client.get_logged_model(output.model_id).status == "READY" for output in outputs):
        return
    # By its ids, because `mlflow.pyfunc.log_model` would use the caller's active run and experiment.
    model = client.create_logged_model(run.info.experiment_id, "model", run_id, params=run.data.params)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        mlflow.models.Model.log(
            None,
            mlflow.pyfunc,
            run_id=run_id,
            model_id=model.model_id,
            python_model=str(Path(__file__).with_name("pyfunc.py")),
            artifacts={"model": str(directory.download_to_local())},
            code_paths=[str(Path(structclip.__file__).parent)],
            signature=_SIGNATURE,
            pip_requirements=list_serving_requirements(),
        )
