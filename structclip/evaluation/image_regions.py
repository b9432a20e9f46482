"""A benchmark's image inputs: whole images or crops."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from PIL import Image

from structclip.images import ImageFile, ImageSource, InvalidImageError, load_image
from structclip.images.decoding import MAX_PIXELS


@dataclass(frozen=True)
class ImageRegion:
    """An image or a crop of it. Regions with the same file and box are equal, whatever a benchmark names the file."""

    source: ImageSource = field(compare=False)
    box: tuple[int, int, int, int] | None = None
    """Left, top, right and bottom, in pixels. None is the whole image."""
    _identity: Hashable = field(init=False, repr=False)

    def __post_init__(self) -> None:
        identity: object = self.source
        if isinstance(self.source, ImageFile):
            identity = self.source.location if self.source.data is None else self.source.data
        object.__setattr__(self, "_identity", identity)

    @property
    def name(self) -> str:
        return self.source.name

    def load(self) -> Image.Image:
        """Return the region's upright sRGB pixels, or raise an InvalidImageError that names the image."""
        try:
            image = load_image(self.source)
        except InvalidImageError as error:
            raise InvalidImageError(f"{error}; replace the file, or remove it to score a subset") from None
        if self.box is None:
            return image
        left, top, right, bottom = self.box
        if min(right, image.width) <= max(left, 0) or min(bottom, image.height) <= max(top, 0):
            raise InvalidImageError(f"{self.name}: the box {self.box} is outside the image; use the full-size images")
        if (right - left) * (bottom - top) > MAX_PIXELS:
            raise InvalidImageError(f"{self.name}: the box {self.box} has more than {MAX_PIXELS:,} pixels")
        return image.crop(self.box)
