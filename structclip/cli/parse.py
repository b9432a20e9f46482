"""`structclip parse`."""

from __future__ import annotations

import json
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
    if graph.problem:
        record["problem"] = graph.problem
    return json.dumps(record)


def _format_name(element: Entity | Attribute | Relation, negation: str = "not") -> str:
    return escape_control_characters(f"{negation} {element.name}" if element.negated else element.name)


def _format_text(graph: SceneGraph) -> str:
    lines = [format_heading(graph.caption, graph.problem)]
    for index, entity in enumerate(graph.entities):
        attributes = ", ".join(_format_name(attribute) for attribute in graph.attributes if attribute.owner == index)
        lines.append(f"  {click.style(_format_name(entity, 'no'), fg='cyan')}{': ' + attributes if attributes else ''}")
        for relation in graph.relations:
            if relation.head == index:
                tail = click.style(escape_control_characters(graph.entities[relation.tail].name), fg="cyan")
                lines.append(f"    {_format_name(relation)} -> {tail}")
    if not graph.entities and not graph.problem:
        lines.append("  no objects found")
    return "\n".join(lines) + "\n"
