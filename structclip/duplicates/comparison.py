"""Decide whether two perceptual hashes describe the same image."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from structclip.duplicates.alignment import Floats, estimate_warps, warp_images
from structclip.duplicates.perceptual_hash import Hashes

Mask = NDArray[np.bool_]

_MIN_GRAPHIC_FLAT_FRACTION = 0.55
# Luma errors are relative to the thumbnail's standard deviation plus this many 8-bit levels.
_CONTRAST_OFFSET = 5
_MAX_INLIER_ERROR = 0.28
_MIN_INLIER_FRACTION = 0.75
_MIN_DETAIL_CORRELATION = 0.75
_MAX_GRAPHIC_ERROR = 0.8
_MAX_LOCAL_ERROR = 0.2
_MAX_PEAK_TO_MEAN_ERROR = 4
_EDGE_TOLERANCE = 0.3
# In 8-bit levels.
_MAX_LUMA_SHIFT = 30
_MAX_MEDIAN_CHROMA_ERROR = 5
_MAX_GRAPHIC_CHROMA_ERROR = 5
_MAX_GRAPHIC_LUMA_SHIFT = 2
# Fractions of the brightness, of the saturation, of the image's size and of the content's size.
_MAX_GRAPHIC_GAIN = 0.06
_CHROMA_TOLERANCE = 0.12
_MAX_BOX_SHIFT = 0.06
_MAX_SIZE_CHANGE = 0.03
_MAX_CROP_ZOOM = 0.13


def is_graphic(hashes: Hashes) -> Mask:
    """Return whether each image is mostly flat, like a text card or a product on a plain background."""
    return hashes["flat_fraction"] > _MIN_GRAPHIC_FLAT_FRACTION


def compute_square_boxes(hashes: Hashes) -> Floats:
    """Return the content boxes, [count, 4], as they would be after padding each image to a square."""
    aspect_ratios = hashes["aspect_ratio"].astype(np.float32)[:, None]
    scales = np.minimum(1, np.concatenate([aspect_ratios, 1 / aspect_ratios] * 2, axis=1))
    return (hashes["box"].astype(np.float32) - 0.5) * scales + 0.5


def compare_hashes(first: Hashes, second: Hashes) -> Mask:
    """Return, for each pair of `first` and `second`, whether both are the same image.

    A quarter of the area may differ, which allows for a watermark. Between two graphics a small difference is another
    word or product, so they must agree everywhere, and in the size and position of their content.
    """
    are_graphics = is_graphic(first) & is_graphic(second)
    matches = ~are_graphics | _have_same_layout(first, second)
    if matches.any():
        matches[matches] = _compare_thumbnails(first[matches], second[matches], are_graphics[matches])
    return matches


def _have_same_layout(first: Hashes, second: Hashes) -> Mask:
    """Return whether resizing, padding or a small crop explains the difference between the content boxes."""
    boxes = np.stack([first["box"], second["box"]]).astype(np.float32)
    square_boxes = np.stack([compute_square_boxes(first), compute_square_boxes(second)])
    is_resized = np.abs(boxes[0] - boxes[1]).max(1) <= _MAX_SIZE_CHANGE / 3
    shifts = np.minimum(np.abs(boxes[0] - boxes[1]).max(1), np.abs(square_boxes[0] - square_boxes[1]).max(1))
    first_sizes, second_sizes = square_boxes[..., 2:] - square_boxes[..., :2]
    zooms = np.sqrt(first_sizes.prod(1) / second_sizes.prod(1))
    # Text one line high has a coarse height, so a pixel or two is always tolerated.
    tolerances = _MAX_SIZE_CHANGE / 2 * first_sizes + 0.003
    is_proportional = (np.abs(first_sizes - zooms[:, None] * second_sizes) <= tolerances).all(1)
    return is_resized | (is_proportional & (shifts <= _MAX_BOX_SHIFT) & (np.abs(np.log(zooms)) <= _MAX_CROP_ZOOM))


def _compare_thumbnails(first: Hashes, second: Hashes, are_graphics: Mask) -> Mask:
    templates, images = first["luma"].astype(np.float32), second["luma"].astype(np.float32)
    warps = estimate_warps(templates, images)
    warped, valid_mask = warp_images(images, warps)
    differences = templates - warped
    shifts = np.median(differences[:, 4:-4, 4:-4], axis=(1, 2), keepdims=True)
    contrasts = templates.std((1, 2), keepdims=True) + _CONTRAST_OFFSET
    errors = np.abs(differences - shifts) / contrasts
    shift_sizes = np.abs(shifts[:, 0, 0])
    chroma = np.stack([warp_images(second["chroma"][:, band].astype(np.float32), warps)[0] for band in (0, 1)], axis=1)
    chroma_errors = np.abs(chroma - first["chroma"])[..., 1:-1, 1:-1].max(1)
    others_match = (
        (_compute_mean(errors <= _MAX_INLIER_ERROR, valid_mask) >= _MIN_INLIER_FRACTION)
        & (np.median(chroma_errors, axis=(1, 2)) <= _MAX_MEDIAN_CHROMA_ERROR)
        & (shift_sizes <= _MAX_LUMA_SHIFT)
        & (_correlate_details(templates, warped, valid_mask) >= _MIN_DETAIL_CORRELATION)
    )

    # Resampling causes errors along every edge, while another letter or digit causes one peak.
    slopes = np.hypot(*np.gradient((templates + warped) / 2, axis=(1, 2))) / contrasts
    peak_errors = ((errors - _EDGE_TOLERANCE * slopes) * valid_mask).max((1, 2))
    peak_limits = _MAX_LOCAL_ERROR + _MAX_PEAK_TO_MEAN_ERROR * _compute_mean(errors, valid_mask)
    # JPEG subsamples chroma, so its error grows with the saturation.
    saturations = np.abs(chroma - 128).max((1, 2, 3))
    chroma_limits = _MAX_GRAPHIC_CHROMA_ERROR + _CHROMA_TOLERANCE * saturations
    graphics_match = (
        (peak_errors <= np.minimum(peak_limits, _MAX_GRAPHIC_ERROR))
        & (chroma_errors.max((1, 2)) <= chroma_limits)
        & (np.median(chroma_errors, axis=(1, 2)) <= chroma_limits / 2)
        & (shift_sizes <= _MAX_GRAPHIC_LUMA_SHIFT + _MAX_GRAPHIC_GAIN * templates.mean((1, 2)))
    )
    return np.where(are_graphics, graphics_match, others_match)


def _correlate_details(first: Floats, second: Floats, valid_mask: Mask) -> Floats:
    """Return the correlation of the clipped Laplacians, which separates images of the same layout, like X-rays."""
    pair = np.stack([first, second])
    neighbors = pair[..., :-4, 2:-2] + pair[..., 4:, 2:-2] + pair[..., 2:-2, :-4] + pair[..., 2:-2, 4:]
    details = np.clip(pair[..., 2:-2, 2:-2] - neighbors / 4, -4, 4)
    mask = valid_mask[:, 2:-2, 2:-2]
    energies = _compute_mean(details[0] ** 2, mask) * _compute_mean(details[1] ** 2, mask)
    return np.divide(_compute_mean(details[0] * details[1], mask), np.sqrt(energies + 1e-6), dtype=np.float32)


def _compute_mean(values: Floats | Mask, mask: Mask) -> Floats:
    return (values * mask).sum((1, 2), dtype=np.float32) / mask.sum((1, 2), dtype=np.float32)
