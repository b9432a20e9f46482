"""Convert the weights of CLIP and SigLIP between open_clip's layout and transformers'."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

# transformers' prefixes for open_clip's. `text.` is removed first.
_PREFIXES = {
    "logit_": "logit_",
    "token_embedding.": "text_model.embeddings.token_embedding.",
    "positional_embedding": "text_model.embeddings.position_embedding.weight",
    "transformer.resblocks.": "text_model.encoder.layers.",
    "ln_final.": "text_model.final_layer_norm.",
    "text_projection.": "text_model.head.",
    "text_projection": "text_projection.weight",
    "visual.class_embedding": "vision_model.embeddings.class_embedding",
    "visual.positional_embedding": "vision_model.embeddings.position_embedding.weight",
    "visual.conv1.": "vision_model.embeddings.patch_embedding.",
    "visual.ln_pre.": "vision_model.pre_layrnorm.",
    "visual.transformer.resblocks.": "vision_model.encoder.layers.",
    "visual.ln_post.": "vision_model.post_layernorm.",
    "visual.proj": "visual_projection.weight",
    "visual.trunk.pos_embed": "vision_model.embeddings.position_embedding.weight",
    "visual.trunk.patch_embed.proj.": "vision_model.embeddings.patch_embedding.",
    "visual.trunk.blocks.": "vision_model.encoder.layers.",
    "visual.trunk.norm.": "vision_model.post_layernorm.",
    "visual.trunk.attn_pool.latent": "vision_model.head.probe",
    "visual.trunk.attn_pool.norm.": "vision_model.head.layernorm.",
    "visual.trunk.attn_pool.mlp.": "vision_model.head.mlp.",
    "visual.trunk.attn_pool.": "vision_model.head.attention.",
}
_MODULE_NAMES = {
    "ln_1": "layer_norm1",
    "ln_2": "layer_norm2",
    "norm1": "layer_norm1",
    "norm2": "layer_norm2",
    "c_fc": "fc1",
    "c_proj": "fc2",
    "attn": "self_attn",
    "proj": "out_proj",
}
# The parts of a name that stand for stacked query, key and value projections.
_STACKED_ROLES = {".in_proj_": "qkv", ".qkv.": "qkv", ".kv.": "kv", ".q.": "q"}


def convert_to_transformers(weights: Mapping[str, Tensor], template: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return open_clip's `weights` with the names and shapes of `template`, a transformers state dict."""
    parts: dict[str, Tensor] = {}
    for name, tensor in weights.items():
        part_names = _list_part_names(name)
        pieces = torch.atleast_1d(_transpose_projection(part_names[0], tensor)).chunk(len(part_names))
        parts |= dict(zip(part_names, pieces, strict=True))
    return {
        name: torch.cat([parts[part] for part in _split_stacked_name(name)]).reshape(target.shape)
        for name, target in template.items()
    }


def convert_from_transformers(weights: Mapping[str, Tensor], template: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return transformers' `weights` with the names and shapes of `template`, an open_clip state dict."""
    parts: dict[str, Tensor] = {}
    for name, tensor in weights.items():
        part_names = _split_stacked_name(name)
        pieces = torch.atleast_1d(_transpose_projection(name, tensor)).chunk(len(part_names))
        parts |= dict(zip(part_names, pieces, strict=True))
    return {
        name: torch.cat([parts[part] for part in _list_part_names(name)]).reshape(target.shape)
        for name, target in template.items()
    }


def _list_part_names(open_clip_name: str) -> list[str]:
    """Return transformers' names of the tensors that are stacked in open_clip's tensor."""
    name = open_clip_name.removeprefix("text.")
    prefix = next(prefix for prefix in _PREFIXES if name.startswith(prefix))
    remainder = ".".join(_MODULE_NAMES.get(part, part) for part in name.removeprefix(prefix).split("."))
    return _split_stacked_name(_PREFIXES[prefix] + remainder)


def _split_stacked_name(name: str) -> list[str]:
    for marker, roles in _STACKED_ROLES.items():
        if marker in name:
            return [name.replace(marker, f".{role}_proj.") for role in roles]
    return [name]


def _transpose_projection(transformers_name: str, tensor: Tensor) -> Tensor:
    """CLIP's output projections are [width, dim] in open_clip, and linear layers in transformers."""
    return tensor.T if transformers_name.endswith("_projection.weight") else tensor
