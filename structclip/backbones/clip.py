"""The fast path for CLIP's standard towers. It gives open_clip's results with less computation."""

from __future__ import annotations

from typing import Any

import torch
from open_clip.model import CLIP
from open_clip.transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from structclip.backbones.base import Backbone
from structclip.backbones.blocks import has_standard_blocks, linear, run_layer
from structclip.inputs.prefix_packing import PackedSequences, build_ancestor_mask


class ClipBackbone(Backbone):
    """A ViT that pools its class token, a causal text tower, or both. The other tower uses open_clip's pass."""

    @classmethod
    def supports(cls, module: Any) -> bool:
        return _is_standard_image_tower(module.visual) or _is_standard_text_tower(module)

    @property
    def patch_grid_size(self) -> tuple[int, int] | None:
        return self.module.visual.grid_size if _is_standard_image_tower(self.module.visual) else None

    @property
    def shares_prefixes(self) -> bool:
        return _is_standard_text_tower(self.module)

    def encode_texts(self, tokens: Any) -> Tensor:
        if not isinstance(tokens, PackedSequences):
            return super().encode_texts(tokens)
        clip = self.module
        x = clip.token_embedding(tokens.tokens) + F.embedding(tokens.positions, clip.positional_embedding)
        mask = build_ancestor_mask(tokens.subtree_end, torch.arange(x.shape[1], device=x.device))
        x = self.run_blocks(clip.transformer.resblocks, x, mask, tokens.eos_indices)
        return F.normalize((clip.ln_final(x) @ clip.text_projection).float(), dim=-1)

    def encode_images(self, pixels: Tensor, with_patches: bool = False) -> tuple[Tensor, Tensor | None]:
        visual = self.module.visual
        if not _is_standard_image_tower(visual):
            return super().encode_images(pixels)
        *early_blocks, last_block = visual.transformer.resblocks
        x = self.run_blocks(early_blocks, self._embed_patches(self.normalize_pixels(pixels)), None, None)
        class_indices = torch.arange(len(x), device=x.device) * x.shape[1]
        embeddings = self._project(self.run_blocks([last_block], x, None, class_indices))
        if not with_patches:
            return embeddings, None
        # As in MaskCLIP (Zhou et al. 2022): the last block's values, without attention, the residual or the MLP.
        attention = last_block.attn
        weight, bias = attention.in_proj_weight.chunk(3)[2], attention.in_proj_bias.chunk(3)[2]
        values = linear(last_block.ln_1(x[:, 1:]), weight, bias)
        return embeddings, self._project(run_layer(attention.out_proj, values))

    def _embed_patches(self, images: Tensor) -> Tensor:
        """Return the input of the first block. Patches don't overlap, so the convolution is one matrix product."""
        visual = self.module.visual
        height, width = visual.conv1.kernel_size
        rows, columns = visual.grid_size
        patches = images[:, : rows * height, : columns * width].reshape(-1, rows, height, columns, width * 3)
        patches = patches.transpose(2, 3).reshape(len(images), rows * columns, -1)
        x = linear(patches, visual.conv1.weight.permute(0, 2, 3, 1).flatten(1), visual.conv1.bias)
        x = torch.cat([visual.class_embedding.to(x.dtype).expand(len(x), 1, -1), x], dim=1)
        return visual.ln_pre(x + visual.positional_embedding.to(x.dtype))

    def _project(self, x: Tensor) -> Tensor:
        visual = self.module.visual
        return F.normalize((visual.ln_post(x) @ visual.proj).float(), dim=-1)


def _is_standard_text_tower(clip: Any) -> bool:
    return (
        type(clip) is CLIP
        and clip.attn_mask is not None
        and clip.text_pool_type == "argmax"
        and isinstance(clip.text_projection, nn.Parameter)
        and has_standard_blocks(clip.transformer)
    )


def _is_standard_image_tower(visual: Any) -> bool:
    return (
        type(visual) is VisionTransformer
        and visual.attn_pool is None
        and visual.pool_type == "tok"
        and has_standard_blocks(visual.transformer)
    )
