"""The parser's network in numpy: a two-layer BiLSTM tagger and a scorer for word pairs.

Every input to a matrix product is a multiple of 1 / QUANTIZATION_SCALE, so float32 sums are exact in any order. A
caption's graph therefore depends neither on its batch nor on the number of BLAS threads.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

QUANTIZATION_SCALE = 128
MAX_RELATIVE_DISTANCE = 12
"""Relative positions are clipped to this many words."""


class Role(IntEnum):
    """The function of a word in the graph. The last word of a name is OBJECT or ATTRIBUTE; earlier ones are INNER."""

    OTHER = 0
    OBJECT = 1
    OBJECT_INNER = 2
    ATTRIBUTE = 3
    ATTRIBUTE_INNER = 4


# The reserved pair labels. Every other label is a relation name, or the preposition after a verb.
UNRELATED_LABEL, ATTRIBUTE_LABEL, VERB_ONLY_LABEL = 0, 1, 2


def get_distance_index(origin: Any, target: Any) -> Any:
    """Return the row of a relative-position table for `target - origin`. Accepts numpy arrays and torch tensors."""
    return (target - origin).clip(-MAX_RELATIVE_DISTANCE, MAX_RELATIVE_DISTANCE) + MAX_RELATIVE_DISTANCE


def _quantize(values: Array) -> Array:
    values *= QUANTIZATION_SCALE
    np.rint(values, out=values)
    values *= 1 / QUANTIZATION_SCALE
    return values


class Network:
    """Inference over `tensors`, the int16 weights of parser.safetensors."""

    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self._weights = {name: values.astype(np.float32) / QUANTIZATION_SCALE for name, values in tensors.items()}

    def encode(self, word_ids: Array, suffix_ids: Array, lengths: Array) -> Array:
        """Return [words, width] states for the concatenated sentences, given [words] ids and [sentences] `lengths`."""
        # Packed by time step, longest sentence first, so that each step is one matrix product without padding.
        order = np.argsort(-lengths, kind="stable")
        starts, lengths = (np.cumsum(lengths) - lengths)[order], lengths[order]
        batch_sizes = [int((lengths > step).sum()) for step in range(lengths[0])]
        forward = np.concatenate([starts[:batch_size] + step for step, batch_size in enumerate(batch_sizes)])
        backward = np.concatenate(
            [(starts + lengths - 1)[:batch_size] - step for step, batch_size in enumerate(batch_sizes)]
        )

        states = self._weights["words"][word_ids] + self._weights["suffixes"][suffix_ids]
        for layer in range(2):
            inputs, width = states, len(self._weights[f"lstm{layer}.forward.state"])
            states = np.empty((len(inputs), 2 * width), np.float32)
            states[forward, :width] = self._run_lstm(f"lstm{layer}.forward", inputs[forward], batch_sizes)
            states[backward, width:] = self._run_lstm(f"lstm{layer}.backward", inputs[backward], batch_sizes)
        return states

    def _run_lstm(self, name: str, inputs: Array, batch_sizes: list[int]) -> Array:
        recurrent = self._weights[f"{name}.state"]
        width = len(recurrent)
        outputs = np.empty((len(inputs), width), np.float32)
        state, cell = np.zeros((2, batch_sizes[0], width), np.float32)
        offset = 0
        for batch_size in batch_sizes:
            gates = self._apply_linear(name, inputs[offset : offset + batch_size])
            gates += state[:batch_size] @ recurrent
            # sigmoid(x) = (tanh(x / 2) + 1) / 2, and the stored weights are already halved.
            np.tanh(gates, out=gates)
            input_gate, forget_gate, cell_input, output_gate = gates.reshape(batch_size, 4, width).transpose(1, 0, 2)
            cell = ((forget_gate + 1) * cell[:batch_size] + (input_gate + 1) * cell_input) * 0.5
            state = outputs[offset : offset + batch_size] = _quantize((output_gate + 1) * 0.5 * np.tanh(cell))
            offset += batch_size
        return outputs

    def _apply_linear(self, name: str, inputs: Array) -> Array:
        outputs = inputs @ self._weights[f"{name}.weight"]
        outputs += self._weights[f"{name}.bias"]
        return outputs

    def predict_roles_and_tags(self, states: Array) -> tuple[Array, Array]:
        """Return the [words] `Role` values and the [words] part-of-speech ids for `states`."""
        return self._apply_linear("role", states).argmax(1), self._apply_linear("tag", states).argmax(1)

    def score_cues(self, states: Array) -> Array:
        """Return the [words] log-odds that a negation word states something about the image."""
        return self._apply_linear("cue", states)[:, 0]

    def score_pairs(self, states: Array, heads: Array, tails: Array) -> tuple[Array, Array]:
        """Return [pairs, width] features and [pairs, labels] scores for the word indices `heads` and `tails`."""
        unique_indices, index = np.unique(np.concatenate([heads, tails]), return_inverse=True)
        features = self._apply_linear("head", states[unique_indices])[index[: len(heads)]]
        features += self._apply_linear("tail", states[unique_indices])[index[len(heads) :]]
        features += self._weights["gap"][get_distance_index(heads, tails)]
        features = _quantize(np.maximum(features, 0))
        return features, self._apply_linear("label", features)

    def score_verbs(self, states: Array, features: Array, heads: Array, tails: Array, candidates: Array) -> Array:
        """Return [pairs, candidates] scores for each word as the verb of its pair. The head's index means "no verb"."""
        queries, keys = _quantize(self._apply_linear("query", features)), _quantize(self._apply_linear("key", states))
        scores = np.einsum("pd,pcd->pc", queries, keys[candidates])
        scores += self._weights["from_head"][get_distance_index(heads[:, None], candidates), 0]
        return scores + self._weights["from_tail"][get_distance_index(tails[:, None], candidates), 0]
