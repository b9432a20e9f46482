"""Grounded scoring: the terms that a text's facts add to its cosine similarity with an image."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from structclip.backbones.base import Backbone
from structclip.backbones.devices import to_device
from structclip.backbones.parameter_groups import ParameterGroup
from structclip.config.settings import GroundingSettings
from structclip.inputs.fact_packing import PackedFacts, pack_facts
from structclip.inputs.facts import Facts
from structclip.model.conjunction import (
    CONSTANTS,
    TYPICAL_WORDS,
    compute_logits,
    compute_noun_priors,
    sum_contributions,
)
from structclip.model.features import ImageFeatures
from structclip.model.grounding_head import GroundingHead
from structclip.model.grounding_logits import Evidence, PhraseMatcher, build_patch_coordinates
from structclip.model.word_vectors import WordEncoder

logger = logging.getLogger(__name__)

_TEXT_BLOCK_SIZE = 2048
_PAIR_BLOCK_SIZE = 24
_MAX_IMAGE_BLOCK_SIZE = 256
_MAX_BLOCK_ELEMENTS = {"cpu": 2**22, "cuda": 2**26}


class GroundingScorer(nn.Module):
    """Its only parameters are those of the optional head. `word_encoder` is not a submodule, and is never trained."""

    coordinates: Tensor
    term_scale: Tensor  # multiplies all terms; a run selects it on its validation split

    def __init__(
        self, settings: GroundingSettings, word_encoder: WordEncoder, embedding_dim: int, grid_size: tuple[int, int]
    ) -> None:
        super().__init__()
        self.settings = settings
        self.word_encoder = word_encoder
        self.grid_size = grid_size
        self.head = GroundingHead(embedding_dim, math.prod(grid_size)) if settings.head else None
        self.register_buffer("term_scale", torch.tensor(1.0))
        self.register_buffer("coordinates", build_patch_coordinates(grid_size), persistent=False)

    def get_parameter_group(self) -> ParameterGroup:
        """The head changes no embedding, so averaging it with its starting weights would retain nothing."""
        return ParameterGroup(list(self.parameters()), self.settings.learning_rate, is_averaged=False, in_encoder=False)

    def select_facts(self, facts: Facts) -> Facts:
        """Return `facts` without those whose term is switched off."""
        switches = vars(self.settings)
        return tuple(fact for fact in facts if switches["negation" if fact.negated else fact.kind])

    def iter_evidence(
        self, images: ImageFeatures, facts: PackedFacts, use_head: bool = True
    ) -> Iterator[tuple[Evidence, Tensor]]:
        """Yield `compute_evidence` of consecutive blocks of `images`, which may be on the CPU for a scorer on a GPU."""
        device = self.coordinates.device
        words = self.word_encoder.encode(facts.words, device)
        priors = compute_noun_priors(words.nouns, self.word_encoder.encode(TYPICAL_WORDS, device).nouns)
        matcher = PhraseMatcher(
            to_device(facts.phrases, device), words, self.coordinates, self.head if use_head else None
        )
        row_count = max(1, *map(len, words), *map(len, facts.phrases))
        max_elements = _MAX_BLOCK_ELEMENTS.get(device.type, _MAX_BLOCK_ELEMENTS["cpu"])
        block_size = min(_MAX_IMAGE_BLOCK_SIZE, max(1, max_elements // (row_count * len(self.coordinates))))
        for start in range(0, len(images), block_size):
            evidence, attention = matcher.compute_evidence(images.select(slice(start, start + block_size)).to(device))
            yield evidence._replace(nouns=evidence.nouns + priors), attention

    @torch.no_grad()
    def forward(self, images: ImageFeatures, texts: Sequence[Facts], paired: bool = False) -> Tensor:
        """Return the sum of the terms, [images, texts], or with `paired` that of image i and text i, [pairs].

        It has no gradient: the head learns from phrases, never from whole texts.
        """
        if paired:
            self.word_encoder.encode(pack_facts(texts).words, self.coordinates.device)  # in large batches
            blocks = [slice(start, start + _PAIR_BLOCK_SIZE) for start in range(0, len(texts), _PAIR_BLOCK_SIZE)]
            return torch.cat([self._sum_terms(images.select(block), texts[block]).diagonal() for block in blocks])
        starts = range(0, len(texts), _TEXT_BLOCK_SIZE)
        return torch.cat([self._sum_terms(images, texts[start : start + _TEXT_BLOCK_SIZE]) for start in starts]).T

    def _sum_terms(self, images: ImageFeatures, texts: Sequence[Facts]) -> Tensor:
        """Return [texts, images]."""
        facts = pack_facts([self.select_facts(facts) for facts in texts])
        if not facts.words.nouns:
            return self.coordinates.new_zeros(len(texts), len(images))
        entries, phrases = to_device([facts.entries, facts.phrases], self.coordinates.device)
        tables = (compute_logits(evidence, phrases, CONSTANTS) for evidence, _ in self.iter_evidence(images, facts))
        sums = [sum_contributions(entries, logits, len(texts), CONSTANTS) for logits in tables]
        return self.term_scale * torch.cat(sums, dim=1)


def build_scorer(
    backbone: Backbone, settings: GroundingSettings, copy_text_tower: bool = False
) -> GroundingScorer | None:
    """Return an untrained scorer on the CPU, or warn and return None if `backbone` has no patch features.

    `copy_text_tower` keeps the word vectors fixed while the text tower of `backbone` is trained.
    """
    if backbone.patch_grid_size is None:
        logger.warning("%s has no patch features, so it is scored globally.", backbone.spec.architecture)
        return None
    word_encoder = WordEncoder.from_copy(backbone) if copy_text_tower else WordEncoder.from_shared(backbone)
    return GroundingScorer(settings, word_encoder, backbone.embedding_dim, backbone.patch_grid_size)
