"""Find the content of an image inside padding, frames and plain margins."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Nearer to the content, JPEG artifacts make a border vary by this many 8-bit levels more than its edge.
_ARTIFACT_LEVELS = 16
_MAX_RINGING_FRACTION = 0.4
_JPEG_BLOCK_SIZE = 8
_ARTIFACT_WIDTH = 12
_MAX_NESTED_BORDERS = 3
_MIN_CONTENT_SIZE = 4
_MIN_FRAMED_FRACTION = 0.9


def find_content_box(image: Image.Image, max_edge_range: int) -> tuple[int, int, int, int]:
    """Return (left, top, right, bottom) of the RGB `image` without its single-color borders.

    A border starts at an edge whose pixels differ by at most `max_edge_range` 8-bit levels.
    """
    if not _has_plain_edge(image, max_edge_range):  # most photographs have none, and skip the search
        return 0, 0, *image.size
    planes = np.stack([np.asarray(band) for band in image.convert("YCbCr").split()])
    box = np.array([0, 0, *image.size])
    inward = np.array([1, 1, -1, -1])
    # The pixels next to a removed border contain its JPEG artifacts, so the search for a nested border omits them.
    margins = np.zeros(4, dtype=int)
    for _ in range(_MAX_NESTED_BORDERS):
        left, top, right, bottom = box + inward * margins
        if min(right - left, bottom - top) < _MIN_CONTENT_SIZE:
            break
        region = planes[:, top:bottom, left:right]
        columns, rows = (np.stack([region.min(axis), region.max(axis)]).astype(np.int16) for axis in (1, 2))
        sides = (columns, rows, columns[..., ::-1], rows[..., ::-1])
        widths = np.array([_measure_border(lines, max_edge_range) for lines in sides])
        inner_box = box + inward * np.where(widths > 0, widths + margins, 0)
        if not widths.any() or min(inner_box[2:] - inner_box[:2]) < _MIN_CONTENT_SIZE:
            break
        old_size, new_size = box[2:] - box[:2], inner_box[2:] - inner_box[:2]
        box = inner_box
        # Only padding or a thin frame can enclose another border. Inside a wide margin, one color is content.
        if (new_size / old_size).max() < _MIN_FRAMED_FRACTION:
            break
        margins[widths > 0] = _ARTIFACT_WIDTH
    left, top, right, bottom = box.tolist()
    return left, top, right, bottom


def _has_plain_edge(image: Image.Image, max_edge_range: int) -> bool:
    width, height = image.size
    edges = ((0, 0, 1, height), (0, 0, width, 1), (width - 1, 0, width, height), (0, height - 1, width, height))
    return any(np.ptp(image.crop(edge).convert("YCbCr").getextrema(), axis=1).max() <= max_edge_range for edge in edges)


def _measure_border(extrema: NDArray[np.int16], max_edge_range: int) -> int:
    """Return the number of leading lines that are a border. `extrema` is [minimum or maximum, channel, line]."""
    edge = extrema[..., :1]
    edge_range = np.ptp(edge, axis=0).max()
    if edge_range > max_edge_range:
        return 0
    threshold = edge_range + _ARTIFACT_LEVELS
    differences = np.abs(extrema - edge.mean(0)).max((0, 1))
    if differences.max() <= threshold:
        return len(differences)
    start = int(np.argmax(differences > threshold))
    block = differences[start : start + _JPEG_BLOCK_SIZE]
    return start + int(np.argmax(block >= _MAX_RINGING_FRACTION * block.max()))
