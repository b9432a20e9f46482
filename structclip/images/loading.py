"""Load an image from a file, or from a source that has decoded pixels."""

from __future__ import annotations

from typing import Protocol

from PIL import Image

from structclip.images.decoding import decode_image
from structclip.images.files import ImageFile, InvalidImageError


class DecodedImage(Protocol):
    """A hashable image that needs no file decoder, such as a row of a shard or a crop of another image."""

    @property
    def name(self) -> str: ...

    def load(self) -> Image.Image:
        """Return the upright sRGB pixels."""


ImageSource = ImageFile | DecodedImage


def load_image(source: ImageSource, min_size: int | None = None) -> Image.Image:
    """Return the upright sRGB pixels of `source`, or raise an InvalidImageError that names it.

    `min_size` is as in `decode_image`.
    """
    if not isinstance(source, ImageFile):
        return source.load()
    try:
        return decode_image(source.read(), min_size, reduce=True)
    except InvalidImageError as error:
        raise InvalidImageError(f"{source.name}: {error}") from error
