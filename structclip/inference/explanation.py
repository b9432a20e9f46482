"""Break a grounded score down into its facts, with their probabilities, and locate the entities in the image."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps

from structclip.backbones.devices import to_device
from structclip.inputs.fact_packing import TERMS, pack_facts
from structclip.inputs.facts import Fact, Facts
from structclip.model.conjunction import CONSTANTS, compute_contributions, compute_logits, select_alternatives
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.grounding import GroundingScorer

# Chosen on dev data. The probabilities are those of a noun that is drawn at random, which few images show.
FOUND_PROBABILITY = 0.3
# A true color, side or count is often far from certain, so it prevents a match only if it is clearly false.
_MIN_MODIFIER_PROBABILITY = 0.05
_EXPLANATION_SIZE = (336, 336)


class LocatedEntity(NamedTuple):
    """`attention` is [rows, columns] over the whole image, and sums to 1. `probability` is that it is shown."""

    name: str
    negated: bool
    attention: np.ndarray
    probability: float

    @property
    def is_found(self) -> bool:
        return self.probability >= FOUND_PROBABILITY

    def to_json(self) -> dict[str, Any]:
        """`x` and `y` are the center, as fractions of the image's width and height."""
        y, x = (
            float(self.attention.sum(1 - axis) @ (np.arange(size) + 0.5) / size)
            for axis, size in enumerate(self.attention.shape)
        )
        certainty = {"probability": self.probability, "found": self.is_found}
        return {"name": self.name, "negated": self.negated, **certainty, "x": x, "y": y}


class Term(NamedTuple):
    """`value` is what `fact` added to the score, as the term `role` of `TERMS`. `probability` is that it is true."""

    role: str
    fact: str
    value: float
    probability: float


@dataclass(frozen=True)
class Match:
    """How well one image matches one text. `terms` leaves out the alternatives of an "or" that the score didn't use."""

    cosine: float
    terms: list[Term]
    entities: list[LocatedEntity] = field(repr=False)

    @property
    def score(self) -> float:
        return self.cosine + sum(term.value for term in self.terms)

    @property
    def probability(self) -> float | None:
        """That of the least probable fact, or None for a text without facts."""
        return min((term.probability for term in self.terms), default=None)

    @property
    def is_match(self) -> bool:
        return all(
            term.probability
            >= (FOUND_PROBABILITY if term.role in ("presence", "negation") else _MIN_MODIFIER_PROBABILITY)
            for term in self.terms
        )


@dataclass(frozen=True)
class Explanation(Match):
    """`pixels` is the whole image, as uint8 [height, width, 3] at a reduced size."""

    caption: str
    pixels: np.ndarray = field(repr=False)

    @classmethod
    def from_match(cls, match: Match, caption: str, image: Image.Image) -> Explanation:
        return cls(**vars(match), caption=caption, pixels=np.asarray(ImageOps.contain(image, _EXPLANATION_SIZE)))

    def to_json(self) -> dict[str, Any]:
        entities = [entity.to_json() for entity in self.entities]
        terms = [term._asdict() for term in self.terms]
        return {"caption": self.caption, "cosine": self.cosine, "terms": terms, "entities": entities}


@torch.no_grad()
def match_images(scorer: GroundingScorer | None, images: ImageFeatures, text: TextFeatures) -> list[Match]:
    """Return the match of each of `images`, which are on the CPU, with the one `text`."""
    cosines = (images.embeddings @ text.embeddings[0]).tolist()
    if not (scorer and cosines and text.facts and (facts := scorer.select_facts(text.facts[0]))):
        return [Match(cosine, [], []) for cosine in cosines]
    packed = pack_facts([facts], locate_all=True)
    entries, phrases = to_device([packed.entries, packed.phrases], scorer.coordinates.device)
    blocks = list(scorer.iter_evidence(images, packed))
    logits = torch.cat([compute_logits(evidence, phrases, CONSTANTS) for evidence, _ in blocks], 1)
    attention = torch.cat([attention for _, attention in blocks], 1).unflatten(-1, scorer.grid_size).cpu().numpy()
    values = scorer.term_scale * compute_contributions(entries, logits, CONSTANTS)
    is_used = select_alternatives(entries, values)
    if scorer.head:
        # The head learns what captions mention. Where they name things otherwise, as shop titles do, it ranks well but
        # is never certain, so a noun is shown if either evidence says so.
        pairs = zip(blocks, scorer.iter_evidence(images, packed, use_head=False), strict=True)
        merged = (trained._replace(nouns=trained.nouns.maximum(other.nouns)) for (trained, _), (other, _) in pairs)
        logits = torch.cat([compute_logits(evidence, phrases, CONSTANTS) for evidence in merged], 1)
    probabilities = (logits[entries.logit_indices] * entries.signs[:, None]).sigmoid()
    rows = zip(values.T.tolist(), probabilities.T.tolist(), is_used.T.tolist(), strict=True)
    roles = [TERMS[term] for term in packed.entries.terms]
    matches = []
    for column, (fact_values, fact_probabilities, selected) in enumerate(rows):
        terms = map(Term, roles, map(str, facts), fact_values, fact_probabilities)
        entities = [
            LocatedEntity(str(fact.head), fact.negated, attention[packed.entities.index(fact.head), column], shown)
            for fact, shown in _iter_shown_probabilities(facts, fact_probabilities)
        ]
        matches.append(Match(cosines[column], list(itertools.compress(terms, selected)), entities))
    return matches


def _iter_shown_probabilities(facts: Facts, probabilities: Sequence[float]) -> Iterator[tuple[Fact, float]]:
    """Yield each presence fact, with the probability that the image shows its noun with the attributes in its name."""
    for fact, probability in zip(facts, probabilities, strict=True):
        if fact.kind == "presence":
            bindings = (
                binding_probability
                for other, binding_probability in zip(facts, probabilities, strict=True)
                if (other.head, other.alternative) == (fact.head, fact.alternative)
                and other.name in fact.head.attributes
            )
            yield fact, 1 - probability if fact.negated else min([probability, *bindings])
