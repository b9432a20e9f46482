"""Decode and resize a source image as prepare does."""

from __future__ import annotations

import numpy as np
from PIL import Image

from structclip.backbones.inputs import build_resize_transform
from structclip.backbones.spec import BackboneSpec
from structclip.config.settings import PrepareSettings
from structclip.images import ImageFile, decode_image


class ImageResizer:
    """Lossless shards contain exactly the pixels that inference sees. For others, a large JPEG is decoded reduced."""

    def __init__(self, spec: BackboneSpec, settings: PrepareSettings) -> None:
        self._resize = build_resize_transform(spec)
        self._min_size = None if settings.jpeg_quality is None else spec.max_input_side

    def __call__(self, file: ImageFile) -> tuple[Image.Image, np.ndarray]:
        """Return the uncropped image and the backbone's input, uint8 [height, width, 3]. Raises InvalidImageError."""
        image = decode_image(file.read(), self._min_size)
        return image, self._resize(image)
