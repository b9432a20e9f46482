"""The records that every reader yields, and the column options that it takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from structclip.images.files import ImageFile
from structclip.sources.splits import Split

RejectKind = Literal["image", "caption", "skipped"]


@dataclass(frozen=True, slots=True)
class Caption:
    """A true caption, with the false captions that the dataset provides for it."""

    text: str
    negatives: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class CaptionedImage:
    """An image with all of its captions. `split` is None if the dataset declares none."""

    image: ImageFile
    captions: tuple[Caption, ...]
    split: Split | None = None


@dataclass(frozen=True, slots=True)
class RejectedRecord:
    """A file, row, caption or image that is not used.

    `kind` is "image" if an image is lost, and "caption" if one caption or row is lost. It is "skipped" if the
    dataset itself marks the row as failed or rejected, or if the file or row is not data; that is never an error.
    """

    name: str
    reason: str
    split: Split | None = None
    kind: RejectKind = "image"


Record = CaptionedImage | RejectedRecord


@dataclass(frozen=True)
class Columns:
    """The column names that the user requested. None selects a column by its aliases; `caption` may name several."""

    image: str | None = None
    caption: str | tuple[str, ...] | None = None
    negatives: str | None = None
    split: str | None = None
    is_caption_required: bool = True

    @property
    def required_roles(self) -> tuple[str, ...]:
        return ("image", "caption") if self.is_caption_required else ("image",)

    def get_names(self, role: str) -> tuple[str, ...]:
        """Return the requested names for `role`, which is one of the field names."""
        names = getattr(self, role) or ()
        return (names,) if isinstance(names, str) else tuple(names)
