"""Decode text files."""

from __future__ import annotations

import codecs
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import ftfy

from structclip.sources.errors import MalformedFileError
from structclip.storage import StoragePath

MAX_FILE_BYTES = 1_000_000_000
_MAX_LINE_BYTES = 20_000_000
_BLOCK_BYTES = 2**16
# Each read of an object store is a request.
_REMOTE_BUFFER_BYTES = 2**22
_BYTE_ORDER_MARK = "\ufeff"


def decode_text(data: bytes) -> str:
    """Return `data` as text: UTF-8, UTF-16 with a byte-order mark, or Windows-1252."""
    return _decode_bytes(data).lstrip(_BYTE_ORDER_MARK)


def _decode_bytes(data: bytes) -> str:
    try:
        return data.decode()  # ftfy has the same result for UTF-8, and takes 2 s for each 100 MB.
    except UnicodeDecodeError:
        return ftfy.guess_bytes(data)[0]


def read_file(file: StoragePath) -> bytes:
    """Return the bytes of `file`, or raise MalformedFileError if it is larger than MAX_FILE_BYTES."""
    with file.open() as stream:
        if stream.size() > MAX_FILE_BYTES:
            raise MalformedFileError(
                f"{file} is larger than {MAX_FILE_BYTES // 10**9} GB: use CSV, JSON Lines or Parquet"
            )
        return stream.read()


def read_text(file: StoragePath) -> str:
    """Return the decoded contents of `file`."""
    try:
        return decode_text(read_file(file))
    except UnicodeError as error:
        raise _build_encoding_error(file, error) from None


def split_lines(text: str) -> list[str]:
    """Split `text` after each LF, CRLF or CR. Unlike str.splitlines, it keeps Unicode separators inside a line."""
    return io.StringIO(text, newline=None).readlines()


@dataclass(frozen=True)
class TextLines:
    """The lines of `file`, as split_lines returns them. Each iteration streams the file again.

    The lines end after `max_count` of them, or with the last that is complete once `max_bytes` have been read.
    """

    file: StoragePath
    max_count: int | None = None
    max_bytes: float = math.inf

    def __iter__(self) -> Iterator[str]:
        blocks = (
            io.StringIO(_decode_bytes(block) if index else decode_text(block), newline=None)
            for index, block in enumerate(self._iter_blocks())
        )
        return islice(chain.from_iterable(blocks), self.max_count)

    def _iter_blocks(self) -> Iterator[bytes]:
        """Yield blocks of whole lines. UTF-16 is converted to UTF-8, in which a line end is one byte."""
        file = self.file
        with file.filesystem.open_input_stream(file.path, None, 0 if file.is_local else _REMOTE_BUFFER_BYTES) as stream:
            blocks: Iterator[bytes] = iter(partial(stream.read, _BLOCK_BYTES), b"")
            first_block = next(blocks, b"")
            blocks = chain([first_block], blocks)
            if first_block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                blocks = map(str.encode, codecs.iterdecode(blocks, "utf-16"))
            line_parts: list[bytes] = []
            try:
                for count, block in enumerate(blocks, 1):
                    if end := (block.rfind(b"\n") + 1) or (block.rfind(b"\r", 0, -1) + 1):
                        yield b"".join([*line_parts, block[:end]])
                        line_parts.clear()
                    line_parts.append(block[end:])
                    if count * _BLOCK_BYTES >= self.max_bytes:
                        return
                    if len(line_parts) * _BLOCK_BYTES > _MAX_LINE_BYTES:
                        raise MalformedFileError(f"{file} has a line of more than {_MAX_LINE_BYTES // 10**6} MB")
            except UnicodeError as error:
                raise _build_encoding_error(file, error) from None
            yield b"".join(line_parts)


def _build_encoding_error(file: StoragePath, error: UnicodeError) -> MalformedFileError:
    return MalformedFileError(f"{file} is truncated or is not valid UTF-16: {error}")
