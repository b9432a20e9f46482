"""Measures how often the parser finds the objects of the model-written queries in queries.tsv, which it never saw."""

import csv
from collections import Counter
from pathlib import Path

import click

from structclip.graphs import Parser


def match_names(graph, is_negated, expected_text):
    """Return whether the names of the entities with `is_negated` end with those of `expected_text`, one by one."""
    entities = [entity for entity in graph.entities if entity.negated == is_negated]
    names = [" ".join(graph.words[entity.start : entity.stop]) for entity in entities]
    expected = expected_text.split(",") if expected_text else []
    return len(names) == len(expected) and all(map(str.endswith, names, expected))


@click.command()
@click.option("--parser", "directory", type=click.Path(exists=True), help="[default: the installed parser]")
def main(directory):
    """Print each misread query, and for each kind of query the number whose absent and whose objects are all right."""
    with Path(__file__).with_name("queries.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    graphs = (Parser(directory) if directory else Parser()).parse([row["query"] for row in rows])
    totals, absent_matches, exact_matches = Counter(), Counter(), Counter()
    for row, graph in zip(rows, graphs, strict=True):
        is_absent_match = match_names(graph, True, row["absent"])
        is_exact = is_absent_match and match_names(graph, False, row["present"])
        totals[row["kind"]] += 1
        absent_matches[row["kind"]] += is_absent_match
        exact_matches[row["kind"]] += is_exact
        if not is_exact:
            print(f"{row['query']}:", ", ".join("NO " * entity.negated + entity.name for entity in graph.entities))
    print(f"\n{'':14}queries  absent objects  all objects")
    for kind, total in totals.items():
        print(f"{kind:14}{total:7}{absent_matches[kind]:16}{exact_matches[kind]:13}")


if __name__ == "__main__":
    main()
