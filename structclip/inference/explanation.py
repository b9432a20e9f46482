"""Break a grounded score down into its terms, and locate the caption's entities in the image."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from structclip.backbones.devices import to_device
from structclip.inputs.fact_packing import ROLES, pack_facts
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.similarity import compute_similarity

if TYPE_CHECKING:
    from structclip.model.grounding import GroundingScorer


class LocatedEntity(NamedTuple):
    """`attention` is [rows, columns] over the patches, and sums to 1."""

    name: str
    negated: bool
    attention: np.ndarray

    def to_json(self) -> dict[str, Any]:
        """Return the name, and the center as fractions of the width and height of the image tower's input."""
        y, x = (
            float(self.attention.sum(1 - axis) @ (np.arange(size) + 0.5) / size)
            for axis, size in enumerate(self.attention.shape)
        )
        return {"name": self.name, "negated": self.negated, "x": x, "y": y}


class Term(NamedTuple):
    """`value` is what `fact` added to the score, in the role `role` of `ROLES`."""

    role: str
    fact: str
    value: float


@dataclass(frozen=True)
class Explanation:
    """`pixels` is the uint8 [height, width, 3] input of the image tower, which the attention grids cover."""

    caption: str
    cosine: float
    terms: list[Term]
    entities: list[LocatedEntity] = field(repr=False)
    pixels: np.ndarray = field(repr=False)

    @property
    def score(self) -> float:
        return self.cosine + sum(term.value for term in self.terms)

    def to_json(self) -> dict[str, Any]:
        """Return the cosine, the terms, and each entity's center as fractions of `pixels`' width and height."""
        entities = [entity.to_json() for entity in self.entities]
        terms = [term._asdict() for term in self.terms]
        return {"caption": self.caption, "cosine": self.cosine, "terms": terms, "entities": entities}


@torch.no_grad()
def explain_score(
    scorer: GroundingScorer, image: ImageFeatures, text: TextFeatures, caption: str, pixels: np.ndarray
) -> Explanation:
    """Explain the score of one `image` against one `text`, which are the features of `pixels` and `caption`."""
    assert text.facts is not None
    packed, device = scorer.pack(text.facts), scorer.coordinates.device
    logits = scorer.build_matcher(packed).compute_logits(image.to(device))
    values = scorer.compute_contributions(to_device(packed.entries, device), logits.concatenate())[:, 0].tolist()
    terms = [
        Term(ROLES[role], str(fact), value)
        for role, fact, value in zip(packed.entries.roles, packed.entry_facts, values, strict=True)
    ]
    (entities,) = locate_entities(scorer, image, text)
    return Explanation(caption, compute_similarity(image, text).item(), terms, entities, pixels)


@torch.no_grad()
def locate_entities(scorer: GroundingScorer, images: ImageFeatures, text: TextFeatures) -> list[list[LocatedEntity]]:
    """Return, for each of `images`, where the entities of the one `text` are, in the text's order."""
    assert text.facts is not None
    (facts,) = text.facts
    is_negated = {fact.head: fact.negated for fact in reversed(facts) if fact.kind == "presence"}
    phrases = list(reversed(is_negated))
    logits = scorer.build_matcher(pack_facts([], phrases)).compute_logits(images.to(scorer.coordinates.device))
    attention = logits.entity_attention.unflatten(-1, scorer.grid_size).cpu().numpy()
    return [
        [LocatedEntity(str(phrase), is_negated[phrase], attention[row, column]) for row, phrase in enumerate(phrases)]
        for column in range(len(images))
    ]
