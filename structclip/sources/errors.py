"""The errors that tell directory discovery why a file is unusable."""

from __future__ import annotations

from collections.abc import Sequence

from structclip.credentials import redact_uri
from structclip.errors import StructclipError


class MalformedFileError(StructclipError):
    """The file cannot be parsed."""


class NoCaptionsError(StructclipError):
    """The file is well formed and has no captions, like the test split of a competition."""


class MissingColumnError(StructclipError):
    """No column has a required role. `column_names` are the columns that exist."""

    def __init__(self, message: str, column_names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.column_names = tuple(column_names)


def format_values(values: Sequence[str], max_count: int = 30) -> str:
    """Return the first `max_count` of `values` for a message: quoted, truncated, and without URL credentials."""
    quoted = ", ".join(repr(redact_uri(value)[:60]) for value in values[:max_count])
    return quoted + (", ..." if len(values) > max_count else "")
