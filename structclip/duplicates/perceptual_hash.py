"""The description of an image from which near-duplicates are detected. Shards store it, so it must not change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from structclip.duplicates.borders import find_content_box

Hashes = NDArray[Any]
"""An array of HASH_DTYPE."""

LUMA_SIZE = 40
CHROMA_SIZE = 10
HASH_DTYPE = np.dtype(
    [
        ("phash", "<u8", (2, 2)),  # [whole or zoomed, as is or mirrored]
        ("luma", "u1", (LUMA_SIZE, LUMA_SIZE)),
        ("chroma", "u1", (2, CHROMA_SIZE, CHROMA_SIZE)),
        ("box", "<f2", (4,)),  # The content's left, top, right and bottom, as fractions of the image's size.
        ("aspect_ratio", "<f2"),
        ("flat_fraction", "<f2"),  # The fraction of pixels that equal their neighbors.
    ]
)
_FLATNESS_SIZE = 128
_MIN_WORKING_SIZE = 300
_PHASH_SIZE = 32
_ZOOM_MARGIN = 0.04
_WINDOW_OFFSET = 0.08
# In 8-bit levels. The thin frame of a mostly flat image has strong JPEG artifacts; a sky must not count as a border.
_EDGE_RANGE, _GRAPHIC_EDGE_RANGE = 5, 24
_MIN_FLAT_FRACTION = 0.7
_MIN_LUMA_DEVIATION = 1.5


def compute_perceptual_hash(image: Image.Image) -> bytes:
    """Return the bytes of one HASH_DTYPE record for the RGB `image`: pHashes and a thumbnail of its content."""
    record = np.zeros((), HASH_DTYPE)
    record["aspect_ratio"] = image.width / image.height
    image = image.reduce((max(1, image.width // _MIN_WORKING_SIZE), max(1, image.height // _MIN_WORKING_SIZE)))
    luma = np.asarray(image.convert("L").resize((_FLATNESS_SIZE, _FLATNESS_SIZE), Image.Resampling.BOX), dtype=np.int16)
    record["flat_fraction"] = np.mean(np.abs(np.diff(luma, axis=0)[:, 1:]) + np.abs(np.diff(luma, axis=1)[1:]) <= 1)

    box = find_content_box(image, _GRAPHIC_EDGE_RANGE if record["flat_fraction"] > _MIN_FLAT_FRACTION else _EDGE_RANGE)
    record["box"] = np.divide(box, image.size * 2)
    content = image.resize((LUMA_SIZE, LUMA_SIZE), Image.Resampling.BILINEAR, box)
    thumbnail, *chroma_bands = content.convert("YCbCr").split()
    record["luma"] = thumbnail
    record["chroma"] = [band.resize((CHROMA_SIZE, CHROMA_SIZE), Image.Resampling.BILINEAR) for band in chroma_bands]
    # The pHash of a single color would be noise, so it stays zero.
    if record["luma"][2:-2, 2:-2].std() < _MIN_LUMA_DEVIATION:
        return record.tobytes()
    for zoom, margin in enumerate((0, _ZOOM_MARGIN)):
        record["phash"][zoom] = [_compute_phash(view, margin) for view in (thumbnail, ImageOps.mirror(thumbnail))]
    return record.tobytes()


def parse_hashes(hashes: Sequence[bytes]) -> Hashes:
    """Return results of compute_perceptual_hash as an array of HASH_DTYPE."""
    return np.frombuffer(b"".join(hashes), HASH_DTYPE)


def _compute_phash(thumbnail: Image.Image, margin: float) -> int:
    # The window is off-center, because most DCT coefficients of a symmetric object are zero and their bits are noise.
    start, end = (margin + _WINDOW_OFFSET) * LUMA_SIZE, (1 - margin) * LUMA_SIZE
    window = thumbnail.resize((_PHASH_SIZE, _PHASH_SIZE), Image.Resampling.BILINEAR, (start, start, end, end))
    return int.from_bytes(np.packbits(imagehash.phash(window).hash).tobytes())
