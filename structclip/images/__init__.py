"""List, resolve and decode image files."""

from structclip.images.decoding import decode_image, normalize_to_srgb
from structclip.images.files import IMAGE_SUFFIXES, ImageFile, InvalidImageError
from structclip.images.listing import list_images
from structclip.images.loading import ImageSource, load_image
from structclip.images.lookup import ImagePathResolver, UnresolvedImage, normalize_path

__all__ = [
    "IMAGE_SUFFIXES",
    "ImageFile",
    "ImagePathResolver",
    "ImageSource",
    "InvalidImageError",
    "UnresolvedImage",
    "decode_image",
    "list_images",
    "load_image",
    "normalize_path",
    "normalize_to_srgb",
]
