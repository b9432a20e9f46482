"""Caption input and terminal output shared by `structclip parse` and `structclip negatives`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

import click

_BATCH_SIZE = 256


def iter_caption_batches(arguments: Sequence[str], batch_size: int = _BATCH_SIZE) -> Iterator[list[str]]:
    """Yield `arguments` as one batch or, if there are none, the lines of stdin in batches of `batch_size`."""
    if arguments:
        yield list(arguments)
        return
    from structclip.sources.text import decode_text

    stdin = click.open_file("-", "rb")
    if stdin.isatty():
        click.echo("Type one caption per line, then Ctrl-D.", err=True)
    while lines := list(islice(stdin, 1 if stdin.isatty() else batch_size)):
        yield [decode_text(line).rstrip("\r\n") for line in lines]


def escape_control_characters(text: str) -> str:
    """Return `text` with non-printable characters escaped, so that it cannot contain terminal control sequences."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def format_heading(caption: str, problem: str | None) -> str:
    """Return `caption` in bold, followed by a line with `problem` if it was not parsed."""
    title = click.style(escape_control_characters(caption), bold=True)
    return f"{title}\n  {click.style(f'not parsed: {problem}', fg='yellow')}" if problem else title
