"""Accuracy and speed of the parser beside SceneGraphParser's, on one core. docs/parser.md says how to run it."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import statistics
import time

import click
import sng_parser

from structclip.graphs import Parser
from tools.factual import read_factual
from tools.parser.align import get_stem


def build_tuples(objects, triples):
    """Return SPICE's objects, attributes and relations, with inflection folded and no synonyms."""
    elements = [(name,) for name in objects]
    for head, relation, tail in triples:
        elements += [(head,), (head, tail)] if relation == "is" else [(head,), (tail,), (head, relation, tail)]
    return {tuple(" ".join(map(get_stem, part.lower().split())) for part in values) for values in elements}


def convert_baseline_graph(graph):
    names = [entity["head"] for entity in graph["entities"]]
    triples = [
        (names[relation["subject"]], relation["lemma_relation"], names[relation["object"]])
        for relation in graph["relations"]
    ]
    for entity in graph["entities"]:
        triples += [(entity["head"], "is", word["span"]) for word in entity["modifiers"] if word["dep"] != "det"]
    return names, triples


@click.command()
@click.argument("factual")
@click.argument("captions", type=click.File(encoding="utf-8"))
@click.option("--rounds", default=5, show_default=True)
@click.option("--size", default=1000, show_default=True, help="Captions in a round. No caption is timed twice.")
def main(factual, captions, rounds, size):
    """Score on FACTUAL, a CSV, and time on CAPTIONS, one per line."""
    parser, baseline = Parser(), sng_parser.Parser("spacy", model="en_core_web_sm")
    parsers = {
        "structclip": lambda texts: [(graph.objects, graph.triples) for graph in parser.parse(texts)],
        "SceneGraphParser": lambda texts: [convert_baseline_graph(baseline.parse(text)) for text in texts],
    }
    rows, lines = read_factual(factual), captions.read().splitlines()
    expected_graphs = [
        build_tuples((fact[0] for fact in row.facts), (fact for fact in row.facts if fact[1:])) for row in rows
    ]
    for name, parse in parsers.items():
        pairs = list(
            zip(expected_graphs, (build_tuples(*graph) for graph in parse([row.caption for row in rows])), strict=True)
        )
        f1 = statistics.mean(2 * len(expected & actual) / (len(expected) + len(actual)) for expected, actual in pairs)
        exact = statistics.mean(expected == actual for expected, actual in pairs)
        print(f"{name}: tuple F1 {100 * f1:.1f}, exact {100 * exact:.1f}")

    rates = {name: [] for name in parsers}
    for start in range(0, min(rounds * size, len(lines)), size):
        texts = lines[start : start + size]
        for name, parse in parsers.items():
            start_time = time.process_time()
            parse(texts)
            rates[name].append(len(texts) / (time.process_time() - start_time))
    for name, values in rates.items():
        print(f"{name}: {statistics.median(values):.0f} captions/s")
    ratios = [rate / baseline_rate for rate, baseline_rate in zip(*rates.values(), strict=True)]
    print(f"ratio: {statistics.median(ratios):.1f} (from {min(ratios):.1f} to {max(ratios):.1f})")


if __name__ == "__main__":
    main()
