"""Find near-duplicate images: select candidates by pHash, then align and compare their thumbnails."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from structclip.duplicates.alignment import Floats
from structclip.duplicates.comparison import compare_hashes, compute_square_boxes, is_graphic
from structclip.duplicates.perceptual_hash import CHROMA_SIZE, Hashes, parse_hashes

_BLOCK_SIZE = 256
_MAX_HAMMING_DISTANCE = 16
_CANDIDATE_COUNT = 2
_DESCRIPTOR_SIZE = 10
_MAX_DESCRIPTOR_RMS = 34
_BOX_WEIGHT = 100


class DuplicateIndex:
    """Finds the entry that is the same image after resizing, padding, cropping, mirroring or light editing.

    Args:
        hashes: a result of compute_perceptual_hash for each entry.
    """

    def __init__(self, hashes: Sequence[bytes]) -> None:
        self._indices_by_hash = {value: index for index, value in reversed(list(enumerate(hashes)))}
        entries = parse_hashes(hashes)
        self._entry_count = len(entries)
        self._views = np.concatenate([entries, _mirror_hashes(entries)])
        self._whole_phashes, self._zoomed_phashes = np.ascontiguousarray(self._views["phash"][:, :, 0].T)
        self._descriptors = _compute_descriptors(self._views)
        self._squared_norms = (self._descriptors**2).sum(1)

    def find_matches(self, hashes: Sequence[bytes]) -> NDArray[np.int64]:
        """Return, for each of `hashes`, the index of the matching entry, or -1 if there is none."""
        matches = np.array([self._indices_by_hash.get(value, -1) for value in hashes], dtype=np.int64)
        for start in range(0, len(hashes) if self._entry_count else 0, _BLOCK_SIZE):
            queries = parse_hashes(hashes[start : start + _BLOCK_SIZE])
            block_matches = matches[start : start + _BLOCK_SIZE]
            for candidates in self._select_candidates(queries).T:
                rows = np.flatnonzero((candidates >= 0) & (block_matches < 0))
                if len(rows):
                    rows = rows[compare_hashes(queries[rows], self._views[candidates[rows]])]
                    block_matches[rows] = candidates[rows] % self._entry_count
        return matches

    def _select_candidates(self, queries: Hashes) -> NDArray[np.int64]:
        """Return the nearest views with a similar pHash, [queries, _CANDIDATE_COUNT], padded with -1."""
        descriptors = _compute_descriptors(queries)
        # Squared distances, less each query's own squared norm.
        distances = (-2 * descriptors) @ self._descriptors.T
        distances += self._squared_norms
        max_distances = descriptors.shape[1] * _MAX_DESCRIPTOR_RMS**2 - (descriptors**2).sum(1)
        rows, views = np.divmod(np.flatnonzero(distances <= max_distances[:, None]), len(self._views))
        whole, zoomed = queries["phash"][:, :, 0][rows].T
        # Either image may be the crop of the other.
        view_whole, view_zoomed = self._whole_phashes[views], self._zoomed_phashes[views]
        bit_counts = np.bitwise_count([view_whole ^ whole, view_zoomed ^ whole, view_whole ^ zoomed]).min(0)
        rows, views = rows[bit_counts <= _MAX_HAMMING_DISTANCE], views[bit_counts <= _MAX_HAMMING_DISTANCE]

        views = views[np.lexsort((distances[rows, views], rows))]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        is_nearest = ranks < _CANDIDATE_COUNT
        candidates = np.full((len(queries), _CANDIDATE_COUNT), -1, dtype=np.int64)
        candidates[rows[is_nearest], ranks[is_nearest]] = views[is_nearest]
        return candidates


def _mirror_hashes(hashes: Hashes) -> Hashes:
    mirrored = hashes.copy()
    for field in ("phash", "luma", "chroma"):
        mirrored[field] = hashes[field][..., ::-1]
    mirrored["box"][:, [0, 2]] = 1 - hashes["box"][:, [2, 0]]
    return mirrored


def _compute_descriptors(hashes: Hashes) -> Floats:
    """Return a coarse vector of luma, chroma and content box for each hash, by which candidates are ranked."""
    luma = _reduce_planes(hashes["luma"][:, None], _DESCRIPTOR_SIZE)
    chroma = _reduce_planes(hashes["chroma"], CHROMA_SIZE // 2)
    boxes = _BOX_WEIGHT * is_graphic(hashes)[:, None] * compute_square_boxes(hashes)
    return np.concatenate([luma - 128, 2 * (chroma - 128), boxes], axis=1, dtype=np.float32)


def _reduce_planes(planes: NDArray[np.uint8], size: int) -> Floats:
    """Average `planes`, [count, channels, n, n], down to `size` x `size`, and flatten each item."""
    count, channel_count, full_size, _ = planes.shape
    averages = np.repeat(np.eye(size, dtype=np.float32), full_size // size, axis=1) * np.float32(size / full_size)
    return (averages @ planes.astype(np.float32) @ averages.T).reshape(count, channel_count * size**2)
