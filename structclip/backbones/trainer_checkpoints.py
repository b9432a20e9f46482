"""Read checkpoints as trainers save them: nested, with key prefixes, or as a peft adapter."""

from __future__ import annotations

import logging
import pickle
import re
import textwrap
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

logger = logging.getLogger(__name__)

ADAPTER_CONFIG_FILE = "adapter_config.json"
# torch.compile, FSDP and activation checkpointing insert these at any depth.
_WRAPPER_PATTERN = re.compile(r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_IMAGE_TOWER_PATTERN = re.compile(r"((?:.*?\.)??)(?:visual|vision_model)\.")


class _IgnoredObject:
    """Replaces each class or function that a pickle names, so that none of them is imported or called."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def unwrap_checkpoint(file: Path) -> dict[str, Tensor] | None:
    """Return the model's tensors in `file` under their plain names, or None if its own library can read it as it is.

    Raises a ValueError if the file has several models, or cannot be read without running its code.
    """
    content, object_names = _read_checkpoint(file)
    tensors = dict(_flatten_tensors(content.get("state_dict", content)))
    tower_prefixes = {match[1] for name in tensors if (match := _IMAGE_TOWER_PATTERN.match(name))}
    prefixes = sorted(prefix for prefix in tower_prefixes if f"{prefix}logit_scale" in tensors) or [""]
    if len(prefixes) > 1:
        raise ValueError(f"{file.name} has {len(prefixes)} models, under the keys {prefixes}: save one of them alone")
    weights = {name.removeprefix(prefixes[0]): tensors[name] for name in tensors if name.startswith(prefixes[0])}
    if unused := [name for name in tensors if not name.startswith(prefixes[0])]:
        logger.warning("%s: not using %d tensors outside %s*, such as %s.", file, len(unused), prefixes[0], unused[0])
    return None if weights.keys() == content.keys() and not object_names else weights


def _read_checkpoint(file: Path) -> tuple[dict[Any, Any], list[str]]:
    """Return the file's dictionary, and the names of the classes and functions in it that were ignored."""
    if file.suffix == ".safetensors":
        return load_file(file), []
    is_zip = zipfile.is_zipfile(file)
    names = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file)) if is_zip else []
    try:
        with torch.serialization.safe_globals([(type("Ignored", (_IgnoredObject,), {}), name) for name in names]):
            content = torch.load(file, "cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError:
        content = None
    if not isinstance(content, dict):
        objects = f", but objects such as {names[0]}, which are never unpickled" if names else ""
        raise ValueError(f"{file.name} is not a dictionary of tensors{objects}: save model.state_dict() alone")
    return content, names


def _flatten_tensors(content: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield the tensors of nested dictionaries. An optimizer's state has integer keys, and is skipped."""
    if isinstance(content, Tensor):
        yield _WRAPPER_PATTERN.sub("", prefix)[:-1], content
    elif isinstance(content, dict):
        for key in (key for key in content if isinstance(key, str)):
            yield from _flatten_tensors(content[key], f"{prefix}{key}.")


def merge_adapter(module: torch.nn.Module, directory: str) -> Any:
    """Return `module` with peft's adapter in `directory` merged. Raises a ValueError unless all of its tensors fit."""
    from peft import PeftConfig, PeftModel

    if not any(Path(directory).glob("adapter_model.*")):
        raise ValueError(f"{ADAPTER_CONFIG_FILE} has no adapter_model.safetensors beside it")
    model = PeftModel(module, PeftConfig.from_pretrained(directory))  # type: ignore[arg-type]
    result = model.load_adapter(directory, model.active_adapter, torch_device="cpu")
    if names := [*result.unexpected_keys, *result.missing_keys]:
        raise ValueError(f"{len(names)} tensors are only in the adapter or only in the model, such as {names[0]}")
    return model.merge_and_unload()


def summarize_load_error(error: Exception) -> str:
    """Return the start of the first lines of `error` as one line. torch lists the mismatched keys after the first."""
    return " ".join(textwrap.shorten(line, 240) for line in str(error).splitlines()[:3])
