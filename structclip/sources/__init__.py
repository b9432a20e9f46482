"""Read users' datasets, in any supported format, as CaptionedImage and RejectedRecord records."""

from structclip.sources.caption_text import MAX_CAPTION_CHARACTERS
from structclip.sources.catalog import Catalog, CatalogRow, open_catalog
from structclip.sources.discovery import open_source
from structclip.sources.records import Caption, CaptionedImage, Columns, RejectedRecord
from structclip.sources.source import Reader, Source
from structclip.sources.splits import Split

__all__ = [
    "MAX_CAPTION_CHARACTERS",
    "Caption",
    "CaptionedImage",
    "Catalog",
    "CatalogRow",
    "Columns",
    "Reader",
    "RejectedRecord",
    "Source",
    "Split",
    "open_catalog",
    "open_source",
]
