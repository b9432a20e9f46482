"""Pack tokens and triples into the arrays that the model takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from structclip.inputs.prefix_packing import pack_prefixes
from structclip.inputs.triple_packing import PackedTriples, TriplePacker


class PackedTexts(NamedTuple):
    tokens: Any  # PackedSequences, or texts x context length for a tower that isn't causal
    graphs: PackedTriples | None


@dataclass(frozen=True)
class TextPacker:
    share_prefixes: bool
    context_length: int
    triples: TriplePacker | None

    def __call__(self, tokens: Sequence[tuple[int, ...]], graphs: Sequence[Sequence[Sequence[str]]]) -> PackedTexts:
        """Pack each text's `tokens` and, for a model with KEE, its triples in `graphs`."""
        packed: Any
        if self.share_prefixes:
            # CLIP reads the embedding off the highest token, the first end token; later ones can't affect it.
            packed = pack_prefixes([row[: row.index(max(row)) + 1] for row in tokens])
        else:
            packed = np.array([row + (0,) * (self.context_length - len(row)) for row in tokens])
        return PackedTexts(packed, self.triples(graphs) if self.triples else None)
