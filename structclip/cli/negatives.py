"""`structclip negatives`."""

from __future__ import annotations

import json
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING

import click

from structclip.cli.captions import escape_control_characters, format_heading, iter_caption_batches

if TYPE_CHECKING:
    from structclip.graphs import SceneGraph
    from structclip.negatives import Rewrite


@click.command()
@click.argument("captions", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each caption.")
@click.option(
    "--kind", "kinds", multiple=True, help="Only this kind, or module:Class; repeatable. [default: all but swap_random]"
)
@click.option("--per-kind", type=click.IntRange(1), help="Limit for each kind. [default: one for each position]")
@click.option("--positives", type=click.IntRange(0), default=0, help="Also show up to this many true paraphrases.")
@click.option("--same-image", is_flag=True, help="The captions describe one image: contradict them all.")
@click.option("--seed", default=0, show_default=True, help="Seeds the choice of inserted words.")
def negatives(
    captions: tuple[str, ...],
    as_json: bool,
    kinds: tuple[str, ...],
    per_kind: int | None,
    positives: int,
    same_image: bool,
    seed: int,
) -> None:
    """Show the false captions that training would make from true ones.

    With no CAPTIONS, reads one from each line of stdin.
    """
    from structclip.graphs import Parser
    from structclip.negatives import SEMANTIC_KINDS, Rewriter

    parser = Parser()
    rewriter = Rewriter(parser, seed)
    batches = iter_caption_batches(captions)
    for batch in [list(chain.from_iterable(batches))] if same_image else batches:
        graphs = parser.parse(batch)
        images = [graphs] if same_image else [[graph] for graph in graphs]
        results = {"negatives": rewriter.negatives(images, kinds or SEMANTIC_KINDS, per_kind)}
        if positives:
            results["positives"] = rewriter.positives(images, positives)
        by_caption = {group: list(chain.from_iterable(by_image)) for group, by_image in results.items()}
        format_caption = _format_json if as_json else _format_text
        for index, graph in enumerate(graphs):
            click.echo(format_caption(graph, {group: rewrites[index] for group, rewrites in by_caption.items()}))


def _format_json(graph: SceneGraph, rewrites_by_group: dict[str, list[Rewrite]]) -> str:
    problem = {"problem": graph.problem} if graph.problem else {}
    return json.dumps({"caption": graph.caption, **rewrites_by_group, **problem}, default=asdict)


def _format_text(graph: SceneGraph, rewrites_by_group: dict[str, list[Rewrite]]) -> str:
    lines, caption_words = [format_heading(graph.caption, graph.problem)], graph.caption.lower().split()
    for group, rewrites in rewrites_by_group.items():
        label, color = ("false", "red") if group == "negatives" else ("true ", "green")
        for rewrite in rewrites:
            words = escape_control_characters(rewrite.text).split()
            text = " ".join(word if word.lower() in caption_words else click.style(word, fg=color) for word in words)
            lines.append(f"  {click.style(label, fg=color)}  {click.style(rewrite.kind.ljust(17), dim=True)}  {text}")
    if len(lines) == 1 and not graph.problem:
        lines.append("  nothing to edit")
    return "\n".join(lines) + "\n"
