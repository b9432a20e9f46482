"""The image hash that shards of format 1 store. Its results must not change, or their splits would."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_BRIGHTNESS_SIDE, _COLOR_SIDE = 16, 8
_BRIGHTNESS_CELLS = _BRIGHTNESS_SIDE**2
THUMBNAIL_HASH_BYTES = _BRIGHTNESS_CELLS + 2 * _COLOR_SIDE**2

# In 8-bit levels. The per-cell limit separates images that differ in one small object or its color.
_MAX_CELL_DIFFERENCE = 12
_MAX_RMS_DIFFERENCE = 3
_BLOCK_SIZE = 256

_COCO_NAME = re.compile(r"(?:coco_(?:train|val|test)20\d\d_)?(0{6}\d{6})\.jpg")
_FLICKR_NAME = re.compile(r"(\d{6,12}_[0-9a-f]{10})(?:_[a-z])?\.jpg")


def compute_thumbnail_hash(image: Image.Image) -> bytes:
    """Return a 16 x 16 luma thumbnail of the RGB `image`, followed by two 8 x 8 chroma thumbnails."""
    side = 4 * _BRIGHTNESS_SIDE
    thumbnail = image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3).convert("YCbCr")
    sides = (_BRIGHTNESS_SIDE, _COLOR_SIDE, _COLOR_SIDE)
    return b"".join(band.reduce(side // size).tobytes() for band, size in zip(thumbnail.split(), sides, strict=True))


def get_collection_id(name: str) -> str | None:
    """Return the COCO or Flickr id in the file name `name`, or None if it has none."""
    file_name = re.split(r"[/\\]", name)[-1].lower()
    for collection, pattern in (("coco", _COCO_NAME), ("flickr", _FLICKR_NAME)):
        if match := pattern.fullmatch(file_name):
            return f"{collection}:{match[1]}"
    return None


class ThumbnailIndex:
    """The names and thumbnail hashes of a set of images."""

    def __init__(self, names: Sequence[str], hashes: Sequence[bytes]) -> None:
        self._ids = {get_collection_id(name) for name in names} - {None}
        cells = np.unique(_stack_cells(hashes), axis=0)
        self._cells = cells[np.argsort(_compute_brightness(cells))]
        self._brightness = _compute_brightness(self._cells)

    def contains(self, names: Sequence[str], hashes: Sequence[bytes]) -> NDArray[np.bool_]:
        """Return, for each image, whether an entry has the same collection id or a matching thumbnail."""
        is_match = np.array([get_collection_id(name) in self._ids for name in names], dtype=bool)
        cells = _stack_cells(hashes)
        order = np.argsort(_compute_brightness(cells))
        for start in range(0, len(order), _BLOCK_SIZE):
            block = order[start : start + _BLOCK_SIZE]
            is_match[block] |= self._contains_thumbnails(cells[block])
        return is_match

    def _contains_thumbnails(self, cells: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """Match `cells`, which are sorted by brightness, against the entries in their brightness range."""
        darkest, brightest = _compute_brightness(cells[[0, -1]])
        low, high = np.searchsorted(self._brightness, [darkest - _MAX_RMS_DIFFERENCE, brightest + _MAX_RMS_DIFFERENCE])
        # Centering keeps the products within the integers that float32 represents exactly.
        queries, entries = cells.astype(np.float32) - 128, self._cells[low:high].astype(np.float32) - 128
        distances = (queries**2).sum(1)[:, None] + (entries**2).sum(1) - 2 * queries @ entries.T
        is_candidate = distances <= THUMBNAIL_HASH_BYTES * _MAX_RMS_DIFFERENCE**2
        is_match = np.zeros(len(cells), dtype=bool)
        for row in np.flatnonzero(is_candidate.any(1)):
            is_match[row] = np.abs(entries[is_candidate[row]] - queries[row]).max(1).min() <= _MAX_CELL_DIFFERENCE
        return is_match


def _stack_cells(hashes: Sequence[bytes]) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(hashes), dtype=np.uint8).reshape(len(hashes), THUMBNAIL_HASH_BYTES)


def _compute_brightness(cells: NDArray[np.uint8]) -> NDArray[np.float64]:
    return cells[:, :_BRIGHTNESS_CELLS].mean(1)
