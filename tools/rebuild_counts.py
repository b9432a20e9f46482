"""Rebuilds counts.json: `python -m tools.rebuild_counts --help`."""

from __future__ import annotations

import json
from typing import TextIO

import click

from structclip.errors import StructclipError
from structclip.graphs import Parser
from structclip.negatives.counts import COUNTS_FILE, count_cooccurrences
from tools.factual import read_factual


@click.command()
@click.argument("factual")
@click.argument("sentences", type=click.File(encoding="utf-8"))
@click.option("--out", type=click.File("w", lazy=True), default=str(COUNTS_FILE), help="[default: the package]")
def rebuild_counts(factual: str, sentences: TextIO, out: TextIO) -> None:
    """Count word co-occurrences in the captions of FACTUAL's train.csv and in SENTENCES, one caption per line."""
    try:
        captions = [*(row.caption for row in read_factual(factual)), *sentences]
    except StructclipError as error:
        raise click.ClickException(str(error)) from None
    print(json.dumps(count_cooccurrences(Parser().parse(captions)), separators=(",", ":")), file=out)


if __name__ == "__main__":
    rebuild_counts()
