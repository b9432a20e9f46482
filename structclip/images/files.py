"""An image file: its name, its location and its bytes."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from structclip.errors import StructclipError
from structclip.storage import StoragePath

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".hif", ".gif", ".bmp", ".tif", ".tiff"}
)
MAX_IMAGE_BYTES = 100_000_000
IMAGE_TOO_LARGE = f"the image file is larger than {MAX_IMAGE_BYTES // 1_000_000} MB"
IMAGE_NOT_FOUND = "image not found"


class InvalidImageError(StructclipError):
    """One image is unusable. The message is the reason, without the image's name."""


@dataclass(frozen=True, slots=True)
class ImageFile:
    """An encoded image, either at `location` or in memory as `data`."""

    name: str
    location: StoragePath | None = None
    data: bytes | None = field(default=None, repr=False)
    size_and_mtime: str = field(default="", compare=False)
    """SIZE:MTIME_NS if the file comes from a directory listing, and otherwise empty."""

    def read(self) -> bytes:
        """Return the encoded bytes.

        Raises InvalidImageError for a missing, unreadable or oversized file. A storage outage raises OSError,
        because it says nothing about the image.
        """
        if self.data is not None:
            _check_size(len(self.data))
            return self.data
        if self.location is None:
            raise InvalidImageError("no image")
        try:
            with self.location.open() as file:
                _check_size(file.size())
                return file.read()
        except OSError as error:
            if isinstance(error, PermissionError) and self.location.is_local:
                raise InvalidImageError("no permission to read the image") from None
            if isinstance(error, FileNotFoundError) or not self.location.get_info().is_file:
                raise InvalidImageError(IMAGE_NOT_FOUND) from None
            raise


def compute_content_hash(data: bytes) -> str:
    """Return the SHA-256 of `data` in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def has_image_suffix(name: str) -> bool:
    """Return whether the file name or path `name` ends in one of IMAGE_SUFFIXES, in any case."""
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_IMAGE_BYTES:
        raise InvalidImageError(IMAGE_TOO_LARGE)
