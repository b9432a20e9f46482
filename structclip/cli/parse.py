"""`structclip parse`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from structclip.cli.captions import escape_control_characters, format_heading, iter_caption_batches

if TYPE_CHECKING:
    from structclip.graphs import Attribute, Entity, Relation, SceneGraph


@click.command()
@click.argument("captions", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each caption.")
def parse(captions: tuple[str, ...], as_json: bool) -> None:
    """Show the objects, attributes and relations in captions.

    With no CAPTIONS, reads one from each line of stdin.
    """
    from structclip.graphs import Parser

    parser = Parser()
    for batch in iter_caption_batches(captions):
        click.echo("\n".join(map(_format_json if as_json else _format_text, parser.parse(batch))))


def _format_json(graph: SceneGraph) -> str:
    record: dict[str, object] = {"caption": graph.caption, "objects": graph.objects, "triples": graph.triples}
    if negated_objects := list(dict.fromkeys(entity.name for entity in graph.entities if entity.negated)):
        record["negated_objects"] = negated_objects
    fields = {
        "counts": {entity.name: entity.count for entity in graph.entities if entity.count},
        "sides": {entity.name: entity.side for entity in graph.entities if entity.side},
        "alternatives": [[graph.entities[index].name for index in group] for group in graph.alternatives],
    }
    record |= {key: value for key, value in fields.items() if value}
    if graph.problem:
        record["problem"] = graph.problem
    return json.dumps(record)


def _format_name(element: Entity | Attribute | Relation, negation: str = "not") -> str:
    return escape_control_characters(f"{negation} {element.name}" if element.negated else element.name)


def _format_qualifiers(graph: SceneGraph, index: int) -> Iterator[str]:
    entity = graph.entities[index]
    if entity.count:
        minimum, maximum = entity.count
        yield f"count {minimum}" + ("" if minimum == maximum else f" to {maximum}" if maximum else " or more")
    if entity.side:
        yield f"{entity.side} side"
    if any(index in group[1:] for group in graph.alternatives):
        yield f"alternative to {_format_name(graph.entities[index - 1])}"


def _format_text(graph: SceneGraph) -> str:
    lines = [format_heading(graph.caption, graph.problem)]
    for index, entity in enumerate(graph.entities):
        names = [_format_name(each) for each in graph.attributes if each.owner == index and not each.is_count]
        attributes = ", ".join([*names, *_format_qualifiers(graph, index)])
        lines.append(f"  {click.style(_format_name(entity, 'no'), fg='cyan')}{': ' + attributes if attributes else ''}")
        for relation in graph.relations:
            if relation.head == index:
                tail = click.style(escape_control_characters(graph.entities[relation.tail].name), fg="cyan")
                lines.append(f"    {_format_name(relation)} -> {tail}")
    if not graph.entities and not graph.problem:
        lines.append("  no objects found")
    return "\n".join(lines) + "\n"
