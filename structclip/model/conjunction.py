"""From evidence to each fact's probability, and from probabilities to what the facts add to a text's score."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from structclip.backbones.devices import to_device
from structclip.inputs.fact_packing import TERMS, Entries, Phrases, Words
from structclip.model.grounding_logits import Evidence


class TermConstants(NamedTuple):
    """A fact adds `weight * (offset + log(floor + (1 - floor) * sigmoid(logit + shift))) / graph_size ** decay`.

    Only presence has no `floor`, so no other fact can make up for a missing entity. The decay leaves a long
    caption mostly to the cosine, which covers the verbs and relations that have no term.
    """

    weight: float
    shift: float
    floor: float
    offset: float
    decay: float


class Constants(NamedTuple):
    """`tools/fit_conjunction.py` fits these. `calibration` has the slope and intercept of each field of `Evidence`."""

    calibration: Mapping[str, tuple[float, float]]
    terms: Mapping[str, TermConstants]
    presence_margin: float = 4.0  # an entity counts as missing below minus this logit


CONSTANTS = Constants(
    {
        "nouns": (1.4, -4.0),
        "bindings": (1.6, -1.7),
        "positions": (7.0, 0.0),
        "sides": (5.0, -2.0),
        "counts": (0.35, -1.1),
    },
    {
        "presence": TermConstants(0.04, -2.2, 0.0, 0.64, 1.25),
        "binding": TermConstants(0.038, -0.2, 0.025, 1.1, 0.75),
        "position": TermConstants(0.14, -1.0, 0.05, 0.32, 1.0),
        "side": TermConstants(0.15, 0.0, 0.1, 0.5, 1.0),
        "count": TermConstants(0.07, 1.0, 0.05, 0.4, 1.25),
        "negation": TermConstants(0.06, -3.2, 0.03, 0.0, 0.0),
    },
)
TYPICAL_WORDS = Words(["ladder", "violin", "turtle", "bridge"])
_PRIOR_SCALE, _MAX_PRIOR = 0.7, 1.8


def compute_noun_priors(nouns: Tensor, typical_nouns: Tensor) -> Tensor:
    """Return an addition [nouns, 1] to the evidence, from the vectors of `nouns` and of `TYPICAL_WORDS`.

    A general noun, such as "animal", is true of more images than a specific one. It is also closer to the neutral
    prompt, so its vector is shorter and its evidence weaker.
    """
    ratios = typical_nouns.norm(dim=1).mean() / nouns.norm(dim=1, keepdim=True)
    return (_PRIOR_SCALE * (ratios**4 - 1)).clamp(max=_MAX_PRIOR)


def compute_logits(evidence: Evidence, phrases: Phrases, constants: Constants) -> Tensor:
    """Return the calibrated table [rows, images] that `Entries.logit_indices` refers to.

    A fact about an entity is improbable where the entity is missing, whatever its patches happen to suggest.
    """
    pairs = zip(evidence, (constants.calibration[name] for name in Evidence._fields), strict=True)
    nouns, bindings, positions, sides, counts = (slope * values + intercept for values, (slope, intercept) in pairs)
    by_noun = F.logsigmoid(nouns + constants.presence_margin)
    by_entity = by_noun[phrases.entities[:, 0]]
    bindings = bindings + by_noun[phrases.bindings[:, 0]]
    positions = positions + by_entity[phrases.positions[:, 0]] + by_entity[phrases.positions[:, 2]]
    sides, counts = sides + by_entity[phrases.sides[:, 0]], counts + by_entity[phrases.counts[:, 0]]
    table = torch.cat([nouns, bindings, positions, sides, counts])
    return torch.cat([table, table[phrases.absences].amin(1)])


def compute_contributions(entries: Entries, logits: Tensor, constants: Constants) -> Tensor:
    """Return what each of `entries` adds to its text's score, [entries, images]. All alternatives are included."""
    table = to_device(torch.tensor([constants.terms[term] for term in TERMS]).numpy(), logits.device)
    weights, shifts, floors, offsets, decays = table.index_select(0, entries.terms).split(1, dim=1)
    signed = torch.addcmul(shifts, logits.index_select(0, entries.logit_indices), entries.signs[:, None])
    log_probabilities = torch.logaddexp(floors.log(), F.logsigmoid(signed) + (-floors).log1p())
    return weights / entries.graph_sizes[:, None] ** decays * (offsets + log_probabilities)


def sum_contributions(entries: Entries, logits: Tensor, text_count: int, constants: Constants) -> Tensor:
    """Return what all facts add to the scores, [texts, images]."""
    values = compute_contributions(entries, logits, constants)
    if len(entries.member_groups) > 1:
        values = values * select_alternatives(entries, values)
    return values.new_zeros(text_count, values.shape[1]).index_add(0, entries.text_indices, values)


def select_alternatives(entries: Entries, contributions: Tensor) -> Tensor:
    """Return a mask of `entries` that are required or belong to the best member of their group, for each image."""
    sums = contributions.new_zeros(len(entries.member_groups), contributions.shape[1])
    sums = sums.index_add(0, entries.members, contributions)
    groups = entries.member_groups[:, None].expand_as(sums)
    best = sums.scatter_reduce(0, groups, sums, "amax", include_self=False)
    return (sums >= best.gather(0, groups)).index_select(0, entries.members)
