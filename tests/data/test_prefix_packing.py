import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from structclip.inputs.prefix_packing import build_ancestor_mask, pack_prefixes

sequences = st.lists(st.lists(st.integers(1, 3), min_size=1, max_size=12).map(tuple), min_size=1, max_size=30)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(sequences, st.integers(1, 20))
def test_each_sequence_sees_exactly_its_own_tokens_at_their_positions(given_sequences, row_width):
    rows = pack_prefixes(given_sequences, row_width)
    width = rows.tokens.shape[1]
    mask = build_ancestor_mask(rows.subtree_end, np.arange(width))[:, 0]
    assert mask.diagonal(axis1=1, axis2=2).all()
    assert rows.positions.max() < max(map(len, given_sequences))
    for sequence, end in zip(given_sequences, rows.eos_indices, strict=True):
        row, column = divmod(end, width)
        visible = np.flatnonzero(mask[row, column])
        assert tuple(rows.tokens[row, visible]) == sequence
        for depth, node in enumerate(visible):
            assert rows.positions[row, node] == depth
            assert np.flatnonzero(mask[row, node]).tolist() == visible[: depth + 1].tolist()


def test_a_shared_prefix_is_laid_out_once():
    assert pack_prefixes([(1, 2, 3, 4), (1, 2, 5, 4), (1, 2, 3, 4)]).tokens.tolist() == [[1, 2, 3, 4, 5, 4]]
