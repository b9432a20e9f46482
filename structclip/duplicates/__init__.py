"""Hash images, and find copies among them."""

from structclip.duplicates.index import DuplicateIndex
from structclip.duplicates.perceptual_hash import compute_perceptual_hash
from structclip.duplicates.thumbnail_hash import ThumbnailIndex, compute_thumbnail_hash

__all__ = ["DuplicateIndex", "ThumbnailIndex", "compute_perceptual_hash", "compute_thumbnail_hash"]
