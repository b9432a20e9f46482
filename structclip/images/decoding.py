"""Decode image files to upright sRGB pixels. Training and inference share this code."""

from __future__ import annotations

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from structclip.images.files import InvalidImageError

MAX_PIXELS = 80_000_000
# Resizing the short side of a very elongated image to the model's input size needs as much memory as a huge image.
MAX_ASPECT_RATIO = 100
# Pillow supports more formats, but runs external programs for some of them.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")

pillow_heif.register_heif_opener()

_TOO_MANY_PIXELS = f"the image has more than {MAX_PIXELS // 1_000_000} million pixels"
# ImageOps.exif_transpose also rewrites the EXIF block, and fails on the corrupt blocks that some cameras write.
_EXIF_TRANSPOSE = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode_image(data: bytes, min_size: int | None = None) -> Image.Image:
    """Return the upright sRGB pixels of the image file `data`, or raise InvalidImageError with the reason.

    With `min_size`, a large JPEG is decoded at 1/2, 1/4 or 1/8 scale, which is faster. Both sides stay at least 1.5
    times `min_size`, so that resizing to `min_size` gives nearly the same pixels as it does from the full size.
    """
    with _open_image(data) as image:
        if min_size:
            _check_size(*image.size)
            image.draft(None, (3 * min_size // 2, 3 * min_size // 2))
        return normalize_to_srgb(image)


def validate_image(data: bytes) -> None:
    """Raise the InvalidImageError that decode_image would raise. Decodes a JPEG at reduced size, which is faster."""
    with _open_image(data) as image:
        _check_size(*image.size)
        image.draft(None, (1, 1))
        image.load()


@contextmanager
def _open_image(data: bytes) -> Iterator[Image.Image]:
    if not data:
        raise InvalidImageError("the image file is empty")
    try:
        with warnings.catch_warnings(action="ignore"):
            yield Image.open(io.BytesIO(data), formats=FORMATS)
    except (InvalidImageError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise InvalidImageError(_TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise InvalidImageError(f"not an image in a known format ({', '.join(FORMATS)})") from None
    except Exception as error:  # Pillow's decoders raise many exception types on corrupt files.
        raise InvalidImageError(f"broken image: {error}") from None


def normalize_to_srgb(image: Image.Image) -> Image.Image:
    """Return a new upright RGB image in the sRGB colour space, composited on white.

    The result has no metadata, so the function is idempotent.
    """
    _check_size(*image.size)
    image.load()
    transpose = _EXIF_TRANSPOSE.get(_get_orientation(image))
    profile = image.info.get("icc_profile")
    image = _convert_to_uint8(image)
    normalized = _convert_to_srgb(image, profile)
    if image.has_transparency_data:
        normalized = Image.composite(normalized, Image.new("RGB", image.size, "white"), image.convert("RGBA"))
    normalized.info = {}
    return normalized if transpose is None else normalized.transpose(transpose)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise InvalidImageError(f"{_TOO_MANY_PIXELS} ({width} x {height})")
    if not 0 < max(width, height) <= MAX_ASPECT_RATIO * min(width, height):
        raise InvalidImageError(
            f"one side of the image is more than {MAX_ASPECT_RATIO} times the other ({width} x {height})"
        )


def _get_orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # Image viewers ignore a corrupt EXIF block.
        return 1


def _convert_to_uint8(image: Image.Image) -> Image.Image:
    """Scale 16-bit and floating-point greyscale to 8 bits. Image.convert would clip the values instead."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16") or values.max() > 255:
        white_level = 65535
    else:
        white_level = 1 if image.mode == "F" and values.max() <= 1 else 255
    grey = Image.fromarray((values * (255 / white_level)).round().clip(0, 255).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _convert_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    mode = {"CMYK": "CMYK", "L": "L", "LA": "L"}.get(image.mode, "RGB")
    transform = _build_srgb_transform(profile, mode) if isinstance(profile, bytes) else None
    if image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")
    return image.convert("RGB") if transform is None else transform.apply(image.convert(mode))


@lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if `profile` is sRGB, is corrupt or does not apply to `mode`; image viewers ignore those too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in ImageCms.getProfileDescription(source).lower():
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
