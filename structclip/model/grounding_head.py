"""The trained part of grounding: corrections to CLIP's word-patch similarities."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from structclip.model.features import ImageFeatures
from structclip.model.word_vectors import WordVectors

KEY_DIM = 64
_HIDDEN_DIM = 256
# These scale the parameters' effective learning rates, so that one rate suits them all.
_QUERY_SCALE, _GAIN_SCALE = 0.3, 3.0


class Gains(NamedTuple):
    """Multipliers of the fixed coefficients in `structclip.model.grounding_logits`. Without a head, all are 1."""

    noun_patches: Tensor | float = 1.0
    noun_global: Tensor | float = 1.0
    attribute_at_noun: Tensor | float = 1.0
    attribute_mean: Tensor | float = 1.0
    attribute_global: Tensor | float = 1.0


class WordQueries(NamedTuple):
    """A word's map is `gain * (word vector . patch) + query . patch key`, and `bias` is added to its logit."""

    queries: Tensor  # [words, KEY_DIM]
    gains: Tensor  # [words, 1]
    biases: Tensor  # [words, 1]


class HeadQueries(NamedTuple):
    nouns: WordQueries
    attributes: WordQueries
    gains: Gains


class GroundingHead(nn.Module):
    """MLPs over patch embeddings and word vectors. Before training, its corrections are all zero."""

    output_scale: Tensor

    def __init__(self, embedding_dim: int, patch_count: int) -> None:
        super().__init__()
        # Gives the components of a difference between two unit vectors a magnitude near 1.
        self._input_scale = 1.3 * math.sqrt(embedding_dim)
        self.patch_input = nn.Linear(embedding_dim, _HIDDEN_DIM)
        self.context_input = nn.Linear(2 * embedding_dim, _HIDDEN_DIM)
        self.patch_positions = nn.Parameter(torch.zeros(patch_count, _HIDDEN_DIM))
        self.patch_output = nn.Linear(_HIDDEN_DIM, KEY_DIM)
        self.noun_mlp = _build_word_mlp(embedding_dim, KEY_DIM + 2)
        self.attribute_mlp = _build_word_mlp(embedding_dim, KEY_DIM + 2)
        self.log_gains = nn.Parameter(torch.zeros(len(Gains._fields)))
        self.register_buffer("output_scale", torch.tensor(1.0))  # differs only for a head of format 2

    def encode_patches(self, images: ImageFeatures, patches: Tensor) -> Tensor:
        """Return the keys [images, patches, KEY_DIM] of `patches`, the float32 patch embeddings of `images`."""
        mean = patches.mean(1, keepdim=True)
        context = torch.cat([images.embeddings[:, None], mean], -1) * (self._input_scale / 3)
        hidden = self.patch_input((patches - mean) * self._input_scale) + self.context_input(context)
        return self.patch_output(F.gelu(hidden + self.patch_positions))

    def encode_words(self, words: WordVectors) -> HeadQueries:
        return HeadQueries(
            _split_word_outputs(self.noun_mlp(words.nouns * self._input_scale)),
            _split_word_outputs(self.attribute_mlp(words.attributes * self._input_scale)),
            Gains(*(_GAIN_SCALE * self.log_gains).exp()),
        )


def _build_word_mlp(input_dim: int, output_dim: int) -> nn.Module:
    output = nn.Linear(_HIDDEN_DIM, output_dim)
    nn.init.zeros_(output.weight)
    nn.init.zeros_(output.bias)
    return nn.Sequential(nn.Linear(input_dim, _HIDDEN_DIM), nn.GELU(), output)


def _split_word_outputs(outputs: Tensor) -> WordQueries:
    queries, log_gains, biases = outputs.split([KEY_DIM, 1, 1], -1)
    # The bound keeps a word that is unlike all training words from overflowing.
    return WordQueries(_QUERY_SCALE * queries, (_QUERY_SCALE * log_gains).clamp(-3, 3).exp(), biases)
