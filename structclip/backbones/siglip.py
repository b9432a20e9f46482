"""Patch features for SigLIP and SigLIP 2, whose image tower is a timm ViT with an attention pooling head."""

from __future__ import annotations

from typing import Any

from timm.layers import AttentionPoolLatent
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn import functional as F

from structclip.backbones.base import Backbone


class SiglipBackbone(Backbone):
    """A patch's embedding is the pooling head's output if it attended to that patch alone."""

    @classmethod
    def supports(cls, module: Any) -> bool:
        trunk = getattr(module.visual, "trunk", None)
        return (
            type(trunk) is VisionTransformer
            and isinstance(trunk.attn_pool, AttentionPoolLatent)
            and trunk.attn_pool.pos_embed is None
            and trunk.attn_pool.mlp is not None
        )

    @property
    def patch_grid_size(self) -> tuple[int, int] | None:
        return self.module.visual.trunk.patch_embed.grid_size

    def encode_images(self, pixels: Tensor, with_patches: bool = False) -> tuple[Tensor, Tensor | None]:
        if not with_patches:
            return super().encode_images(pixels)
        visual = self.module.visual
        trunk, pool = visual.trunk, visual.trunk.attn_pool
        tokens = trunk.forward_features(self.normalize_pixels(pixels).permute(0, 3, 1, 2))
        embeddings = visual.head(trunk.forward_head(tokens))
        values = pool.proj(pool.kv(tokens[:, trunk.num_prefix_tokens :]).chunk(2, dim=-1)[1])
        patches = visual.head(trunk.head(trunk.fc_norm(values + pool.mlp(pool.norm(values)))))
        return F.normalize(embeddings.float(), dim=-1), F.normalize(patches.float(), dim=-1)
