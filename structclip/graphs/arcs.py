"""Decodes the network's pair scores into arcs between words."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from structclip.graphs.assemble import Arc
from structclip.graphs.english import PREPOSITIONS
from structclip.graphs.network import ATTRIBUTE_LABEL, UNRELATED_LABEL, VERB_ONLY_LABEL, Array, Network, Role

_BEST_ARC_MIN_ODDS, _OTHER_ARC_MIN_ODDS = 0.3, 3.0


class ArcDecoder:
    """Selects and labels arcs. `labels` names the columns of the network's pair scores."""

    def __init__(self, network: Network, labels: Sequence[str]) -> None:
        self._network, self._labels = network, labels
        self._accepts_verb = np.array([label.partition(" ")[0] in PREPOSITIONS for label in labels])
        self._accepts_verb[VERB_ONLY_LABEL] = True

    def decode(self, states: Array, roles: Array, lengths: Array) -> list[list[Arc]]:
        """Score each object against every object and attribute of its sentence, and return each sentence's arcs.

        Args:
            states: [words, width] encoder states of the concatenated sentences.
            roles: [words] `Role` values.
            lengths: [sentences] word counts.
        """
        sentence_ids, starts = np.repeat(np.arange(len(lengths)), lengths), np.cumsum(lengths) - lengths
        objects = np.flatnonzero(roles == Role.OBJECT)
        nodes = np.flatnonzero((roles == Role.OBJECT) | (roles == Role.ATTRIBUTE))
        first_nodes = np.searchsorted(sentence_ids[nodes], sentence_ids[objects], "left")
        node_counts = np.searchsorted(sentence_ids[nodes], sentence_ids[objects], "right") - first_nodes
        heads = np.repeat(objects, node_counts)
        pair_offsets = np.repeat(first_nodes - (np.cumsum(node_counts) - node_counts), node_counts)
        tails = nodes[np.arange(node_counts.sum()) + pair_offsets]
        features, scores = self._network.score_pairs(states, heads, tails)

        # A relation's odds are summed over its labels, because it can be certain while its label is not.
        is_attribute = roles[tails] == Role.ATTRIBUTE
        odds = np.exp((scores - scores[:, [UNRELATED_LABEL]]).clip(max=30))
        odds = np.where(is_attribute, odds[:, ATTRIBUTE_LABEL], odds[:, VERB_ONLY_LABEL:].sum(1))
        # Every attribute has an owner and most objects depend on an earlier one, so the best arc has a lower threshold.
        dependents = np.where(is_attribute, tails, np.maximum(heads, tails))
        best_odds = np.zeros(len(roles), np.float32)
        np.maximum.at(best_odds, dependents, odds)
        thresholds = np.where(odds == best_odds[dependents], _BEST_ARC_MIN_ODDS * ~is_attribute, _OTHER_ARC_MIN_ODDS)
        selected = np.flatnonzero(odds >= thresholds)
        relation_labels = scores[:, VERB_ONLY_LABEL:].argmax(1) + VERB_ONLY_LABEL
        labels = np.where(is_attribute, ATTRIBUTE_LABEL, relation_labels)[selected]
        heads, tails, features = heads[selected], tails[selected], features[selected]

        arc_sentences = sentence_ids[heads]
        offsets, verbs, verb_arcs = starts[arc_sentences], heads.copy(), np.flatnonzero(self._accepts_verb[labels])
        last_positions = lengths[arc_sentences[verb_arcs], None] - 1
        candidates = offsets[verb_arcs, None] + np.minimum(np.arange(lengths.max()), last_positions)
        verb_scores = self._network.score_verbs(
            states, features[verb_arcs], heads[verb_arcs], tails[verb_arcs], candidates
        )
        means_no_verb = (candidates == heads[verb_arcs, None]) & (labels[verb_arcs, None] != VERB_ONLY_LABEL)
        verb_scores[(roles[candidates] == Role.OBJECT) & ~means_no_verb] = -np.inf
        verbs[verb_arcs] = candidates[np.arange(len(verb_arcs)), verb_scores.argmax(1)]

        verbs = np.where(verbs == heads, -1, verbs - offsets)
        rows = np.stack([arc_sentences, heads - offsets, tails - offsets, labels, verbs], 1)
        odds_by_row = dict(zip(map(tuple, rows.tolist()), odds[selected].tolist(), strict=True))
        arcs: list[list[Arc]] = [[] for _ in lengths]
        for (sentence_id, head, tail, label, verb), arc_odds in odds_by_row.items():
            # Of two arcs that differ only in direction, keep the likelier.
            if arc_odds >= odds_by_row.get((sentence_id, tail, head, label, verb), 0):
                arcs[sentence_id].append(Arc(head, tail, self._labels[label], None if verb < 0 else verb))
        return arcs
