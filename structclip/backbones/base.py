"""The backbone interface, implemented with open_clip's own forward passes, which suit any architecture."""

from __future__ import annotations

import functools
import hashlib
import json
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from structclip.backbones.blocks import BlockRunner
from structclip.backbones.devices import to_device
from structclip.backbones.inputs import Tokenizer, build_resize_transform
from structclip.backbones.spec import BackboneSpec


class LogitParameters(NamedTuple):
    """A logit is `scale * similarity + bias`. Only models trained with a sigmoid loss have a bias."""

    scale: Tensor
    bias: Tensor | None


class Backbone:
    """An open_clip `module` and its `spec`. A subclass adds faster passes or patch features for an architecture."""

    def __init__(self, spec: BackboneSpec, module: Any) -> None:
        self.spec = spec
        self.module = module
        self.run_blocks = BlockRunner()

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the tokenizer and the transform, which can't be pickled and are created again on use."""
        return {name: value for name, value in vars(self).items() if name not in ("tokenizer", "_resize")}

    @classmethod
    def supports(cls, module: Any) -> bool:
        """Return whether this class can run the open_clip `module`."""
        return True

    @property
    def patch_grid_size(self) -> tuple[int, int] | None:
        """The (rows, columns) of the patch features, or None if this backbone has none."""
        return None

    @property
    def has_patch_features(self) -> bool:
        return self.patch_grid_size is not None

    @property
    def shares_prefixes(self) -> bool:
        """Whether `encode_texts` takes `PackedSequences` instead of padded tokens."""
        return False

    @property
    def embedding_dim(self) -> int:
        return self.spec.model_config["embed_dim"]

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        """Created on first use: it reads the model's directory, which a worker that only embeds images may not see."""
        return Tokenizer(self.spec)

    def preprocess(self, image: Image.Image) -> np.ndarray:
        """Resize and crop an sRGB image to uint8 [height, width, 3]."""
        return self._resize(image)

    def encode_images(self, pixels: Tensor, with_patches: bool = False) -> tuple[Tensor, Tensor | None]:
        """Embed uint8 `pixels` [images, height, width, 3].

        Returns float32 unit vectors: the global embeddings [images, dim] and, if `with_patches` and
        `has_patch_features`, the patch embeddings [images, patches, dim] in row-major order.
        """
        embeddings = self.module.encode_image(self.normalize_pixels(pixels).permute(0, 3, 1, 2))
        return F.normalize(embeddings.float(), dim=-1), None

    def encode_texts(self, tokens: Any) -> Tensor:
        """Embed `tokens`, as `TextPacker` packs them, to float32 unit vectors [texts, dim]."""
        return F.normalize(self.module.encode_text(tokens).float(), dim=-1)

    def get_logit_parameters(self) -> LogitParameters:
        return LogitParameters(self.module.logit_scale.exp(), getattr(self.module, "logit_bias", None))

    def configure_runtime(self, checkpoint_activations: bool, compiled: bool) -> None:
        self.run_blocks = BlockRunner(checkpoint_activations, compiled)
        self.module.set_grad_checkpointing(checkpoint_activations)

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        """Return uint8 `pixels` [images, height, width, 3] as float32, standardized by channel."""
        mean, std = (
            to_device(np.array(self.spec.preprocess[key], np.float32), pixels.device) for key in ("mean", "std")
        )
        return (pixels - 255 * mean).div_(255 * std)

    def compute_image_fingerprint(self) -> str:
        """Return a digest of the preprocessing and the image tower: all that determines an image's features."""
        config = self.spec.model_config
        description = [self.spec.preprocess, config["vision_cfg"], config.get("quick_gelu", False)]
        digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
        for _, tensor in sorted(self.module.visual.state_dict().items()):
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:16]

    @functools.cached_property
    def _resize(self) -> Any:
        return build_resize_transform(self.spec)
