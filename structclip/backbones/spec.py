"""Resolve the name of an open_clip model, and load its weights."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.factory import _find_checkpoint_in_dir
from open_clip.pretrained import download_pretrained_from_hf
from open_clip.transform import PreprocessCfg, merge_preprocess_dict
from torch.overrides import TorchFunctionMode

from structclip.backbones.trainer_checkpoints import merge_adapter, summarize_load_error, unwrap_checkpoint
from structclip.errors import StructclipError

CONFIG_FILE = "open_clip_config.json"
WEIGHTS_FILE = "open_clip_model.safetensors"
_ALIASES = {"openai": "ViT-B-32-quickgelu:openai"}


@dataclass(frozen=True)
class BackboneSpec:
    """An architecture with its weights and preprocessing. Resolving a name reads no weights.

    `tokenizer_files`, by name, replace the files in a `local-dir:` architecture when text is tokenized.
    `adapter` is the directory of a peft adapter, which is merged into the weights.
    """

    architecture: str
    weights: str | None
    model_config: dict[str, Any]
    preprocess: dict[str, Any]
    tokenizer_files: dict[str, bytes] | None = field(default=None, repr=False)
    adapter: str | None = None

    @classmethod
    def from_name(cls, name: str) -> BackboneSpec:
        """Resolve `openai`, `ARCHITECTURE:TAG`, `ARCHITECTURE:FILE`, `hf-hub:REPO` or `local-dir:DIRECTORY`."""
        architecture, _, weights = _ALIASES.get(name, name).partition(":")
        if architecture in ("hf-hub", "local-dir"):
            return cls._from_config_file(architecture, weights)
        model_config = open_clip.get_model_config(architecture)
        if model_config is None or not weights:
            raise StructclipError(
                f"{name!r} is no model: give a model directory, an MLflow URI, openai, a hub name such as ORG/REPO, "
                "or an open_clip ARCHITECTURE:WEIGHTS such as ViT-L-14-quickgelu:openai"
            )
        tag = open_clip.get_pretrained_cfg(architecture, weights)
        if tag:
            # open_clip only warns when weights meet the wrong activation, and then scores worse.
            model_config["quick_gelu"] = tag.get("quick_gelu", model_config.get("quick_gelu", False))
        elif os.path.isfile(weights):
            weights = os.path.abspath(weights)
        else:
            tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
            raise StructclipError(f"{weights!r} is neither a file nor weights of {architecture} (known: {tags})")
        return cls(architecture, weights, model_config, build_preprocess_config(model_config, tag))

    @classmethod
    def _from_config_file(cls, scheme: str, address: str) -> BackboneSpec:
        try:
            if scheme == "local-dir":
                address = os.path.abspath(address)
                path = Path(address, CONFIG_FILE)
            else:
                path = Path(download_pretrained_from_hf(address, filename=CONFIG_FILE))
            config = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise StructclipError(f"cannot read {CONFIG_FILE} of {address}: {error}") from error
        model_config = config["model_cfg"]
        return cls(
            f"{scheme}:{address}",
            None,
            model_config,
            build_preprocess_config(model_config, config.get("preprocess_cfg")),
        )

    @property
    def max_input_side(self) -> int:
        """The longer side of the image tower's input, in pixels."""
        size = self.preprocess["size"]
        return size if isinstance(size, int) else max(size)

    @property
    def input_spec(self) -> dict[str, Any]:
        """The preprocessing and tokenizer. Backbones with equal input specs can share shards."""
        text = self.model_config.get("text_cfg", {})
        return {
            "resize": {key: self.preprocess[key] for key in ("size", "interpolation", "resize_mode", "fill_color")},
            "context_length": text.get("context_length", 77),
            "tokenizer": {key: value for key, value in text.items() if "token" in key},
        }

    def load_module(self) -> Any:
        """Return the open_clip module with its pretrained weights, in evaluation mode."""
        try:
            with tempfile.TemporaryDirectory() as temp_directory:
                clip = self._create_module(Path(temp_directory))
        except Exception as error:  # the hub, torch, peft and safetensors each raise their own types
            adapter = f" with the peft adapter {self.adapter}" if self.adapter else ""
            raise StructclipError(
                f"cannot load {self._describe_weights()}{adapter}: {summarize_load_error(error)}"
            ) from error
        # Dropout and batch statistics stay off in training too: micro-batched and resumed steps are then exact.
        return clip.eval()

    def _describe_weights(self) -> str:
        return f"{self.architecture}:{self.weights}" if self.weights else self.architecture

    def _create_module(self, temp_directory: Path) -> Any:
        architecture, weights = self.architecture, self.weights
        scheme, _, address = architecture.partition(":")
        file = _find_checkpoint_in_dir(Path(address)) if scheme == "local-dir" else weights
        if file and os.path.isfile(file) and not file.endswith(".npz") and (plain := unwrap_checkpoint(Path(file))):
            write_config_file(temp_directory, self.model_config, self.preprocess)
            torch.save(plain, temp_directory / "open_clip_pytorch_model.bin")
            architecture, weights = f"local-dir:{temp_directory}", None
        with SkipWeightInit():
            is_quick_gelu = self.model_config.get("quick_gelu", False)
            clip = open_clip.create_model(
                architecture, weights, force_quick_gelu=is_quick_gelu, require_pretrained=True
            )
        return merge_adapter(clip, self.adapter) if self.adapter else clip


def write_config_file(directory: Path, model_config: dict[str, Any], preprocess: dict[str, Any]) -> None:
    """Write the file that makes `directory` a `local-dir:` architecture."""
    config = {"model_cfg": model_config, "preprocess_cfg": preprocess}
    (directory / CONFIG_FILE).write_text(json.dumps(config, indent=1))


def build_preprocess_config(model_config: dict[str, Any], overrides: dict[str, Any] | None) -> dict[str, Any]:
    """Return open_clip's default preprocessing after `overrides`, at the image size of `model_config`."""
    config = merge_preprocess_dict(PreprocessCfg(), overrides or {})
    config["size"] = model_config["vision_cfg"].get("image_size", 224)
    return json.loads(json.dumps(config))  # tuples become lists, as in a saved model


class SkipWeightInit(TorchFunctionMode):
    """Skip random initialization, which takes longer than reading the pretrained weights that replace it."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == torch.nn.init.__name__:
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))
