"""Decode text files. Text is read as it was written, or refused."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

from structclip.sources.errors import MalformedFileError
from structclip.storage import StoragePath

MAX_FILE_BYTES = 1_000_000_000
_MAX_LINE_CHARACTERS = 20_000_000
_MAX_SAMPLE_COUNT = 1000
_CONTEXT_BYTES = 40
_NON_ASCII_RUN = re.compile(rb"[\x80-\xff]+")
_BUFFER_BYTES = 2**22  # Each read of an object store is a request.
# The mark of UTF-32 starts with that of UTF-16.
_ENCODINGS_BY_MARK = {
    **dict.fromkeys((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    codecs.BOM_UTF8: "utf-8-sig",
}
# English text has too few of these characters for a statistical test.
_TYPOGRAPHIC_BYTES = "\u2018\u2019“”\u2013—…•®™©°€£½".encode("cp1252")


def decode_text(data: bytes, encoding: str | None = None, origin: object = "the text") -> str:
    """Return `data` as text, or raise a MalformedFileError that names `origin`. `encoding` is that of --encoding."""
    encoding = _select_encoding(data.splitlines(), encoding, origin)
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeError as error:
        raise _build_decoding_error(origin, encoding, error) from None


def read_file(file: StoragePath) -> bytes:
    """Return the bytes of `file`, or raise MalformedFileError if it is larger than MAX_FILE_BYTES."""
    with file.open() as stream:
        if stream.size() > MAX_FILE_BYTES:
            raise MalformedFileError(
                f"{file} is larger than {MAX_FILE_BYTES // 10**9} GB: use CSV, JSON Lines or Parquet"
            )
        return stream.read()


def read_text(file: StoragePath, encoding: str | None = None) -> str:
    """Return the decoded contents of `file`."""
    return decode_text(read_file(file), encoding, file)


def split_lines(text: str) -> list[str]:
    """Split `text` after each LF, CRLF or CR. Unlike str.splitlines, it keeps Unicode separators inside a line."""
    return io.StringIO(text, newline=None).readlines()


@dataclass(frozen=True)
class TextLines:
    """The lines of `file`, as split_lines returns them. Each iteration streams the file again."""

    file: StoragePath
    encoding: str

    @classmethod
    def open(cls, file: StoragePath, encoding: str | None) -> TextLines:
        """Read all of `file` to select its encoding, as decode_text does."""
        return cls(file, _select_encoding((line.encode("latin-1") for line in cls(file, "latin-1")), encoding, file))

    def __iter__(self) -> Iterator[str]:
        stream = self.file.filesystem.open_input_stream(
            self.file.path, None, 0 if self.file.is_local else _BUFFER_BYTES
        )
        with io.TextIOWrapper(stream, self.encoding) as text:
            try:
                for line in iter(partial(text.readline, _MAX_LINE_CHARACTERS), ""):
                    if len(line) == _MAX_LINE_CHARACTERS:
                        raise MalformedFileError(f"{self.file} has a line of more than {len(line) // 10**6} MB")
                    yield line
            except UnicodeError as error:
                raise _build_decoding_error(self.file, self.encoding, error) from None


def _select_encoding(lines: Iterable[bytes], requested: str | None, origin: object) -> str:
    """Return the first that applies: that of a byte-order mark, UTF-8, `requested`, and Windows-1252."""
    remaining_lines = iter(lines)
    first_line = next(remaining_lines, b"")
    if marked := next((name for mark, name in _ENCODINGS_BY_MARK.items() if first_line.startswith(mark)), None):
        return marked
    valid_count, invalid_count, first_number, samples = 0, 0, 0, []
    for number, line in enumerate(chain([first_line], remaining_lines), 1):
        if _is_utf_8(line):
            valid_count += not line.isascii()
            continue
        for run in _NON_ASCII_RUN.finditer(line):
            if _is_utf_8(run[0]):
                valid_count += 1
            elif (invalid_count := invalid_count + 1) <= _MAX_SAMPLE_COUNT:
                samples.append(line[max(0, run.start() - _CONTEXT_BYTES) : run.end() + _CONTEXT_BYTES])
        first_number = first_number or number
    if requested and invalid_count >= valid_count:
        return requested
    if not invalid_count:
        if b"\0" in first_line.strip(b"\0\n"):
            raise MalformedFileError(f"{origin} is binary, or UTF-16 without a byte-order mark: give --encoding")
        return "utf-8"
    guess = _guess_encoding(b"\n".join(samples))
    if valid_count > invalid_count or (valid_count and guess == "cp1252"):
        raise MalformedFileError(f"{origin} is partly UTF-8, but not in line {first_number}: save it all as UTF-8")
    if guess != "cp1252":
        hint = f" (perhaps {guess})" if guess else ""
        raise MalformedFileError(f"{origin} is not UTF-8: save it as UTF-8, or give its encoding with --encoding{hint}")
    return guess


def _is_utf_8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


def _guess_encoding(data: bytes) -> str | None:
    """Return "cp1252" if Windows-1252 gives the same text as the most probable encoding, and otherwise that one."""
    import chardet  # Imported here because it takes 0.2 s.

    if data.translate(None, _TYPOGRAPHIC_BYTES).isascii():
        return "cp1252"
    guess = chardet.detect(data)["encoding"]
    return "cp1252" if guess and data.decode(guess, "replace") == data.decode("cp1252", "ignore") else guess


def _build_decoding_error(origin: object, encoding: str, error: UnicodeError) -> MalformedFileError:
    reason = getattr(error, "reason", error)
    return MalformedFileError(f"{origin} is truncated or is not valid {encoding} ({reason}): check it, or --encoding")
