"""The tables of docs/results.md: `structclip eval` of several models on several test sets, embedding each image once.

python -m benchmarks.accuracy --data data --model openai --model openai@grounded --model runs/default search aro
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import click

import structclip
from structclip.evaluation import Benchmark, Evaluation, evaluate, open_benchmark

_INSTANCES = ("coco_eval/test/instances.json", "sugarcrepe/test/val2017")
# The arguments of `structclip eval`: --benchmark, --data and --images.
TEST_SETS = {
    "search": ("search", *_INSTANCES),
    "flickr-search": ("search", "flickr8k"),
    "fashion-search": ("search", "fashion/products.csv"),
    "fashion-retrieval": ("retrieval", "fashion/products.csv"),
    "aerial-search": ("search", "aerial/captions.csv"),
    "aerial-retrieval": ("retrieval", "aerial/captions.csv"),
    "aro": ("aro-attribution", "aro"),
    "spatial": ("spatial", *_INSTANCES),
    "negation": ("negation", *_INSTANCES),
    "binding": ("binding", "flickr8k"),
    "sugarcrepe": ("sugarcrepe", "sugarcrepe/test"),
    "sugarcrepe++": ("sugarcrepe++", "sugarcrepe/test"),
    "retrieval": ("retrieval", "flickr8k"),
    "imagenet": ("classification", "imagenet_sample"),
}


def open_benchmarks(data: Path, names: Sequence[str]) -> list[Benchmark]:
    return [
        dataclasses.replace(open_benchmark(kind, *(str(data / path) for path in paths)), name=name)
        for name in names
        for kind, *paths in [TEST_SETS[name]]
    ]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, required=True, type=click.Choice(list(TEST_SETS)))
@click.option("--data", required=True, type=Path, help="Contains the directories of docs/evaluation.md.")
@click.option(
    "--model", "labels", multiple=True, required=True, help="An address, with @global or @grounded or neither."
)
def main(names: Sequence[str], data: Path, labels: Sequence[str]) -> None:
    models = {
        label: structclip.load(label.partition("@")[0], scoring=label.partition("@")[2] or None) for label in labels
    }
    print_scores(evaluate(models, open_benchmarks(data, names), language_model=None, cases=False))


def print_scores(evaluation: Evaluation) -> None:
    for name, result in evaluation.results.items():
        for label, scores in result.models.items():
            score, shuffled = scores.score, result.shuffled[label].score.value
            parts = ", ".join(
                f"{key} {part.value:.1f}" for key, part in (scores.splits | scores.auxiliary_metrics).items()
            )
            interval = f"{score.value:.1f} [{score.low:.1f}, {score.high:.1f}]"
            click.echo(f"{name} | {label} | {interval} | shuffled {shuffled:.1f} | {parts}")


if __name__ == "__main__":
    main()
