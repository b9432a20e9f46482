"""The Knowledge-Enhanced Encoder: a caption's triples become one vector, e_KE."""

from __future__ import annotations

import torch
from open_clip.transformer import Transformer
from torch import Tensor, nn
from torch.nn import functional as F

from structclip.backbones.blocks import BlockRunner
from structclip.config.settings import KeeSettings
from structclip.inputs.triple_packing import TOKENS_PER_PART, PackedTriples


class KnowledgeEncoder(nn.Module):
    word_embeddings: Tensor

    def __init__(self, settings: KeeSettings, word_embeddings: Tensor, embed_dim: int) -> None:
        super().__init__()
        self.settings = settings
        # Not trained, so that words absent from the training captions stay comparable with the others.
        self.register_buffer("word_embeddings", word_embeddings)
        triple_width = word_embeddings.shape[1] * (3 if settings.triple == "concatenation" else 1)
        self.input_projection = nn.Sequential(nn.LayerNorm(triple_width), nn.Linear(triple_width, settings.width))
        self.transformer = Transformer(settings.width, settings.layers, heads=settings.width // 64)
        self.norm = nn.LayerNorm(settings.width)
        self.output_projection = nn.Linear(settings.width, embed_dim, bias=False)
        if settings.output == "from_zero":
            nn.init.zeros_(self.output_projection.weight)

    def forward(self, graphs: PackedTriples, run_blocks: BlockRunner) -> Tensor:
        """Return e_KE, [graphs, dim]. A graph with no triple gives zeros."""
        segment_ids = graphs.segment_ids
        same_graph = (segment_ids[:, :, None] == segment_ids[:, None, :])[:, None]
        parts = F.embedding_bag(
            graphs.token_ids.view(-1, TOKENS_PER_PART), self.word_embeddings, mode="mean", padding_idx=0
        )
        x = self.encode_triples(parts.view(*graphs.token_ids.shape[:3], -1), same_graph, run_blocks)
        # Pooled after the layers: before them, an attribute swap leaves the sum of h + r - t unchanged.
        sums = x.new_zeros(len(graphs.triple_counts) + 1, x.shape[-1])
        sums = sums.index_add(0, segment_ids.flatten(), x[: len(segment_ids)].flatten(0, 1))[:-1]
        return self.project(sums / graphs.triple_counts.clamp(min=1)[:, None])

    def encode_triples(self, parts: Tensor, mask: Tensor, run_blocks: BlockRunner) -> Tensor:
        """Return the states [rows, triples, width] for the embedded `parts` [rows, triples, 3, word dim].

        `mask` is [rows, 1, triples, triples], and true where a triple may attend.
        """
        x = self.input_projection(self._combine_parts(*parts.unbind(2))).float()
        return self.norm(run_blocks(self.transformer.resblocks, x, mask, None))

    def project(self, mean_states: Tensor) -> Tensor:
        """Return e_KE for each graph's mean state, [graphs, width]."""
        encoded = self.output_projection(mean_states).float()
        return F.normalize(encoded, dim=-1) if self.settings.output == "normalised" else encoded

    def _combine_parts(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        if self.settings.triple == "concatenation":
            return torch.cat([head, relation, tail], dim=-1)
        return head + relation + tail if self.settings.triple == "sum" else head + relation - tail
