"""List, resolve and decode image files."""

from structclip.images.decoding import decode_image
from structclip.images.files import ImageFile, InvalidImageError
from structclip.images.listing import list_images
from structclip.images.loading import ImageSource, load_image

__all__ = ["ImageFile", "ImageSource", "InvalidImageError", "decode_image", "list_images", "load_image"]
