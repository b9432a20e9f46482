"""Find the model that an address names: a directory, an S3 or MLflow URI, or a name on a model hub."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from structclip.backbones.spec import CONFIG_FILE, BackboneSpec
from structclip.backbones.transformers_spec import TRANSFORMERS_CONFIG_FILE, TransformersSpec
from structclip.credentials import redact_message, redact_uri
from structclip.errors import StructclipError
from structclip.inference.serialization import DESCRIPTION_FILE
from structclip.storage import StoragePath

_MLFLOW_SCHEMES = ("models:/", "runs:/", "mlflow-artifacts:/")
_HUB_NAME_PATTERN = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")


@dataclass(frozen=True)
class ModelSource:
    """`name` is the address without credentials. `model_directory` is local, or None for another library's model."""

    name: str
    spec: BackboneSpec
    model_directory: Path | None = None

    @property
    def is_published(self) -> bool:
        """Whether open_clip loads the model by name, so that any node can download it."""
        return not (self.spec.architecture.startswith("local-dir:") or os.path.isfile(self.spec.weights or ""))


def locate_model(address: str | StoragePath) -> ModelSource:
    """Resolve any `address` that `structclip.load` takes. A model on S3 or in MLflow is downloaded."""
    text = str(address)
    name = redact_uri(text)
    if text.startswith(_MLFLOW_SCHEMES):
        from structclip.tracking.registry import fetch_model

        return _open_directory(StoragePath.from_uri(fetch_model(text)), name)
    directory = StoragePath.from_uri(address)
    try:
        if text != "openai" and directory.is_dir():
            return _open_directory(directory, name)
    except OSError as error:
        raise StructclipError(f"cannot read the model {name}: {redact_message(str(error), [text])}") from None
    # A mistyped path such as runs/typo must not load a stranger's model of that name from the hub.
    if (match := _HUB_NAME_PATTERN.fullmatch(text)) and not os.path.exists(match[1]):
        return _open_transformers_model(text, name, "is neither a directory nor a supported model on the hub")
    return ModelSource(name, BackboneSpec.from_name(name))


def _open_directory(directory: StoragePath, name: str) -> ModelSource:
    # A model, a run that holds one, or MLflow's wrapping of one.
    for path in (directory, directory / "model", directory / "artifacts/model"):
        if (path / DESCRIPTION_FILE).exists():
            local_copy = path.download_to_local()
            return ModelSource(name, BackboneSpec.from_name(f"local-dir:{local_copy}"), local_copy)
    # An open_clip model, or an export that holds one. Beside kee/, it is the rest of an incomplete model.
    for path in (directory, directory / "open_clip"):
        if (path / CONFIG_FILE).exists() and not (path / "kee").exists():
            return ModelSource(name, BackboneSpec.from_name(f"local-dir:{path.download_to_local()}"))
    if (directory / TRANSFORMERS_CONFIG_FILE).exists():
        return _open_transformers_model(str(directory.download_to_local()), name, "is no supported transformers model")
    raise StructclipError(f"{name} holds no model: it has no {DESCRIPTION_FILE}")


def _open_transformers_model(address: str, name: str, problem: str) -> ModelSource:
    try:
        return ModelSource(name, TransformersSpec.from_pretrained(address))
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise StructclipError(f"{name} {problem}: {cause}") from error
