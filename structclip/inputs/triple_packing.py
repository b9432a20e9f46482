"""Turn captions' triples into the rows of word pieces that KEE reads."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

TOKENS_PER_PART = 5
ROW_WIDTH = 32


class PackedTriples(NamedTuple):
    """Graphs side by side in rows, none split between two. NumPy arrays, or tensors on the device."""

    token_ids: Any  # rows x width x (head, relation, tail) x TOKENS_PER_PART; 0 pads
    segment_ids: Any  # rows x width: the graph that a triple belongs to; the number of graphs marks padding
    triple_counts: Any  # triples in each graph


class TriplePacker:
    """Tokenize triples with BERT's tokenizer. It is picklable and imports no torch, for Ray Data tasks."""

    def __init__(self, tokenizer_json: str, max_triples: int) -> None:
        self.tokenizer_json = tokenizer_json
        self.max_triples = max_triples
        self._tokenizer = Tokenizer.from_str(tokenizer_json)
        self._encode_part = functools.lru_cache(maxsize=2**17)(self._tokenize_part)

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_shared_packer, (self.tokenizer_json, self.max_triples)

    def __call__(self, graphs: Sequence[Sequence[Sequence[str]]]) -> PackedTriples:
        """Pack the first `max_triples` triples of each graph."""
        slot_indices: list[int] = []
        parts: list[list[int]] = []
        triple_counts = np.array([min(len(triples), self.max_triples) for triples in graphs])
        cursor = 0
        for triples, size in zip(graphs, triple_counts.tolist(), strict=True):
            if size > (remaining_width := -cursor % ROW_WIDTH):
                cursor += remaining_width
            slot_indices.extend(range(cursor, cursor + size))
            parts.extend(self._encode_part(part) for triple in triples[:size] for part in triple)
            cursor += size
        slot_count = max(1, -(-cursor // ROW_WIDTH)) * ROW_WIDTH
        token_ids = np.zeros((slot_count, 3, TOKENS_PER_PART), dtype=np.int64)
        token_ids[slot_indices] = np.array(parts, dtype=np.int64).reshape(-1, 3, TOKENS_PER_PART)
        segment_ids = np.full(slot_count, len(graphs))
        segment_ids[slot_indices] = np.repeat(np.arange(len(graphs)), triple_counts)
        return PackedTriples(
            token_ids.reshape(-1, ROW_WIDTH, 3, TOKENS_PER_PART), segment_ids.reshape(-1, ROW_WIDTH), triple_counts
        )

    def _tokenize_part(self, part: str) -> list[int]:
        token_ids = self._tokenizer.encode(part, add_special_tokens=False).ids[:TOKENS_PER_PART]
        return token_ids + [0] * (TOKENS_PER_PART - len(token_ids))


@functools.lru_cache(maxsize=2)
def _get_shared_packer(tokenizer_json: str, max_triples: int) -> TriplePacker:
    """A data worker keeps its cache of word pieces from task to task."""
    return TriplePacker(tokenizer_json, max_triples)
