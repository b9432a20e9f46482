"""Write CLIP's or SigLIP's towers as one directory that both transformers and sentence-transformers load."""

from __future__ import annotations

import json
import re
import string
from pathlib import Path
from typing import Any

import open_clip
import tokenizers
import torch
import transformers
from open_clip.transformer import LayerScale, QuickGELU, TextTransformer
from PIL import Image
from timm.layers import GELUTanh
from tokenizers import normalizers
from torch import nn

from structclip.backbones.base import Backbone
from structclip.backbones.blocks import has_standard_blocks
from structclip.backbones.clip import ClipBackbone
from structclip.backbones.siglip import SiglipBackbone
from structclip.backbones.transformers_spec import get_transformers_vocabulary
from structclip.backbones.transformers_weights import convert_to_transformers

# open_clip cleans a text before it tokenizes it. These steps do the same inside the exported tokenizer.
_COLLAPSE_WHITESPACE = [normalizers.Replace(tokenizers.Regex(r"\s+"), " "), normalizers.Strip()]
_CLEANING_STEPS = {
    "whitespace": _COLLAPSE_WHITESPACE,
    "lower": [normalizers.Lowercase(), *_COLLAPSE_WHITESPACE],
    "canonicalize": [
        normalizers.Replace("_", " "),
        normalizers.Replace(tokenizers.Regex(f"[{re.escape(string.punctuation)}]"), ""),
        normalizers.Lowercase(),
        *_COLLAPSE_WHITESPACE,
    ],
}


def get_model_class_name(backbone: Backbone) -> str | None:
    """Return the name of transformers' class for the architecture of `backbone`, or None if it has none."""
    clip, spec = backbone.module, backbone.spec
    tokenizer_config = spec.input_spec["tokenizer"]
    if any(isinstance(module, LayerScale) for module in clip.modules()) or not backbone.has_patch_features:
        return None
    if spec.preprocess["resize_mode"] not in ("shortest", "squash") or tokenizer_config.get("tokenizer_mode"):
        return None
    if isinstance(backbone, ClipBackbone) and backbone.shares_prefixes:
        is_standard = isinstance(clip.visual.ln_pre, nn.LayerNorm) and clip.logit_bias is None and not tokenizer_config
        return "CLIPModel" if is_standard else None
    text: Any = getattr(clip, "text", None)
    is_siglip = (
        isinstance(backbone, SiglipBackbone)
        and not [*clip.visual.head.parameters(), *clip.visual.trunk.head.parameters()]
        and type(text) is TextTransformer
        and has_standard_blocks(text.transformer)
        and text.attn_mask is None
        and text.pool_type == "last"
        and isinstance(text.text_projection, nn.Linear)
        and clip.logit_bias is not None
        and isinstance(backbone.tokenizer.open_clip, open_clip.tokenizer.HFTokenizer)
    )
    return "SiglipModel" if is_siglip else None


def save_for_transformers(backbone: Backbone, directory: Path) -> None:
    """Write the model, processor and sentence-transformers modules of a `backbone` that has a model class."""
    tokenizer = build_transformers_tokenizer(backbone)
    if is_siglip := isinstance(backbone, SiglipBackbone):
        model_class, config = transformers.SiglipModel, _build_siglip_config(backbone, tokenizer)
        processor = transformers.SiglipProcessor(
            transformers.SiglipImageProcessorPil(**_build_image_options(backbone)), tokenizer
        )
    else:
        model_class, config = transformers.CLIPModel, _build_clip_config(backbone)
        processor = transformers.CLIPProcessor(
            transformers.CLIPImageProcessorPil(**_build_image_options(backbone)), tokenizer
        )
    with torch.device("meta"):
        converted = model_class(config)
    weights = convert_to_transformers(backbone.module.state_dict(), converted.state_dict())
    converted.load_state_dict(weights, assign=True)
    converted.save_pretrained(directory)
    processor.save_pretrained(directory)
    _save_sentence_transformers_modules(directory, pads_to_context=is_siglip)


