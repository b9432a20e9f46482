"""Runs the network on words, and looks its outputs up in the parser's tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from structclip.graphs.arcs import ArcDecoder
from structclip.graphs.assemble import Arc
from structclip.graphs.network import Array, Network

SUFFIX_LENGTH = 3


class TaggedBatch(NamedTuple):
    """The outputs for the concatenated words of several sentences. `slices` selects the words of each sentence."""

    states: Array
    roles: Array
    tags: Array
    slices: list[slice]


class Tagger:
    """The network of `tensors` with the vocabularies of `tables`, the contents of parser.json."""

    def __init__(self, tensors: Mapping[str, Array], tables: Mapping[str, Any]) -> None:
        self.network = Network(tensors)
        # Row 0 of both embedding tables is the out-of-vocabulary row.
        self.word_ids = {word: row for row, word in enumerate(tables["words"].split(), 1)}
        self._suffix_ids = {suffix: row for row, suffix in enumerate(tables["suffixes"].split(), 1)}
        self._tags = np.array(tables["tags"], object)
        self._arc_decoder = ArcDecoder(self.network, tables["labels"])

    def tag_sentences(self, sentences: Sequence[Sequence[str]]) -> TaggedBatch:
        """Return the state, the role and the part of speech of each word of the non-empty `sentences`."""
        words, lengths = [word for sentence in sentences for word in sentence], [*map(len, sentences)]
        states = self.network.encode(
            np.array([self.word_ids.get(word, 0) for word in words]),
            np.array([self._suffix_ids.get(word[-SUFFIX_LENGTH:], 0) for word in words]),
            np.array(lengths),
        )
        roles, tag_ids = self.network.predict_roles_and_tags(states)
        slices = [slice(*bounds) for bounds in pairwise(accumulate(lengths, initial=0))]
        return TaggedBatch(states, roles, self._tags[tag_ids], slices)

    def decode_arcs(self, batch: TaggedBatch) -> list[list[Arc]]:
        """Return the arcs of each sentence of `batch`."""
        lengths = np.array([word_slice.stop - word_slice.start for word_slice in batch.slices])
        return self._arc_decoder.decode(batch.states, batch.roles, lengths)
