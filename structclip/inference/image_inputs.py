"""The forms in which the Python API takes an image."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, TypeGuard

import numpy as np
from PIL import Image
from torch import Tensor

from structclip.images import ImageFile, ImageSource, InvalidImageError, decode_image, load_image
from structclip.images.decoding import normalize_to_srgb
from structclip.storage import StoragePath

ImageLike = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | np.ndarray | Tensor | ImageSource

_CHANNEL_SHAPES = ((), (1,), (3,), (4,))


def is_image_collection(images: object) -> TypeGuard[Iterable[Any]]:
    """Return whether `images` holds images instead of being one. An array does if it has four axes."""
    if isinstance(images, np.ndarray | Tensor):
        return images.ndim in (1, 4)  # one axis: an array of paths or other objects
    return isinstance(images, Iterable) and not isinstance(images, str | bytes | bytearray | memoryview)


def load_image_input(image: Any, index: int | None = None) -> Image.Image:
    """Return the upright sRGB pixels of an `ImageLike`. An InvalidImageError names its `index` and its path."""
    if (hasattr(image, "name") and hasattr(image, "load")) or isinstance(image, ImageFile):
        return load_image(image)  # it has a name of its own, and its index is only that in a caller's batch
    path = getattr(image, "filename", None)
    try:
        if isinstance(image, str | os.PathLike):
            path = StoragePath.from_uri(image)
            return decode_image(ImageFile(str(path), path).read())
        if isinstance(image, bytes | bytearray | memoryview):
            return decode_image(ImageFile("", data=bytes(image)).read())
        return _normalize_pixels(image)
    except InvalidImageError as error:
        names = [None if index is None else f"images[{index}]", path, error]
        raise InvalidImageError(": ".join(str(name) for name in names if name)) from None


def _normalize_pixels(image: object) -> Image.Image:
    if isinstance(image, np.ndarray | Tensor):
        if (
            str(image.dtype).removeprefix("torch.") != "uint8"
            or image.ndim < 2
            or image.shape[2:] not in _CHANNEL_SHAPES
        ):
            raise InvalidImageError(
                "an array must be uint8 [height, width] or [height, width, 1, 3 or 4 channels], "
                f"not {image.dtype} {list(image.shape)}"
            )
        array = image.cpu().numpy() if isinstance(image, Tensor) else image
        image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    if not isinstance(image, Image.Image):
        raise InvalidImageError(f"expected a path, bytes, a PIL image or an array, not {type(image).__name__}")
    try:
        return normalize_to_srgb(image)
    except (OSError, ValueError) as error:  # PIL reads an opened file's pixels only now
        raise InvalidImageError(f"broken image: {error}") from None
