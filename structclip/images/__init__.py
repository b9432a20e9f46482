"""List, resolve, decode and compare image files."""

from structclip.images.decoding import decode_image, normalize_to_srgb
from structclip.images.duplicates import DuplicateIndex
from structclip.images.files import IMAGE_SUFFIXES, ImageFile, InvalidImageError
from structclip.images.listing import list_images
from structclip.images.loading import ImageSource, load_image
from structclip.images.lookup import ImagePathResolver, UnresolvedImage, normalize_path
from structclip.images.perceptual_hash import compute_perceptual_hash
from structclip.images.thumbnail_hash import ThumbnailIndex, compute_thumbnail_hash

__all__ = [
    "IMAGE_SUFFIXES",
    "DuplicateIndex",
    "ImageFile",
    "ImagePathResolver",
    "ImageSource",
    "InvalidImageError",
    "ThumbnailIndex",
    "UnresolvedImage",
    "compute_perceptual_hash",
    "compute_thumbnail_hash",
    "decode_image",
    "list_images",
    "load_image",
    "normalize_path",
    "normalize_to_srgb",
]
