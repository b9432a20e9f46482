"""The command that rebuilds the parser's weights."""

from __future__ import annotations

import logging
import zlib
from pathlib import Path
from typing import TextIO

import click

from structclip.errors import StructclipError
from structclip.graphs.cues import CUE_WORDS
from structclip.graphs.parser import DEFAULT_WEIGHTS_DIRECTORY
from tools.factual import read_factual
from tools.parser.align import Aligner
from tools.parser.examples import ParserExample
from tools.parser.pretrained_features import build_word_vectors, tag_captions
from tools.parser.queries import TEMPLATE_WORDS
from tools.parser.train import ParserTrainer, get_frequent_items

VOCABULARY_SIZE, VECTOR_WIDTH = 14_000, 128


@click.command()
@click.argument("factual")
@click.argument("sentences", type=click.File(encoding="utf-8"))
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEFAULT_WEIGHTS_DIRECTORY,
    help="[default: the package]",
)
@click.option("--epochs", type=click.IntRange(1), default=14, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--hold-out", is_flag=True, help="Exclude one image in 25 from training, for validation.")
def rebuild_parser(factual: str, sentences: TextIO, out: Path, epochs: int, seed: int, hold_out: bool) -> None:
    """Train the parser on FACTUAL's train.csv. SENTENCES, full captions one per line, extend its vocabulary."""
    try:
        rows = [row for row in read_factual(factual) if not hold_out or zlib.crc32(row.image_id.encode()) % 25]
        sentence_words = tag_captions([*(row.caption for row in rows), *sentences])
    except StructclipError as error:
        raise click.ClickException(str(error)) from None
    aligner = Aligner()
    aligned = (aligner.align(words, row.facts) for row, words in zip(rows, sentence_words, strict=False) if words)
    examples = [example for example in aligned if example]
    examples += [ParserExample(words, has_graph=False) for words in sentence_words[len(rows) :] if words]
    frequent_words = get_frequent_items((word.text for example in examples for word in example.words), 2)
    training_words = list(dict.fromkeys([*frequent_words, *TEMPLATE_WORDS, *sorted(CUE_WORDS)]))
    words, vectors = build_word_vectors(training_words, VOCABULARY_SIZE, VECTOR_WIDTH)
    trainer = ParserTrainer(examples, words, aligner.build_name_tables())
    trainer.save(trainer.train(vectors, len(training_words), epochs, seed), out)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tools").setLevel(logging.INFO)
    rebuild_parser()
