"""Find the model that an address names: a directory, an S3 or MLflow URI, or a name on a model hub."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from huggingface_hub import snapshot_download

from structclip.backbones.spec import CONFIG_FILE, BackboneSpec
from structclip.backbones.trainer_checkpoints import ADAPTER_CONFIG_FILE
from structclip.backbones.transformers_spec import TRANSFORMERS_CONFIG_FILE, TransformersSpec
from structclip.credentials import redact_message, redact_uri
from structclip.errors import StructclipError
from structclip.inference.serialization import DESCRIPTION_FILE
from structclip.storage import StoragePath

_MLFLOW_SCHEMES = ("models:/", "runs:/", "mlflow-artifacts:/")
_MODULES_FILE = "modules.json"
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
        from structclip.tracking.fetching import fetch_model

        return _open_directory(StoragePath.from_uri(fetch_model(text)), name)
    directory = StoragePath.from_uri(address)
    try:
        if text != "openai" and directory.is_dir():
            return _open_directory(directory, name)
    except OSError as error:
        raise StructclipError(f"cannot read the model {name}: {redact_message(str(error), [text])}") from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise StructclipError(f"a JSON file of the model {name} is corrupt: {error!r}") from error
    if _is_hub_name(text):
        return _open_hub_model(name)
    if text.startswith("local-dir:"):
        return _attach_adapter(ModelSource(name, BackboneSpec.from_name(name)), Path(text.removeprefix("local-dir:")))
    return ModelSource(name, BackboneSpec.from_name(name))


def _open_directory(directory: StoragePath, name: str) -> ModelSource:
    # A model, a run that contains one, or MLflow's wrapping of one.
    for path in (directory, directory / "model", directory / "artifacts/model"):
        if (path / DESCRIPTION_FILE).exists():
            local_copy = path.download_to_local()
            return ModelSource(name, BackboneSpec.from_name(f"local-dir:{local_copy}"), local_copy)
    if (directory / _MODULES_FILE).exists():
        directory = _find_sentence_transformers_module(directory, name)
    # An open_clip model, or an export that contains one. Beside kee/, it is the rest of an incomplete model.
    for path in (directory, directory / "open_clip"):
        if (path / CONFIG_FILE).exists() and not (path / "kee").exists():
            local_copy = path.download_to_local()
            return _attach_adapter(ModelSource(name, BackboneSpec.from_name(f"local-dir:{local_copy}")), local_copy)
    if (directory / TRANSFORMERS_CONFIG_FILE).exists():
        local_copy = directory.download_to_local()
        source = _open_transformers_model(str(local_copy), name, "is no supported transformers model")
        return _attach_adapter(source, local_copy)
    if (directory / ADAPTER_CONFIG_FILE).exists():
        return _attach_adapter(_open_adapter_base(directory, name), directory.download_to_local())
    markers = (DESCRIPTION_FILE, CONFIG_FILE, TRANSFORMERS_CONFIG_FILE, ADAPTER_CONFIG_FILE)
    nested = [path.name for path in directory.list_directories() if any((path / file).exists() for file in markers)]
    fix = f"one of its subdirectories, such as {nested[-1]}" if nested else "a checkpoint file as ARCHITECTURE:FILE"
    raise StructclipError(f"{name} contains no model: it has no {' or '.join(markers)}; give {fix}")


def _find_sentence_transformers_module(directory: StoragePath, name: str) -> StoragePath:
    """Return the directory of the first module. A later one, such as Dense, would change the embeddings."""
    first, *others = (directory / _MODULES_FILE).read_json()
    if unsupported := [module["type"] for module in others if not module["type"].endswith(".Normalize")]:
        raise StructclipError(f"{name} is a sentence-transformers model with a {unsupported[0]} module, not CLIP alone")
    return directory / first["path"] if first["path"] else directory


def _open_adapter_base(directory: StoragePath, name: str) -> ModelSource:
    """Open the transformers model that the adapter names: by its path, from the adapter's parent, or on the hub."""
    base = (directory / ADAPTER_CONFIG_FILE).read_json().get("base_model_name_or_path") or ""
    problem = f"is a peft adapter: add its base model's files, or merge it with merge_and_unload. Its base {base!r}"
    paths = (StoragePath.from_uri(base), directory.parent / base) if base else ()
    if path := next((path for path in paths if (path / TRANSFORMERS_CONFIG_FILE).exists()), None):
        base = str(path.download_to_local())
    elif not _is_hub_name(base):
        raise StructclipError(f"{name} {problem} was not found")
    return _open_transformers_model(base, name, f"{problem} cannot be loaded")


def _attach_adapter(source: ModelSource, directory: Path) -> ModelSource:
    has_adapter = (directory / ADAPTER_CONFIG_FILE).exists()
    return replace(source, spec=replace(source.spec, adapter=str(directory.resolve()))) if has_adapter else source


def _is_hub_name(text: str) -> bool:
    """A mistyped path such as runs/typo must not load a stranger's model of that name from the hub."""
    return bool((match := _HUB_NAME_PATTERN.fullmatch(text)) and not os.path.exists(match[1]))


def _open_hub_model(name: str) -> ModelSource:
    try:
        return _open_transformers_model(name, name, "is neither a directory nor a supported model on the hub")
    except StructclipError:
        with suppress(OSError):
            directory = Path(snapshot_download(name, allow_patterns=[_MODULES_FILE, "0_CLIPModel/*", "adapter_*"]))
            if any((directory / file).exists() for file in (_MODULES_FILE, ADAPTER_CONFIG_FILE)):
                return _open_directory(StoragePath.from_uri(directory), name)
        raise


def _open_transformers_model(address: str, name: str, problem: str) -> ModelSource:
    try:
        return ModelSource(name, TransformersSpec.from_pretrained(address))
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise StructclipError(f"{name} {problem}: {cause}") from error