def build_transformers_tokenizer(backbone: Backbone) -> Any:
    """Return a transformers tokenizer that gives the tokens of `backbone`, whose tokenizer is CLIP's or a hub's."""
    source, context_length = backbone.tokenizer.open_clip, backbone.tokenizer.context_length
    if isinstance(source, open_clip.SimpleTokenizer):
        return transformers.CLIPTokenizer(
            vocab=get_transformers_vocabulary(source), merges=list(source.bpe_ranks), model_max_length=context_length
        )
    if not source.tokenizer.is_fast:  # SiglipTokenizer, which cleans the text itself
        return source.tokenizer
    backend = tokenizers.Tokenizer.from_str(source.tokenizer.backend_tokenizer.to_str())
    cleaning = (backbone.spec.input_spec["tokenizer"].get("tokenizer_kwargs") or {}).get("clean", "whitespace")
    backend.normalizer = normalizers.Sequence([*_CLEANING_STEPS[cleaning], *filter(None, [backend.normalizer])])
    # The generic class keeps this normalizer, which a model's own class would rebuild. SigLIP takes no attention mask.
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_max_length=context_length,
        model_input_names=["input_ids"],
        **source.tokenizer.special_tokens_map,
    )


def _build_clip_config(backbone: Backbone) -> Any:
    clip, dim = backbone.module, backbone.embedding_dim
    sizes = {"image_size": clip.visual.image_size[0], "patch_size": clip.visual.patch_size[0], "projection_dim": dim}
    return transformers.CLIPConfig(
        text_config=_build_text_config(clip) | {"projection_dim": dim},
        vision_config=sizes | _build_tower_config(clip.visual.transformer),
        projection_dim=dim,
    )


def _build_siglip_config(backbone: Backbone, tokenizer: Any) -> Any:
    trunk = backbone.module.visual.trunk
    block = trunk.blocks[0]
    token_ids = {name: getattr(tokenizer, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
    return transformers.SiglipConfig(
        text_config=_build_text_config(backbone.module.text) | token_ids | {"projection_size": backbone.embedding_dim},
        vision_config={
            "image_size": trunk.patch_embed.img_size[0],
            "patch_size": trunk.patch_embed.patch_size[0],
            **_describe_blocks(len(trunk.blocks), block.attn, block.mlp.fc1, block.mlp.act, block.norm1),
        },
    )


def _build_text_config(text: Any) -> dict[str, Any]:
    sizes = {"vocab_size": text.vocab_size, "max_position_embeddings": text.context_length}
    return sizes | _build_tower_config(text.transformer)


def _build_tower_config(transformer: Any) -> dict[str, Any]:
    block = transformer.resblocks[0]
    return _describe_blocks(transformer.layers, block.attn, block.mlp.c_fc, block.mlp.gelu, block.ln_1)


def _describe_blocks(count: int, attention: Any, fc1: nn.Linear, activation: Any, norm: Any) -> dict[str, Any]:
    is_tanh = isinstance(activation, GELUTanh) or getattr(activation, "approximate", None) == "tanh"
    return {
        "hidden_size": fc1.in_features,
        "intermediate_size": fc1.out_features,
        "num_hidden_layers": count,
        "num_attention_heads": attention.num_heads,
        "hidden_act": "quick_gelu" if isinstance(activation, QuickGELU) else "gelu_pytorch_tanh" if is_tanh else "gelu",
        "layer_norm_eps": norm.eps,
    }


def _build_image_options(backbone: Backbone) -> dict[str, Any]:
    preprocess, size = backbone.spec.preprocess, backbone.module.visual.image_size[0]
    square, is_cropped = {"height": size, "width": size}, preprocess["resize_mode"] == "shortest"
    return {
        "size": {"shortest_edge": size} if is_cropped else square,
        "do_center_crop": is_cropped,
        "crop_size": square,
        "resample": Image.Resampling[preprocess["interpolation"].upper()],
        "image_mean": preprocess["mean"],
        "image_std": preprocess["std"],
    }


def _save_sentence_transformers_modules(directory: Path, pads_to_context: bool) -> None:
    """SigLIP pools its last position, so it needs `pads_to_context`."""
    modules = [
        {"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.base.modules.transformer.Transformer"},
        {
            "idx": 1,
            "name": "1",
            "path": "1_Normalize",
            "type": "sentence_transformers.base.modules.normalize.Normalize",
        },
    ]
    config = {
        "transformer_task": "feature-extraction",
        "modality_config": {
            modality: {"method": f"get_{modality}_features", "method_output_name": "pooler_output"}
            for modality in ("text", "image")
        },
        "module_output_name": "sentence_embedding",
        "processing_kwargs": {"text": {"padding": "max_length"}} if pads_to_context else {},
    }
    (directory / "modules.json").write_text(json.dumps(modules, indent=1))
    (directory / "sentence_bert_config.json").write_text(json.dumps(config, indent=1))
