"""structclip export"""

from __future__ import annotations

from collections.abc import Sequence

import click

import structclip
from structclip.cli import options
from structclip.errors import StructclipError
from structclip.pipeline import arguments

_FORMATS = ("open_clip", "transformers", "onnx")


@click.command()
@options.model_option
@click.option("--out", metavar="DIR", required=True, help="Gets a directory for each format.")
@click.option(
    "--format",
    "formats",
    type=click.Choice(_FORMATS),
    multiple=True,
    help="Write only this; sentence-transformers loads the transformers format. Repeatable.",
)
@click.option(
    "--benchmark",
    "benchmarks",
    metavar="NAME=PATH",
    multiple=True,
    help="Measure the export's cost on this. Repeatable.",
)
def export(model: str, out: str, formats: Sequence[str], benchmarks: Sequence[str]) -> None:
    """Write a model for open_clip, transformers, sentence-transformers and ONNX.

    Only ONNX has KEE, and no format has grounding. This measures the cost of using the towers alone.
    """
    directory, opened = arguments.open_output_directory(out), arguments.open_benchmarks(benchmarks)
    if existing := [name for name in formats or _FORMATS if (directory / name).exists()]:
        raise StructclipError(f"{directory / existing[0]} already exists: choose another --out")

    from rich.console import Console

    from structclip.backbones.devices import get_default_device
    from structclip.evaluation import evaluate
    from structclip.inference.export import export_model, measure_kee_effect
    from structclip.reports import build_score_table

    loaded = structclip.load(model, "cpu")
    for line in export_model(loaded, directory, formats or _FORMATS):
        click.echo(line)
    if formats and (missing := [name for name in formats if not (directory / name).exists()]):
        raise StructclipError(f"--format {missing[0]} does not support this model")
    if loaded.network.kee is None and loaded.scoring == "global":
        click.echo("The model has neither KEE nor grounding, so the export loses nothing.")
        return
    if loaded.network.kee is not None:
        click.echo(
            "Without KEE, which only ONNX has, a caption's embedding keeps a cosine of "
            f"{measure_kee_effect(loaded):.4f} with its own."
        )
    if loaded.scoring == "grounded":
        click.echo("The export scores by the cosine alone, without the grounded terms.")
    if opened:
        loaded.network.to(get_default_device())
        evaluation = evaluate(
            {"original": loaded, "exported": loaded.without_kee()}, opened, language_model=None, cases=False
        )
        Console().print(build_score_table(evaluation))
    else:
        click.echo("For the cost in points of accuracy, add --benchmark, such as swaps=YOUR_CAPTIONS.")
