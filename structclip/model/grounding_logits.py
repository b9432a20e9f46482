"""For each phrase and image, the evidence for the phrase in the image's patches.

Rows are selected with `index_select` throughout: unlike indexing, its gradient is deterministic on a CPU.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from structclip.inputs.fact_packing import Phrases
from structclip.inputs.facts import NUMBER_WORDS
from structclip.model.features import ImageFeatures
from structclip.model.grounding_head import Gains, GroundingHead, HeadQueries, WordQueries
from structclip.model.word_vectors import WordVectors

# Chosen on dev data for ViT-B/32. A head learns a multiplier for each of the first four.
_MAP_SCALE = 40.0
_NOUN_GLOBAL_SCALE = 20.0
_ATTRIBUTE_GLOBAL_SCALE = 10.0
_ATTRIBUTE_MEAN_SCALE = 0.5
_COUNT_PATCH_SCALE, _COUNT_GLOBAL_SCALE = 40.0, 40.0
_MAX_EXPONENT = 30.0
EVIDENCE_SCALE = 1.6
"""Turns untrained evidence into a log-likelihood ratio. Training keeps this scale, so one calibration serves both."""


class Evidence(NamedTuple):
    """Each is [rows, images], for the nouns and for the field of `Phrases` with its name."""

    nouns: Tensor
    bindings: Tensor
    positions: Tensor  # the head's offset from the tail in the stated direction, in half widths of the image
    sides: Tensor  # likewise, from the center
    counts: Tensor  # the log odds of the stated range


def build_patch_coordinates(grid_size: tuple[int, int]) -> Tensor:
    """Return each patch's (x, y) in [-1, 1], in row-major order, for a grid of (rows, columns). y points down."""
    rows, columns = (torch.linspace(-1, 1, count) for count in grid_size)
    return torch.cartesian_prod(rows, columns).flip(-1)


class PhraseMatcher:
    """Stores the text side of `phrases`, so that many blocks of images can be matched against it."""

    def __init__(self, phrases: Phrases, words: WordVectors, coordinates: Tensor, head: GroundingHead | None) -> None:
        self.phrases, self._words, self._coordinates, self._head = phrases, words, coordinates, head
        self._queries: HeadQueries | None = head.encode_words(words) if head else None

    def compute_evidence(self, images: ImageFeatures) -> tuple[Evidence, Tensor]:
        """Return the evidence in `images`, and each entity's attention [entities, images, patches]."""
        assert images.patches is not None
        phrases, words, queries = self.phrases, self._words, self._queries
        patches = images.patches.float()
        gains = queries.gains if queries else Gains()
        noun_maps = _multiply(_MAP_SCALE * words.nouns, patches)
        attribute_maps = _multiply(_MAP_SCALE * words.attributes, patches)
        # Entities are located without the head: it learns from an object's context, which helps to detect the object
        # but moves its center.
        attention = self._attend_entities(noun_maps, attribute_maps)
        if self._head and queries:
            keys = self._head.encode_patches(images, patches)
            noun_maps = _correct_maps(noun_maps, queries.nouns, keys)
            attribute_maps = _correct_maps(attribute_maps, queries.attributes, keys)

        nouns = gains.noun_patches * (noun_maps.logsumexp(-1) - math.log(patches.shape[1]))
        nouns = nouns + gains.noun_global * _NOUN_GLOBAL_SCALE * (words.nouns @ images.embeddings.T)
        # A binding is the attribute at the noun's patches, relative to the attribute's mean over the image.
        means = attribute_maps.mean(-1)
        ratios = (attribute_maps - means[..., None]).clamp(max=_MAX_EXPONENT).exp()
        attributes = gains.attribute_mean * _ATTRIBUTE_MEAN_SCALE * means
        attributes = attributes + gains.attribute_global * _ATTRIBUTE_GLOBAL_SCALE * (
            words.attributes @ images.embeddings.T
        )
        if queries:
            nouns, attributes = nouns + queries.nouns.biases, attributes + queries.attributes.biases
        noun_indices, attribute_indices = phrases.bindings.unbind(1)
        at_noun = noun_maps.softmax(-1).index_select(0, noun_indices) * ratios.index_select(0, attribute_indices)
        bindings = gains.attribute_at_noun * (at_noun.sum(-1) + 1e-6).log()
        bindings = bindings + attributes.index_select(0, attribute_indices)
        if self._head:
            nouns, bindings = self._head.output_scale * nouns, self._head.output_scale * bindings

        centers = attention @ self._coordinates
        heads, directions, tails = phrases.positions.unbind(1)
        positions = _project(centers.index_select(0, heads) - centers.index_select(0, tails), directions)
        sides = _project(centers.index_select(0, phrases.sides[:, 0]), phrases.sides[:, 1])
        counts = self._compute_counts(images.embeddings, patches, attention)
        return Evidence(nouns, bindings, positions, sides, counts), attention

    def _attend_entities(self, noun_maps: Tensor, attribute_maps: Tensor) -> Tensor:
        nouns, first, second = self.phrases.entities.unbind(1)
        padded = F.pad(attribute_maps, (0, 0, 0, 0, 1, 0))
        maps = noun_maps.index_select(0, nouns) + padded.index_select(0, first) + padded.index_select(0, second)
        return maps.softmax(-1)

    def _compute_counts(self, embeddings: Tensor, patches: Tensor, attention: Tensor) -> Tensor:
        """Classify the entity's patches and the whole image among "one dog" to "five dogs"."""
        entities, nouns, minimums, maximums = self.phrases.counts.unbind(1)
        vectors = self._words.counted_nouns.unflatten(0, (-1, len(NUMBER_WORDS))).index_select(0, nouns)
        pooled = torch.einsum("eip,ipd->eid", attention.index_select(0, entities), patches)
        logits = (_COUNT_PATCH_SCALE * pooled + _COUNT_GLOBAL_SCALE * embeddings) @ vectors.transpose(1, 2)
        numbers = torch.arange(1, len(NUMBER_WORDS) + 1, device=logits.device)
        is_stated = (minimums[:, None] <= numbers) & (numbers <= maximums[:, None])
        return (logits.softmax(-1) * is_stated[:, None]).sum(-1).logit(1e-4)


def _project(offsets: Tensor, directions: Tensor) -> Tensor:
    """Return the component of each (x, y) of `offsets` [rows, images, 2] along its row's left, right, up or down."""
    return torch.where(directions[:, None] < 2, offsets[..., 0], offsets[..., 1]) * (directions[:, None] % 2 * 2 - 1)


def _correct_maps(maps: Tensor, queries: WordQueries, keys: Tensor) -> Tensor:
    return torch.addcmul(_multiply(queries.queries, keys), maps, queries.gains[..., None])


def _multiply(vectors: Tensor, patches: Tensor) -> Tensor:
    """Return the dot products [vectors, images, patches]."""
    return (vectors @ patches.flatten(0, 1).T).view(len(vectors), *patches.shape[:2])
