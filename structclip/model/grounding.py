"""Grounded scoring: the terms that a text's facts add to its cosine similarity with an image."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from structclip.backbones.base import Backbone
from structclip.backbones.devices import to_device
from structclip.config.settings import GroundingSettings
from structclip.inputs.fact_packing import ROLES, Entries, PackedFacts, assign_roles, pack_facts
from structclip.inputs.facts import Fact, Facts
from structclip.model.features import ImageFeatures
from structclip.model.grounding_head import GroundingHead
from structclip.model.grounding_logits import PhraseMatcher, build_patch_coordinates
from structclip.model.word_vectors import WordEncoder

logger = logging.getLogger(__name__)

# By role: the weight of the mean of its logits, and that of the sum of their saturated values. These score a model
# that has no trained grounding, and are where training starts.
_INITIAL_WEIGHTS = {
    "presence": (0.004, 0.006),
    "binding": (0.004, 0.01),
    "relation": (0.002, 0.004),
    "position": (0.04, 0.0),
    "negation": (0.0, 0.1),
    "negation_context": (0.0, 0.04),
    "single_entity_binding": (0.0, 0.1),
}
CAPTION_ROLE_COUNT = 4
"""The first roles' weights are learned on captions. The others are rare there, and use synthetic queries."""

# A saturated value is logsigmoid(logit) + offset. It is zero where the evidence is neutral or, for the roles with
# large weights, at a typical true fact, so that such a text is not favored over one without terms.
_CAPTION_OFFSET, QUERY_OFFSET = math.log(2), 0.3
_TEXT_BLOCK_SIZE = 2048
_PAIR_BLOCK_SIZE = 24
_MAX_IMAGE_BLOCK_SIZE = 256
_MAX_BLOCK_ELEMENTS = {"cpu": 2**22, "cuda": 2**26}


class GroundingScorer(nn.Module):
    """Holds the term weights and the optional head. `word_encoder` is not a submodule, and is never trained."""

    coordinates: Tensor
    initial_weights: Tensor

    def __init__(
        self, settings: GroundingSettings, word_encoder: WordEncoder, embedding_dim: int, grid_size: tuple[int, int]
    ) -> None:
        super().__init__()
        self.settings = settings
        self.word_encoder = word_encoder
        self.grid_size = grid_size
        self.head = GroundingHead(embedding_dim, math.prod(grid_size)) if settings.head else None
        self.caption_log_gains = nn.Parameter(torch.zeros(2 * CAPTION_ROLE_COUNT))
        self.query_log_gains = nn.Parameter(torch.zeros(2 * (len(ROLES) - CAPTION_ROLE_COUNT)))
        self.register_buffer("initial_weights", torch.tensor([_INITIAL_WEIGHTS[role] for role in ROLES]))
        self.register_buffer("coordinates", build_patch_coordinates(grid_size), persistent=False)

    def get_caption_weights(self) -> Tensor:
        """Return the (mean, sum) weights [CAPTION_ROLE_COUNT, 2] of the first roles."""
        return self.initial_weights[:CAPTION_ROLE_COUNT] * self.caption_log_gains.view(-1, 2).exp()

    def get_query_weights(self) -> Tensor:
        """Return the (mean, sum) weights of the other roles."""
        return self.initial_weights[CAPTION_ROLE_COUNT:] * self.query_log_gains.view(-1, 2).exp()

    def select_facts(self, facts: Facts) -> list[tuple[Fact, str]]:
        """Return the (fact, role) pairs of one text, without those whose term is switched off."""
        settings = self.settings
        is_enabled = {
            "presence": settings.presence,
            "binding": settings.binding,
            "relation": settings.relation and settings.head,
            "position": settings.position,
        }
        if not settings.negation:
            facts = tuple(fact for fact in facts if not fact.negated)
        # An absent entity belongs to the negation term, though it has a presence logit.
        pairs = assign_roles(facts)
        return [pair for pair in pairs if is_enabled[pair[0].kind] or (pair[0].negated and pair[0].kind == "presence")]

    def pack(self, texts: Sequence[Facts]) -> PackedFacts:
        return pack_facts([self.select_facts(facts) for facts in texts])

    def build_matcher(self, facts: PackedFacts) -> PhraseMatcher:
        device = self.coordinates.device
        words = self.word_encoder.encode(facts, device)
        return PhraseMatcher(to_device(facts.phrases, device), words, self.coordinates, self.head)

    def compute_contributions(self, entries: Entries, logits: Tensor) -> Tensor:
        """Return what each of `entries` adds to its text's score, [entries, images], from the table `logits`."""
        weights = torch.cat([self.get_caption_weights(), self.get_query_weights().detach()])
        mean_weights, sum_weights = weights.index_select(0, entries.roles).split(1, dim=1)
        signed = logits.index_select(0, entries.logit_indices) * entries.signs[:, None]
        is_caption_role = entries.roles[:, None] < CAPTION_ROLE_COUNT
        saturated = F.logsigmoid(signed) + torch.where(is_caption_role, _CAPTION_OFFSET, QUERY_OFFSET)
        fractions = entries.fractions[:, None]
        # The roles with large weights are averaged, so that a long text doesn't multiply them.
        return (
            mean_weights * fractions * signed + sum_weights * torch.where(is_caption_role, 1.0, fractions) * saturated
        )

    def forward(self, images: ImageFeatures, texts: Sequence[Facts], paired: bool = False) -> Tensor:
        """Return the sum of the terms, [images, texts], or with `paired` that of image i and text i, [pairs].

        The work is done in blocks of bounded size, so `images` may be on the CPU for a scorer on a GPU. Only the
        caption roles' weights get a gradient: the head learns from phrases, never from whole texts.
        """
        if paired:
            self.word_encoder.encode(self.pack(texts), self.coordinates.device)  # fills the cache in large batches
            blocks = [slice(start, start + _PAIR_BLOCK_SIZE) for start in range(0, len(texts), _PAIR_BLOCK_SIZE)]
            return torch.cat([self._sum_terms(images.select(block), texts[block]).diagonal() for block in blocks])
        starts = range(0, len(texts), _TEXT_BLOCK_SIZE)
        return torch.cat([self._sum_terms(images, texts[start : start + _TEXT_BLOCK_SIZE]) for start in starts]).T

    def _sum_terms(self, images: ImageFeatures, texts: Sequence[Facts]) -> Tensor:
        """Return [texts, images]."""
        facts, device = self.pack(texts), self.coordinates.device
        if not facts.entry_facts:
            return self.coordinates.new_zeros(len(texts), len(images))
        with torch.no_grad():
            matcher = self.build_matcher(facts)
        entries = to_device(facts.entries, device)
        row_count = max(len(facts.nouns), len(facts.attributes), *map(len, facts.phrases))
        max_elements = _MAX_BLOCK_ELEMENTS.get(device.type, _MAX_BLOCK_ELEMENTS["cpu"])
        block_size = min(_MAX_IMAGE_BLOCK_SIZE, max(1, max_elements // (row_count * len(self.coordinates))))
        blocks = []
        for start in range(0, len(images), block_size):
            with torch.no_grad():
                logits = matcher.compute_logits(
                    images.select(slice(start, start + block_size)).to(device)
                ).concatenate()
            contributions = self.compute_contributions(entries, logits)
            blocks.append(
                logits.new_zeros(len(texts), logits.shape[1]).index_add(0, entries.text_indices, contributions)
            )
        return torch.cat(blocks, dim=1)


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
