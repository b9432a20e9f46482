"""Measures the yield of each kind of rewrite, their speed, and the agreement of their triples with the parser's."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import csv
import random
import statistics
import time
from collections import Counter, defaultdict

import click

from structclip.graphs import Parser
from structclip.negatives import SEMANTIC_KINDS, SWAP_KINDS, Rewriter

_BATCH_SIZE, _MAX_REPARSED = 256, 1000


def compute_f1(expected, actual):
    return 2 * len({*expected} & {*actual}) / (len(expected) + len(actual)) if expected or actual else 1


def print_sample(parser, lines, seed, sample_size):
    """Print the fraction of `lines` with a negative, then one random negative each of `sample_size` random captions."""
    graphs, rng = parser.parse(lines), random.Random(seed)
    negatives = Rewriter(parser, seed).negatives([[graph] for graph in graphs], SEMANTIC_KINDS, 2)
    pairs = [(line, rewrites) for line, [rewrites] in zip(lines, negatives, strict=True) if rewrites]
    print(f"{len(pairs) / len(lines):.1%} of {len(lines)} distinct captions get a negative")
    for line, rewrites in rng.sample(pairs, min(sample_size, len(pairs))):
        rewrite = rng.choice(rewrites)
        print(line, rewrite.kind, rewrite.text, sep="\t")


def print_statistics(parser, lines, seed):
    rewriter, caption_counts, rewrites_by_kind, seconds = Rewriter(parser, seed), Counter(), defaultdict(list), 0
    rewriter.negatives([parser.parse(["Loads spaCy's tokenizer. Two men load the dictionary."])], SEMANTIC_KINDS)
    for start in range(0, len(lines), _BATCH_SIZE):
        start_time = time.process_time()
        graphs = parser.parse(lines[start : start + _BATCH_SIZE])
        images = [[graph] for graph in graphs]
        batch_negatives = rewriter.negatives(images, SEMANTIC_KINDS, 2)
        seconds += time.process_time() - start_time
        for [negatives], [positives] in zip(batch_negatives, rewriter.positives(images, 4), strict=True):
            kinds = {rewrite.kind for rewrite in negatives + positives}
            caption_counts.update(kinds)
            caption_counts["a swap"] += not kinds.isdisjoint(SWAP_KINDS)
            caption_counts["a negative"] += bool(negatives)
            caption_counts["a positive"] += bool(positives)
            for rewrite in negatives + positives:
                rewrites_by_kind[rewrite.kind].append(rewrite)

    print(f"parsing and up to two negatives of each kind: {len(lines) / seconds:.0f} captions/s")
    print(f"{'':18} captions  same triples  triple F1")
    for kind, count in caption_counts.most_common():
        row = f"{kind:18} {count / len(lines):8.1%}"
        if rewrites := rewrites_by_kind[kind][:: 1 + len(rewrites_by_kind[kind]) // _MAX_REPARSED]:
            graphs = parser.parse([rewrite.text for rewrite in rewrites])
            scores = [compute_f1(graph.triples, each.triples) for each, graph in zip(rewrites, graphs, strict=True)]
            row += f" {scores.count(1) / len(scores):13.0%} {statistics.mean(scores):10.0%}"
        print(row)


@click.command()
@click.argument("captions", type=click.File(encoding="utf-8"))
@click.option("--column", help="Read CAPTIONS as a CSV, and take this column.")
@click.option("--sample", "sample_size", type=int, help="Print this many random negatives, for labelling.")
@click.option("--seed", default=0, show_default=True)
def main(captions, column, sample_size, seed):
    """CAPTIONS has one caption per line. Each distinct one is treated as the only caption of its image."""
    lines = [row[column] for row in csv.DictReader(captions)] if column else captions.read().splitlines()
    lines = list(dict.fromkeys(lines))
    if sample_size:
        print_sample(Parser(), lines, seed, sample_size)
    else:
        print_statistics(Parser(), lines, seed)


if __name__ == "__main__":
    main()
