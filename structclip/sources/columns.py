"""Map the columns of a table to their roles."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from structclip.errors import StructclipError
from structclip.sources.errors import MissingColumnError, format_values
from structclip.sources.records import Columns, RejectedRecord
from structclip.sources.rows import Row

# Names as normalize_column_name returns them. An earlier group takes precedence; two names in one group are ambiguous.
COLUMN_ALIASES = {
    "image": (
        ("image", "img", "jpg", "jpeg", "png", "webp", "imagebytes"),
        ("filepath", "imagepath", "imgpath", "path"),
        ("filename", "imagefile", "imagefilename", "imagename", "file", "photo", "picture"),
        ("imageid",),
        ("imagesrc", "productimageurl", "images"),
    ),
    "caption": (
        ("caption", "captions"),
        ("text", "txt", "sentence", "sentences"),
        ("title",),
        ("description", "alttext", "comment"),
        ("conversations", "conversation", "messages"),
    ),
    "negatives": (("negcaption", "negcaptions", "negativecaption", "negativecaptions", "negative", "negatives"),),
    "split": (("split",),),
}
_FAILED_STATUSES = {"failed_to_download", "failed_to_resize", "failed", "failure", "error", "rejected"}
_TRUE_VALUES = {"true", "1", "1.0", "yes"}
# The values with which a dataset marks a row as unusable, by column: img2dataset's status and VizWiz's flags.
_FLAG_VALUES = {
    "status": _FAILED_STATUSES,
    **dict.fromkeys(("isrejected", "isprecanned", "isfailed", "rejected", "failed", "wascancelled"), _TRUE_VALUES),
}
_NUMBERED_NAME = re.compile(r"(\D+)\d{1,2}")


@dataclass(frozen=True)
class ColumnMapping:
    """The columns that have each role, spelled as in the file."""

    image: str | None
    captions: tuple[str, ...]
    negatives: str | None
    split: str | None
    flags: tuple[str, ...]
    all_names: tuple[str, ...]

    @property
    def used_names(self) -> list[str]:
        names = (self.image, *self.captions, self.negatives, self.split, *self.flags)
        return list(dict.fromkeys(name for name in names if name is not None))

    def build_row(self, name: str, cells: Mapping[str, object]) -> Row | RejectedRecord:
        """Return `cells`, which are keyed by column, as a Row; or a skipped record if the dataset flags the row."""
        row = Row(
            name,
            None if self.image is None else cells.get(self.image),
            [cells.get(column) for column in self.captions],
            None if self.negatives is None else cells.get(self.negatives),
            None if self.split is None else cells.get(self.split),
            cells,
        )
        for column in self.flags:
            value = str(cells.get(column))[:40].strip()
            if value.lower() in _FLAG_VALUES[normalize_column_name(column)]:
                return RejectedRecord(
                    name, f"the dataset marks it with {column}={value}", row.declared_split, "skipped"
                )
        return row

    def describe(self) -> str:
        """Return the role of each column, on one line."""
        roles = {
            "image": [self.image],
            "caption": self.captions,
            "negatives": [self.negatives],
            "split": [self.split],
            "flags": self.flags,
            "unused": [name for name in self.all_names if name not in self.used_names],
        }
        names_by_role = {role: [name for name in names if name] for role, names in roles.items()}
        return "; ".join(f"{role} {format_values(names, 10)}" for role, names in names_by_role.items() if names)


@lru_cache(maxsize=4096)
def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without spaces, underscores and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def match_columns(role: str, names: Sequence[str], requested: Columns) -> list[str]:
    """Return the entries of `names` that the requested names of `role` match, or else that its aliases match."""
    if requested_names := requested.get_names(role):
        return [name for requested_name in requested_names for name in _match_name(requested_name, names)]
    reserved = {normalize_column_name(name) for other in COLUMN_ALIASES for name in requested.get_names(other)}
    available = [name for name in names if normalize_column_name(name) not in reserved]
    get_key = _strip_number if role == "caption" else normalize_column_name
    for aliases in COLUMN_ALIASES[role]:
        if matches := [name for name in available if get_key(name) in aliases]:
            return matches
    return []


def map_columns(
    names: Sequence[str], requested: Columns, origin: object, required_roles: Sequence[str] | None = None
) -> ColumnMapping:
    """Assign roles to the columns `names` of the file `origin`, which only messages use.

    Raises MissingColumnError if a requested column or one of `required_roles` is absent, and StructclipError if a
    role is ambiguous. The default `required_roles` are those of `requested`.
    """
    required_roles = requested.required_roles if required_roles is None else required_roles
    columns = {role: _select_columns(role, names, requested, origin, role in required_roles) for role in COLUMN_ALIASES}
    image, negatives, split = (next(iter(columns[role]), None) for role in ("image", "negatives", "split"))
    if image and len(columns["caption"]) > 1 and not requested.caption and requested.is_caption_required:
        image_columns = [name for name in names if _strip_number(name) == _strip_number(image)]
        if len(image_columns) > 1:
            raise StructclipError(
                f"{origin} has several image columns ({format_values(image_columns)}) and several caption columns "
                f"({format_values(columns['caption'])}): choose with --image-column and --caption-column"
            )
    return ColumnMapping(image, tuple(columns["caption"]), negatives, split, find_flag_columns(names), tuple(names))


def find_flag_columns(names: Sequence[str]) -> tuple[str, ...]:
    """Return the entries of `names` in which a dataset can mark a row as failed or rejected."""
    return tuple(name for name in names if normalize_column_name(name) in _FLAG_VALUES)


def _select_columns(role: str, names: Sequence[str], requested: Columns, origin: object, required: bool) -> list[str]:
    matches = match_columns(role, names, requested)
    absent = [name for name in requested.get_names(role) if not _match_name(name, names)]
    if absent or (required and not matches):
        subject = f"column {absent[0]!r}" if absent else f"{role} column"
        raise MissingColumnError(
            f"{origin} has no {subject}; its columns are {format_values(names)}: choose with --{role}-column", names
        )
    if role == "caption" and requested.caption:
        is_ambiguous = any(len(_match_name(name, names)) > 1 for name in requested.get_names(role))
    else:
        # caption_1 and caption_2 are two captions. caption and Caption, or text and sentence, are two candidates.
        is_ambiguous = len({_strip_number(name) for name in matches}) > 1 or len(matches) > len(
            set(map(normalize_column_name, matches))
        )
    if is_ambiguous and not (required or requested.is_caption_required or requested.get_names(role)):
        return []
    if is_ambiguous:
        fix = f"choose with --{role}-column" if len(set(matches)) == len(matches) else "rename one"
        raise StructclipError(f"{origin} has more than one {role} column ({format_values(matches)}): {fix}")
    return list(dict.fromkeys(matches))


def _match_name(requested_name: str, names: Sequence[str]) -> list[str]:
    key = normalize_column_name(requested_name)
    exact_matches = [name for name in names if name == requested_name]
    return exact_matches or [name for name in names if normalize_column_name(name) == key]


def _strip_number(name: str) -> str:
    key = normalize_column_name(name)
    match = _NUMBERED_NAME.fullmatch(key)
    return match[1] if match else key
