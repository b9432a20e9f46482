"""Describe a transformers CLIPModel or SiglipModel as the equivalent open_clip model.

transformers is imported inside the functions: it takes seconds, and a worker that unpickles a spec doesn't need it.
"""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import open_clip
import torch
from PIL import Image

from structclip.backbones.spec import BackboneSpec, SkipWeightInit, build_preprocess_config, write_config_file
from structclip.backbones.trainer_checkpoints import merge_adapter, unwrap_checkpoint
from structclip.backbones.transformers_weights import convert_from_transformers
from structclip.fingerprints import compute_fingerprint
from structclip.storage import create_temp_directory

logger = logging.getLogger(__name__)

TRANSFORMERS_CONFIG_FILE = "config.json"
_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "spiece.model", "tokenizer.model")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_SPECIAL_TOKENS = {"<start_of_text>": "<|startoftext|>", "<end_of_text>": "<|endoftext|>"}
_TANH_ACTIVATIONS = ("gelu_pytorch_tanh", "gelu_new")
_INTERPOLATIONS = {Image.Resampling.BICUBIC: "bicubic", Image.Resampling.BILINEAR: "bilinear"}
_SIGLIP_PREPROCESS = {"mean": [0.5] * 3, "std": [0.5] * 3, "resize_mode": "squash"}
_OPEN_CLIP_NORM_EPSILON, _TIMM_NORM_EPSILON = 1e-5, 1e-6
# With this value, which the first CLIP checkpoints have, transformers pools at the highest token id.
_LEGACY_EOS_ID = 2


