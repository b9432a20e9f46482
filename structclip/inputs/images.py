"""The image side of the model's input."""

from __future__ import annotations

from typing import Any, NamedTuple


class ImageInputs(NamedTuple):
    """Pixels, or the cached features of a locked image tower. In a batch, each array has a leading image axis."""

    pixels: Any = None  # uint8 [height, width, 3]
    embeddings: Any = None  # float32 [dim]
    patches: Any = None  # float16 [patches, dim]
