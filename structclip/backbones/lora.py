"""Low-rank adapters (LoRA, Hu et al. 2021) on the Transformer blocks of a tower, through peft."""

from __future__ import annotations

import re
from typing import Any

from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn
from torch.nn.utils import parametrize

from structclip.backbones.parameter_groups import ParameterGroup
from structclip.config.settings import LoraSettings
from structclip.errors import StructclipError

_ADAPTER_NAME = "default"
# As open_clip, timm and transformers name their lists of blocks.
_BLOCK_PATTERN = re.compile(r"\b(resblocks|blocks|layers?)\.\d+\.")
_STACKED_WEIGHT = "in_proj_weight"


def add_adapters(clip: nn.Module, settings: LoraSettings) -> None:
    """Give each matrix in the blocks of the towers that `settings` select an adapter, whose update starts at zero."""
    for tower, rank in (("image", settings.image_rank), ("text", settings.text_rank)):
        if not rank:
            continue
        targets = [
            (name, module)
            for name, module in clip.named_modules()
            if name.startswith("visual.") == (tower == "image")
            and _BLOCK_PATTERN.search(name)
            and (isinstance(module, nn.Linear) or getattr(module, _STACKED_WEIGHT, None) is not None)
        ]
        if not targets:
            raise StructclipError(f"lora.{tower}_rank: the {tower} tower has no Transformer blocks")
        for name, module in targets:
            if isinstance(module, nn.Linear):
                clip.set_submodule(name, _wrap_layer(module, rank, settings.alpha))
            else:
                adapter = _WeightAdapter(module.get_parameter(_STACKED_WEIGHT), rank, settings.alpha)
                parametrize.register_parametrization(module, _STACKED_WEIGHT, adapter)


def list_adapter_groups(clip: nn.Module, settings: LoraSettings) -> list[ParameterGroup]:
    """An adapter's update is B @ A, where B starts at zero, so averaging B alone averages the merged matrix."""
    layers = [module for module in clip.modules() if isinstance(module, LoraLayer)]
    return [
        ParameterGroup([p for layer in layers for p in layer.lora_A.parameters()], settings.learning_rate, False),
        ParameterGroup([p for layer in layers for p in layer.lora_B.parameters()], settings.learning_rate),
    ]


def merge_adapters(clip: nn.Module) -> None:
    """Add each adapter's update to its matrix and remove the adapter, which leaves a plain open_clip model."""
    for name, module in list(clip.named_modules()):
        if isinstance(module, LoraLayer):
            layer: Any = module
            layer.merge()
            clip.set_submodule(name, layer.get_base_layer())
    for module in list(clip.modules()):
        if parametrize.is_parametrized(module, _STACKED_WEIGHT):
            parametrize.remove_parametrizations(module, _STACKED_WEIGHT, leave_parametrized=False)


class _WeightAdapter(nn.Module):
    """Adapts open_clip's query, key and value projection, which is a bare parameter and not a layer.

    As a parametrization, it reaches every reader of the parameter. peft's `target_parameters` acts only inside the
    owner's `forward`, which the fast paths don't call.
    """

    def __init__(self, weight: nn.Parameter, rank: int, alpha: float) -> None:
        super().__init__()
        layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
        layer.weight = weight
        self.layer = _wrap_layer(layer, rank, alpha)

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.layer.get_delta_weight(_ADAPTER_NAME)


def _wrap_layer(layer: nn.Linear, rank: int, alpha: Any) -> Any:
    config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=["layer"])
    return inject_adapter_in_model(config, nn.ModuleDict({"layer": layer}), _ADAPTER_NAME).get_submodule("layer")
