"""Align pairs of thumbnails that differ by a small crop."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_ITERATION_COUNT = 6
_MAX_PARAMETER = 0.16
_OUTLIER_SCALE = 8.0


def estimate_warps(templates: Floats, images: Floats) -> Floats:
    """Return the scale and shift that map each of `images` onto its template, both [pairs, size, size].

    This is Lucas-Kanade registration with a free gain and offset, and with Cauchy weights so that a watermark does
    not bias it. The result is [pairs, 2, 2]: for y and x, the change of scale and the shift, where the image spans
    -1 to 1.
    """
    pair_count, size, _ = templates.shape
    coordinates = _get_cell_centers(size)
    y_gradients, x_gradients = (gradient * np.float32(size / 2) for gradient in np.gradient(templates, axis=(1, 2)))
    terms = [y_gradients * coordinates[:, None], y_gradients, x_gradients * coordinates, x_gradients]
    terms += [templates - templates.mean((1, 2), keepdims=True), np.ones_like(templates)]
    jacobians = np.stack(terms, axis=1).reshape(pair_count, len(terms), -1)
    warps = np.zeros((pair_count, 2, 2), np.float32)
    weights = np.ones((pair_count, size * size), np.float32)
    for iteration in range(_ITERATION_COUNT):
        warped, valid_mask = warp_images(images, warps)
        errors = (templates - warped).reshape(pair_count, -1, 1)
        weighted = jacobians * (weights * valid_mask.reshape(pair_count, -1))[:, None]
        hessians = weighted @ jacobians.transpose(0, 2, 1) + np.eye(len(terms), dtype=np.float32)
        steps = np.linalg.solve(hessians, weighted @ errors)
        warps = np.clip(warps + steps[:, :4].reshape(-1, 2, 2), -_MAX_PARAMETER, _MAX_PARAMETER)
        if iteration >= _ITERATION_COUNT // 2 - 1:
            residuals = errors[..., 0] - (steps.transpose(0, 2, 1) @ jacobians)[:, 0]
            weights = 1 / (1 + (residuals / _OUTLIER_SCALE) ** 2)
    return warps


def warp_images(images: Floats, warps: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Resample `images`, [pairs, size, size], by `warps`. Also returns the mask of the interior that both cover."""
    size = images.shape[-1]
    coordinates = _get_cell_centers(size)
    positions = (coordinates * (1 + warps[..., :1]) + warps[..., 1:] + 1) * np.float32(size / 2) - np.float32(0.5)
    is_valid = (positions > 0.5) & (positions < size - 1.5)
    is_valid[..., [0, -1]] = False
    distances = np.abs(positions.clip(0, size - 1)[..., None] - np.arange(size, dtype=np.float32))
    weights = np.maximum(1 - distances, 0)
    warped = weights[:, 0] @ images @ weights[:, 1].transpose(0, 2, 1)
    return warped, is_valid[:, 0, :, None] & is_valid[:, 1, None, :]


def _get_cell_centers(size: int) -> Floats:
    return ((np.arange(size) + 0.5) * 2 / size - 1).astype(np.float32)
