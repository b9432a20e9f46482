"""For each phrase and image, a logit of how well the image's patches support the phrase.

Rows are selected with `index_select` throughout: unlike indexing, its gradient is deterministic on a CPU.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from structclip.inputs.fact_packing import Phrases
from structclip.model.features import ImageFeatures
from structclip.model.grounding_head import Gains, GroundingHead, HeadQueries, RelationQueries, WordQueries
from structclip.model.word_vectors import WordVectors

# Chosen on dev data for ViT-B/32. A head learns a multiplier for each.
_MAP_SCALE = 40.0
_NOUN_GLOBAL_SCALE = 20.0
_ATTRIBUTE_GLOBAL_SCALE = 10.0
_ATTRIBUTE_MEAN_SCALE = 0.5
_OFFSET_SCALE = 3.0
_MAX_EXPONENT = 30.0


class PhraseLogits(NamedTuple):
    """The first five are [rows, images], for the nouns and the tables of `Phrases` with these names."""

    nouns: Tensor
    bindings: Tensor
    relations: Tensor
    positions: Tensor  # in [-1, 1]
    absences: Tensor
    reversal_margins: Tensor  # [relations, images]: the geometry's logit, minus that with head and tail exchanged
    entity_attention: Tensor  # [entities, images, patches]

    def concatenate(self) -> Tensor:
        """Return the table that `Entries.logit_indices` refers to."""
        return torch.cat([self.nouns, self.bindings, self.relations, self.positions, self.absences])


def build_patch_coordinates(grid_size: tuple[int, int]) -> Tensor:
    """Return each patch's (x, y) in [-1, 1], in row-major order, for a grid of (rows, columns). y points down."""
    rows, columns = (torch.linspace(-1, 1, count) for count in grid_size)
    return torch.cartesian_prod(rows, columns).flip(-1)


class PhraseMatcher:
    """Holds the text side of `phrases`, so that many blocks of images can be matched against it."""

    def __init__(self, phrases: Phrases, words: WordVectors, coordinates: Tensor, head: GroundingHead | None) -> None:
        self._phrases, self._words, self._coordinates, self._head = phrases, words, coordinates, head
        self._queries: HeadQueries | None = head.encode_words(words) if head else None

    def compute_logits(self, images: ImageFeatures) -> PhraseLogits:
        """Return the logits of all phrases for `images`, which must have patch features."""
        assert images.patches is not None
        phrases, words, queries = self._phrases, self._words, self._queries
        patches = images.patches.float()
        keys = self._head.encode_patches(images, patches) if self._head else patches
        gains = queries.gains if queries else Gains()
        noun_maps = _multiply(_MAP_SCALE * words.nouns, patches)
        attribute_maps = _multiply(_MAP_SCALE * words.attributes, patches)
        # Entities are located without the head: it learns from an object's context, which helps to detect the object
        # but moves its center.
        attention = self._attend_entities(noun_maps, attribute_maps)
        if queries:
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
        at_noun = _pool(noun_maps.softmax(-1), noun_indices, ratios, attribute_indices)
        bindings = gains.attribute_at_noun * (at_noun + 1e-6).log() + attributes.index_select(0, attribute_indices)
        absences = torch.minimum(
            nouns.index_select(0, phrases.absences[:, 0]), bindings.index_select(0, phrases.absences[:, 1])
        )

        centers = attention @ self._coordinates
        if queries:
            relations, reversal_margins = self._compute_relations(queries.relations, keys, attention, centers)
        else:
            relations = reversal_margins = nouns.new_zeros(len(phrases.relations), len(images))
        return PhraseLogits(
            nouns, bindings, relations, self._compute_positions(centers), absences, reversal_margins, attention
        )

    def _attend_entities(self, noun_maps: Tensor, attribute_maps: Tensor) -> Tensor:
        nouns, first, second = self._phrases.entities.unbind(1)
        padded = F.pad(attribute_maps, (0, 0, 0, 0, 1, 0))
        maps = noun_maps.index_select(0, nouns) + padded.index_select(0, first) + padded.index_select(0, second)
        return maps.softmax(-1)

    def _compute_positions(self, centers: Tensor) -> Tensor:
        heads, directions, tails = self._phrases.positions.unbind(1)
        x, y = (centers.index_select(0, heads) - centers.index_select(0, tails)).unbind(-1)
        # DIRECTIONS is left, right, above, below.
        offsets = torch.where(directions[:, None] < 2, x, y) * (directions[:, None] % 2 * 2 - 1)
        return (_OFFSET_SCALE * offsets).tanh()

    def _compute_relations(
        self, queries: RelationQueries, keys: Tensor, attention: Tensor, centers: Tensor
    ) -> tuple[Tensor, Tensor]:
        heads, words, tails = self._phrases.relations.unbind(1)
        spreads = (attention @ self._coordinates.square() - centers.square()).clamp(min=1e-4).sqrt()
        layouts = torch.cat([centers, spreads], -1)
        head_layouts, tail_layouts = layouts.index_select(0, heads), layouts.index_select(0, tails)
        coefficients = queries.geometry.index_select(0, words)[:, :, None]
        geometry = (_compute_geometry_features(head_layouts, tail_layouts) @ coefficients)[..., 0]
        reversed_geometry = (_compute_geometry_features(tail_layouts, head_layouts) @ coefficients)[..., 0]
        appearance = _pool(attention, heads, _multiply(queries.head_queries, keys), words)
        appearance = appearance + _pool(attention, tails, _multiply(queries.tail_queries, keys), words)
        return geometry + appearance + queries.biases.index_select(0, words), geometry - reversed_geometry


def _compute_geometry_features(heads: Tensor, tails: Tensor) -> Tensor:
    """From (x, y, width, height), return the vertical order, the distances, the size differences and both y."""
    difference = heads - tails
    vertical_order = (_OFFSET_SCALE * difference[..., 1:2]).tanh()
    return torch.cat(
        [vertical_order, difference[..., :2].abs(), difference[..., 2:], heads[..., 1:2], tails[..., 1:2]], -1
    )


def _correct_maps(maps: Tensor, queries: WordQueries, keys: Tensor) -> Tensor:
    return torch.addcmul(_multiply(queries.queries, keys), maps, queries.gains[..., None])


def _multiply(vectors: Tensor, patches: Tensor) -> Tensor:
    """Return the dot products [vectors, images, patches]."""
    return (vectors @ patches.flatten(0, 1).T).view(len(vectors), *patches.shape[:2])


def _pool(attention: Tensor, attention_indices: Tensor, maps: Tensor, map_indices: Tensor) -> Tensor:
    """Return the mean [pairs, images] of each selected map under its selected attention."""
    return (attention.index_select(0, attention_indices) * maps.index_select(0, map_indices)).sum(-1)
