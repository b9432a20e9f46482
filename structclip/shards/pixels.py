"""A shard's images: resized for the backbone, then compressed."""

from __future__ import annotations

import io

import numpy as np
import pyarrow as pa
from PIL import Image

# Version 1 has raw `pixels` and their `width` instead of `image`. A reader ignores the names that a shard lacks.
PIXEL_COLUMNS = ["image", "pixels", "width"]
# CLIP reacts to JPEG's 8 x 8 blocks where they line up with its patches, and to subsampled chroma. Avoiding both raises
# the cosine between an image's embedding before and after compression from 0.96 to 0.98.
_JPEG_MARGIN = 3


def encode_pixels(pixels: np.ndarray, jpeg_quality: int | None) -> bytes:
    """Return uint8 [height, width, 3] as a JPEG with a margin at the top and left, or for None as a PNG."""
    stream = io.BytesIO()
    if jpeg_quality is None:
        Image.fromarray(pixels).save(stream, "PNG", compress_level=1)
    else:
        padded = np.pad(pixels, ((_JPEG_MARGIN, 0), (_JPEG_MARGIN, 0), (0, 0)), "edge")
        Image.fromarray(padded).save(stream, "JPEG", quality=jpeg_quality, subsampling="4:4:4", optimize=True)
    return stream.getvalue()


def decode_pixels(table: pa.Table, row: int) -> np.ndarray:
    """Return uint8 [height, width, 3] from a table that was read with PIXEL_COLUMNS."""
    if "pixels" in table.column_names:
        return np.frombuffer(table["pixels"][row].as_buffer(), np.uint8).reshape(-1, table["width"][row].as_py(), 3)
    image = Image.open(io.BytesIO(table["image"][row].as_py()), formats=("JPEG", "PNG"))
    margin = _JPEG_MARGIN if image.format == "JPEG" else 0
    return np.asarray(image)[margin:, margin:]