class TransformersSpec(BackboneSpec):
    """`weights` is the transformers directory or hub name. `architecture` has only the config and the tokenizer."""

    @classmethod
    def from_pretrained(cls, address: str) -> TransformersSpec:
        """Read the configuration, tokenizer and image processor at `address`, but no weights.

        Raises an OSError or a ValueError if transformers can't read them, or open_clip has no equivalent.
        """
        from transformers import AutoConfig

        config = AutoConfig.from_pretrained(address, trust_remote_code=False)
        if config.model_type not in ("clip", "siglip"):
            raise ValueError(f"its model_type is {config.model_type}, and only clip and siglip are supported")
        model_config = _build_clip_config(config) if config.model_type == "clip" else _build_siglip_config(config)
        directory = create_temp_directory()
        model_config["text_cfg"] |= _convert_tokenizer(address, config, directory)
        preprocess = build_preprocess_config(model_config, _convert_image_processor(address, config))
        write_config_file(directory, model_config, preprocess)
        return cls(f"local-dir:{directory}", address, model_config, preprocess)

    def _describe_weights(self) -> str:
        return f"the weights of {self.weights}"

    def _create_module(self, temp_directory: Path) -> Any:
        from transformers import AutoModel

        address = Path(str(self.weights))
        if is_local := address.is_dir():
            _link_plain_weights(address, temp_directory)
        source, report = AutoModel.from_pretrained(
            temp_directory if is_local else self.weights,
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
        if missing := sorted(report["missing_keys"]):
            unexpected = "".join(f"; it has {name} instead" for name in sorted(report["unexpected_keys"])[:1])
            raise ValueError(f"it lacks {len(missing)} of its model's tensors, such as {missing[0]}{unexpected}")
        if self.adapter:
            source = merge_adapter(source, self.adapter)
        arguments = dict(self.model_config)
        module_class = open_clip.CustomTextCLIP if arguments.pop("custom_text", False) else open_clip.CLIP
        with SkipWeightInit():
            module = module_class(**arguments)
        module.load_state_dict(convert_from_transformers(source.state_dict(), module.state_dict()))
        return module


def _link_plain_weights(directory: Path, target_directory: Path) -> None:
    """Present `directory` to transformers without key prefixes, and without an adapter, which it would not merge."""
    file = next(
        (directory / name for name in ("model.safetensors", "pytorch_model.bin") if (directory / name).exists()), None
    )
    if plain := file and unwrap_checkpoint(file):
        torch.save(plain, target_directory / "pytorch_model.bin")
    for path in [directory / TRANSFORMERS_CONFIG_FILE] if plain else directory.iterdir():
        if not path.name.startswith("adapter_"):
            (target_directory / path.name).symlink_to(path.resolve())


def get_transformers_vocabulary(tokenizer: Any) -> dict[str, int]:
    """Return the vocabulary of open_clip's `SimpleTokenizer`, with transformers' spelling of the special tokens."""
    return {_SPECIAL_TOKENS.get(token, token): token_id for token, token_id in tokenizer.encoder.items()}


def _build_clip_config(config: Any) -> dict[str, Any]:
    text, vision = config.text_config, config.vision_config
    is_quick_gelu = text.hidden_act == vision.hidden_act == "quick_gelu"
    vision_config = {
        "image_size": vision.image_size,
        "patch_size": vision.patch_size,
        "head_width": vision.hidden_size // vision.num_attention_heads,
    }
    return {
        "embed_dim": config.projection_dim,
        "quick_gelu": is_quick_gelu,
        "vision_cfg": vision_config | _build_tower_config(vision, is_quick_gelu),
        "text_cfg": _build_text_config(text, is_quick_gelu),
    }


def _build_siglip_config(config: Any) -> dict[str, Any]:
    text, vision = config.text_config, config.vision_config
    if vision.layer_norm_eps != _TIMM_NORM_EPSILON:
        raise ValueError(f"its vision_config.layer_norm_eps is {vision.layer_norm_eps}, not {_TIMM_NORM_EPSILON}")
    trunk_config = {
        "img_size": vision.image_size,
        "patch_size": vision.patch_size,
        "embed_dim": vision.hidden_size,
        "depth": vision.num_hidden_layers,
        "num_heads": vision.num_attention_heads,
        "mlp_ratio": _compute_mlp_ratio(vision),
        "act_layer": "gelu_tanh" if _uses_tanh_gelu(vision) else "gelu",
    }
    return {
        "embed_dim": vision.hidden_size,
        "init_logit_bias": -10,
        "custom_text": True,
        "vision_cfg": {
            "image_size": vision.image_size,
            "timm_model_name": "vit_base_patch16_siglip_224",
            "timm_pool": "map",
            "timm_proj": "none",
            "timm_model_kwargs": trunk_config,
        },
        "text_cfg": _build_text_config(text, False) | {"no_causal_mask": True, "proj_bias": True, "pool_type": "last"},
    }


def _build_text_config(text: Any, is_quick_gelu: bool) -> dict[str, Any]:
    sizes = {"context_length": text.max_position_embeddings, "vocab_size": text.vocab_size}
    return sizes | {"heads": text.num_attention_heads} | _build_tower_config(text, is_quick_gelu)


def _build_tower_config(tower: Any, is_quick_gelu: bool) -> dict[str, Any]:
    config = {"width": tower.hidden_size, "layers": tower.num_hidden_layers, "mlp_ratio": _compute_mlp_ratio(tower)}
    if tower.layer_norm_eps != _OPEN_CLIP_NORM_EPSILON:
        config["norm_kwargs"] = {"eps": tower.layer_norm_eps}
    if not is_quick_gelu and _uses_tanh_gelu(tower):
        config["act_kwargs"] = {"approximate": "tanh"}
    return config


def _compute_mlp_ratio(tower: Any) -> float:
    """open_clip and timm truncate `width * ratio`, so a quotient that was rounded down would lose one unit."""
    has_remainder = tower.intermediate_size % tower.hidden_size != 0
    return (tower.intermediate_size + 0.5 * has_remainder) / tower.hidden_size


def _uses_tanh_gelu(tower: Any) -> bool:
    if tower.hidden_act not in ("gelu", *_TANH_ACTIVATIONS):
        raise ValueError(f"open_clip has no equivalent of hidden_act={tower.hidden_act} in its {tower.model_type}")
    return tower.hidden_act in _TANH_ACTIVATIONS


def _convert_tokenizer(address: str, config: Any, directory: Path) -> dict[str, Any]:
    """Return the tokenizer's entries of `text_cfg`. Any tokenizer but CLIP's own is saved in `directory`."""
    from transformers import AutoTokenizer

    is_clip, text = config.model_type == "clip", config.text_config
    clip_vocabulary = get_transformers_vocabulary(open_clip.SimpleTokenizer()) if is_clip else None
    if _lacks_files(address, _TOKENIZER_FILES):
        if clip_vocabulary and text.vocab_size == len(clip_vocabulary):
            return {}
        raise ValueError("it has no tokenizer: save the model's processor there with save_pretrained")
    tokenizer = AutoTokenizer.from_pretrained(address, trust_remote_code=False)
    vocabulary = tokenizer.get_vocab()
    if vocabulary == clip_vocabulary:
        return {}
    tokenizer.save_pretrained(directory)
    # open_clip reads the tokenizer from the directory. The name only keeps apart the shards of different vocabularies.
    entries: dict[str, Any] = {"hf_tokenizer_name": f"vocabulary-{compute_fingerprint(vocabulary)}"}
    if not is_clip:  # SigLIP 2 was trained on lowercase text, and its tokenizer leaves that to the caller
        return entries | {"tokenizer_kwargs": {"clean": "lower"}}
    if text.eos_token_id in (_LEGACY_EOS_ID, text.vocab_size - 1):
        return entries
    return entries | {"pool_type": "eos", "eos_id": text.eos_token_id}


def _convert_image_processor(address: str, config: Any) -> dict[str, Any]:
    from transformers import AutoImageProcessor

    if _lacks_files(address, _PROCESSOR_FILES):
        logger.warning("%s has no image processor, so it gets the usual one of %s.", address, config.model_type)
        return {} if config.model_type == "clip" else _SIGLIP_PREPROCESS
    processor = AutoImageProcessor.from_pretrained(address, trust_remote_code=False)
    size, image_size = processor.size, config.vision_config.image_size
    is_squashed = size.get("height") == size.get("width") == image_size
    if not (is_squashed or size.get("shortest_edge") == image_size) or processor.resample not in _INTERPOLATIONS:
        raise ValueError(f"its image processor must resize to {image_size} pixels, with bicubic or bilinear resampling")
    return {
        "mean": processor.image_mean if processor.do_normalize else [0.0] * 3,
        "std": processor.image_std if processor.do_normalize else [1.0] * 3,
        "interpolation": _INTERPOLATIONS[processor.resample],
        "resize_mode": "squash" if is_squashed else "shortest",
    }


def _lacks_files(address: str, names: tuple[str, ...]) -> bool:
    """`save_pretrained` of a model alone writes neither a tokenizer nor an image processor."""
    return Path(address).is_dir() and not any(Path(address, name).exists() for name in names)
