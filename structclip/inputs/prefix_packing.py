"""Pack token sequences so that a prefix which several share is computed once.

In a causal tower a token's state depends only on the tokens before it. Sorted sequences are laid out as prefix
trees, depth first, in rows of one width; a token attends to its ancestors. No padding to 77, and a negative costs
only the tokens after its first change.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

ROW_WIDTH = 96


class PackedSequences(NamedTuple):
    """NumPy arrays when packed, and tensors on the device."""

    tokens: Any  # rows x width
    positions: Any  # rows x width: the token's index in its sequence
    subtree_end: Any  # rows x width: column j is an ancestor of columns j to subtree_end[j] - 1
    eos_indices: Any  # for each sequence, the index of its last token in the flattened rows


def pack_prefixes(sequences: Sequence[tuple[int, ...]], row_width: int = ROW_WIDTH) -> PackedSequences:
    """Pack `sequences` of token ids into rows of `row_width`, or of the longest sequence's length if that is more."""
    width = max(row_width, *map(len, sequences))
    tokens: list[int] = []
    positions: list[int] = []
    subtree_end: list[int] = []
    eos_indices = {}
    path: list[int] = []  # the indices of the previous sequence's tokens
    previous: tuple[int, ...] = ()

    def close_subtrees(depth: int) -> None:
        for node in path[depth:]:
            subtree_end[node] = (len(tokens) - 1) % width + 1
        del path[depth:]

    def append_tokens(suffix: Sequence[int], depth: int) -> None:
        subtree_end.extend(range(len(tokens) % width + 1, len(tokens) % width + 1 + len(suffix)))
        tokens.extend(suffix)
        positions.extend(range(depth, depth + len(suffix)))

    for sequence in sorted(set(sequences)):
        shared = next((i for i, (a, b) in enumerate(zip(previous, sequence, strict=False)) if a != b), len(previous))
        remaining_width = -len(tokens) % width
        if len(sequence) - shared > remaining_width:
            shared = 0
            close_subtrees(0)
            append_tokens([0] * remaining_width, 0)
        close_subtrees(shared)
        path.extend(range(len(tokens), len(tokens) + len(sequence) - shared))
        append_tokens(sequence[shared:], shared)
        eos_indices[sequence] = path[-1]
        previous = sequence
    close_subtrees(0)
    used = len(tokens)
    append_tokens([0] * (-used % width), 0)
    grid = np.array([tokens, positions, subtree_end]).reshape(3, -1, width)[:, :, : min(width, used)]
    # Padding attends to itself alone; position 0 exists in every tower.
    grid[1][grid[1] >= max(map(len, sequences))] = 0
    return PackedSequences(grid[0], grid[1], grid[2], np.array([eos_indices[sequence] for sequence in sequences]))


def build_ancestor_mask(subtree_end: Any, columns: Any) -> Any:
    """Return [rows, 1, query, key], true where the query may attend to the key. `columns` is 0, 1, .. width - 1."""
    queries = columns[:, None]
    return ((columns <= queries) & (queries < subtree_end[:, None, :]))[:, None]
