"""Teach CLIP the structure of captions."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from structclip.api import evaluate, prepare, train
    from structclip.config.settings import Scoring
    from structclip.errors import StructclipError
    from structclip.inference.model import InferenceModel
    from structclip.search.index import SearchIndex

__version__ = "0.2.0"
__all__ = ["SearchIndex", "StructclipError", "evaluate", "load", "prepare", "train"]

# Imported on first use, so that importing the package loads no other library.
_MODULE_BY_EXPORT = {
    "SearchIndex": "search.index",
    "StructclipError": "errors",
    "evaluate": "api",
    "prepare": "api",
    "train": "api",
}

# These libraries send telemetry unless told otherwise, and read their settings when they are imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # it would print a URI's password


def load(model: str | os.PathLike[str], device: str | None = None, scoring: Scoring | None = None) -> InferenceModel:
    """Open a model or run directory, an MLflow URI, `openai`, any open_clip model, or a transformers CLIP or SigLIP.

    `scoring` is `global` for the cosine, or `grounded` to also score each caption's scene graph against the image's
    patches. It defaults to `grounded` for a model that was trained with grounding, and otherwise to `global`.
    """
    from structclip.inference.loading import load_model

    return load_model(os.fspath(model), device, scoring)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module 'structclip' has no attribute {name!r}")
    return getattr(importlib.import_module(f"structclip.{_MODULE_BY_EXPORT[name]}"), name)
