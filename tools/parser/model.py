"""The network of `structclip.graphs.network` in torch, with its loss."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, dropout, relu

from structclip.graphs.network import MAX_RELATIVE_DISTANCE, QUANTIZATION_SCALE, Array, Role, get_distance_index

WIDTH, PAIR_WIDTH, POINTER_WIDTH = 128, 192, 32
IGNORE_INDEX = -100
CUE_LOSS_WEIGHT = 2


class SentenceBatch(NamedTuple):
    """Sentences of equal length. `words`, `suffixes`, `tags`, `roles` and `cues` are [sentences, length] ids."""

    words: torch.Tensor
    suffixes: torch.Tensor
    tags: torch.Tensor
    roles: torch.Tensor
    cues: torch.Tensor
    pairs: torch.Tensor
    """[pairs, 5]: sentence index, head index, tail index, label and verb index."""


class ParserModel(nn.Module):
    def __init__(self, vectors: torch.Tensor, trained_word_count: int, suffixes: int, tags: int, labels: int) -> None:
        """`vectors` is [words, width], frozen. The first `trained_word_count` words also get a trainable offset."""
        super().__init__()
        self.vectors = torch.cat([torch.zeros(1, vectors.shape[1]), vectors])
        self.project = nn.Linear(vectors.shape[1], WIDTH, bias=False)
        self.word_offsets, self.suffixes = (
            nn.Embedding(trained_word_count + 1, WIDTH),
            nn.Embedding(suffixes + 1, WIDTH),
        )
        self.lstms = nn.ModuleList(nn.LSTM(n * WIDTH, WIDTH, batch_first=True, bidirectional=True) for n in (1, 2))
        self.role, self.tag = nn.Linear(2 * WIDTH, len(Role)), nn.Linear(2 * WIDTH, tags)
        self.cue = nn.Linear(2 * WIDTH, 1)
        self.head, self.tail = nn.Linear(2 * WIDTH, PAIR_WIDTH), nn.Linear(2 * WIDTH, PAIR_WIDTH)
        self.label = nn.Linear(PAIR_WIDTH, labels)
        self.query, self.key = nn.Linear(PAIR_WIDTH, POINTER_WIDTH), nn.Linear(2 * WIDTH, POINTER_WIDTH)
        self.gap = nn.Embedding(2 * MAX_RELATIVE_DISTANCE + 1, PAIR_WIDTH)
        self.from_head, self.from_tail = (
            nn.Embedding(2 * MAX_RELATIVE_DISTANCE + 1, 1),
            nn.Embedding(2 * MAX_RELATIVE_DISTANCE + 1, 1),
        )
        for table in (self.word_offsets, self.suffixes, self.gap, self.from_head, self.from_tail):
            nn.init.normal_(table.weight, std=0.05)

    def _embed(self, words: torch.Tensor, trainable_ids: torch.Tensor) -> torch.Tensor:
        return self.project(self.vectors[words]) + self.word_offsets(
            trainable_ids * (trainable_ids < self.word_offsets.num_embeddings)
        )

    def forward(self, batch: SentenceBatch) -> torch.Tensor:
        """Return the loss per word of `batch`, summed over roles, tags, cues, pair labels and verbs."""
        # Word dropout trains the network to infer misspelled and rare words from their context.
        is_labelled_cue = batch.cues != IGNORE_INDEX
        noise = torch.rand(batch.words.shape) + is_labelled_cue
        states = self._embed(batch.words * (noise > 0.03), batch.words * (noise > 0.12))
        states = states + self.suffixes(batch.suffixes)
        for lstm in self.lstms:
            states = lstm(dropout(states, 0.15))[0]
        states = dropout(states, 0.15)

        sentences, heads, tails, labels, verbs = batch.pairs.T
        length = batch.words.shape[1]
        features = self.head(states).flatten(0, 1).index_select(0, sentences * length + heads)
        features = features + self.tail(states).flatten(0, 1).index_select(0, sentences * length + tails)
        features = relu(features + self.gap(get_distance_index(heads, tails)))
        has_verb, positions = verbs != IGNORE_INDEX, torch.arange(length)
        verb_scores = (
            self.query(features[has_verb])[:, None] * self.key(states).index_select(0, sentences[has_verb])
        ).sum(-1)
        verb_scores = verb_scores + self.from_head(get_distance_index(heads[has_verb, None], positions))[..., 0]
        verb_scores = verb_scores + self.from_tail(get_distance_index(tails[has_verb, None], positions))[..., 0]

        def sum_cross_entropy(scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
            return cross_entropy(scores.flatten(0, -2).float(), targets.flatten(), reduction="sum")

        loss = sum_cross_entropy(self.role(states), batch.roles) + 0.4 * sum_cross_entropy(self.tag(states), batch.tags)
        cue_scores, cue_targets = self.cue(states[is_labelled_cue])[:, 0], batch.cues[is_labelled_cue].float()
        loss = loss + CUE_LOSS_WEIGHT * binary_cross_entropy_with_logits(cue_scores, cue_targets, reduction="sum")
        return (
            loss + sum_cross_entropy(self.label(features), labels) + sum_cross_entropy(verb_scores, verbs[has_verb])
        ) / batch.words.numel()

    @torch.no_grad()
    def export(self) -> dict[str, Array]:
        """Return the weights as the quantized int16 arrays that `Network` loads."""
        all_ids = torch.arange(len(self.vectors))
        weights = {"words": self._embed(all_ids, all_ids)}
        for name, module in self.named_children():
            if isinstance(module, nn.Embedding) and name != "word_offsets":
                weights[name] = module.weight
            elif isinstance(module, nn.Linear) and name != "project":
                weights |= {f"{name}.weight": module.weight.T, f"{name}.bias": module.bias}
        halve_sigmoids = torch.tensor([0.5, 0.5, 1, 0.5]).repeat_interleave(WIDTH)
        for layer, lstm in enumerate(self.lstms):
            for direction, suffix in (("forward", "l0"), ("backward", "l0_reverse")):
                parameters = {
                    key.removesuffix(suffix): value for key, value in lstm.named_parameters() if key.endswith(suffix)
                }
                weights[f"lstm{layer}.{direction}.weight"] = parameters["weight_ih_"].T * halve_sigmoids
                weights[f"lstm{layer}.{direction}.state"] = parameters["weight_hh_"].T * halve_sigmoids
                weights[f"lstm{layer}.{direction}.bias"] = (
                    parameters["bias_ih_"] + parameters["bias_hh_"]
                ) * halve_sigmoids
        return {
            name: np.ascontiguousarray((value * QUANTIZATION_SCALE).round().numpy(), np.int16)
            for name, value in weights.items()
        }
