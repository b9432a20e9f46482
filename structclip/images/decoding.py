"""Decode image files to upright sRGB pixels. Training and inference share this code."""

from __future__ import annotations

import io
import math
import struct
import threading
from contextlib import closing
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms, JpegImagePlugin, UnidentifiedImageError

from structclip.images.files import InvalidImageError
from structclip.warning_filters import ignore_warnings

MAX_PIXELS = 80_000_000
# Resizing the short side of a very elongated image to the model's input size needs as much memory as a huge image.
MAX_ASPECT_RATIO = 100
# Pillow supports more formats, but runs external programs for some of them.
_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")

# A process decodes one image of more than this size at a time, which bounds the memory of its threads.
_LARGE_PIXEL_COUNT = 26_000_000
_STRIP_PIXEL_COUNT = 1_000_000
_large_image_lock = threading.Lock()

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


def decode_image(data: bytes, min_size: int | None = None, reduce: bool = False) -> Image.Image:
    """Return the upright sRGB pixels of the image file `data`, or raise InvalidImageError with the reason.

    With `min_size`, a large JPEG is decoded at 1/2, 1/4 or 1/8 scale, which is faster. Both sides stay at least 1.5
    times `min_size`, so that resizing to `min_size` gives nearly the same pixels as it does from the full size.
    Without it, a JPEG of more than MAX_PIXELS is decoded at 1/2 scale. `reduce` also scales a very large image of
    another format towards `min_size`, which halves the memory.
    """
    if not data:
        raise InvalidImageError("the image file is empty")
    ignore_warnings(r"PIL\.")
    try:
        image = _open_image(data)
        width, height = image.size
        _check_size(width, height, MAX_PIXELS * (4 if isinstance(image, JpegImagePlugin.JpegImageFile) else 1))
        if min_size:
            image.draft(None, (3 * min_size // 2, 3 * min_size // 2))
        if image.width * image.height > MAX_PIXELS:
            image.draft(None, (width // 2, height // 2))
        if image.width * image.height <= _LARGE_PIXEL_COUNT:
            return normalize_to_srgb(image)
        factor = max(1, 2 * min(image.size) // (3 * min_size)) if reduce and min_size else 1
        with _large_image_lock, closing(image):
            return normalize_to_srgb(image, factor)
    except (InvalidImageError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise InvalidImageError(f"the image has more than {MAX_PIXELS // 1_000_000} million pixels") from None
    except UnidentifiedImageError:
        raise InvalidImageError(f"not an image in a known format ({', '.join(_PILLOW_FORMATS)}, HEIF)") from None
    except Exception as error:  # Pillow's decoders raise many exception types on corrupt files.
        raise InvalidImageError(f"broken image: {error}") from None


def _open_image(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    except Image.DecompressionBombError:
        if not data.startswith(b"\xff\xd8"):
            raise
        with _large_image_lock:  # Pillow's limit applies to the full scale, and only this global variable sets it.
            limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, 2**32
            try:
                return Image.open(io.BytesIO(data), formats=["JPEG"])
            finally:
                Image.MAX_IMAGE_PIXELS = limit
    except UnidentifiedImageError:
        if data[4:8] != b"ftyp":
            raise
    try:
        import pillow_heif  # Imported only for its own files, because its wheel is GPL and may be left out.
    except ImportError:
        raise InvalidImageError("a HEIC image needs the package pillow-heif: pip install pillow-heif") from None
    return pillow_heif.HeifImageFile(io.BytesIO(data))


def normalize_to_srgb(image: Image.Image, factor: int = 1) -> Image.Image:
    """Return a new upright RGB image in the sRGB color space, composited on white and `factor` times smaller.

    The result has no metadata, so the function is idempotent.
    """
    _check_size(*image.size)
    image.load()
    transpose = _EXIF_TRANSPOSE.get(_get_orientation(image))
    profile = image.info.get("icc_profile")
    image = _convert_to_uint8(image)
    normalized = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)), None)
    row_count = factor * math.ceil(_STRIP_PIXEL_COUNT / image.width / factor)
    for top in range(0, image.height, row_count):  # each step makes a copy, which of a whole image can be 320 MB
        strip = image.crop((0, top, image.width, min(image.height, top + row_count)))
        pixels = _convert_to_srgb(strip, profile)
        if strip.has_transparency_data:
            pixels = Image.composite(pixels, Image.new("RGB", strip.size, "white"), strip.convert("RGBA"))
        normalized.paste(pixels.reduce(factor) if factor > 1 else pixels, (0, top // factor))
    return normalized if transpose is None else normalized.transpose(transpose)


def _check_size(width: int, height: int, max_pixels: int = MAX_PIXELS) -> None:
    if width * height > max_pixels:
        raise InvalidImageError(
            f"the image has more than {max_pixels // 1_000_000} million pixels ({width} x {height})"
        )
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
    """Scale 16-bit and floating-point grayscale to 8 bits. Image.convert would clip the values instead."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.array(image, dtype=np.float32), copy=False)
    if image.mode.startswith("I;16") or values.max() > 255:
        white_level = 65535
    else:
        white_level = 1 if image.mode == "F" and values.max() <= 1 else 255
    alpha = Image.fromarray(values != image.info["transparency"]) if "transparency" in image.info else None
    values *= 255 / white_level
    gray = Image.fromarray(values.round(out=values).clip(0, 255, out=values).astype(np.uint8))
    if alpha:
        gray.putalpha(alpha)
    return gray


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
