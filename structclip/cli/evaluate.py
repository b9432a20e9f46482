"""structclip eval"""

from __future__ import annotations

import json
from typing import Any

import click

from structclip import api
from structclip.config.settings import DEFAULT_LANGUAGE_MODEL


class _BenchmarkOption(click.Option):
    """Lists the benchmarks in its help. They are imported only then, so that other commands start quickly."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from structclip.evaluation.registry import BENCHMARKS

        self.help = f"One of: {', '.join(BENCHMARKS)}; or your own, as module:Class."
        return super().get_help_record(ctx)


@click.command("eval")
@click.option(
    "--model",
    metavar="M",
    multiple=True,
    required=True,
    help="A model directory, an MLflow URI, openai, or ARCHITECTURE:WEIGHTS. Repeat it to compare with the first.",
)
@click.option("--benchmark", cls=_BenchmarkOption, metavar="NAME", required=True)
@click.option("--data", metavar="PATH", required=True, help="The benchmark's directory or annotation file.")
@click.option("--images", metavar="DIR", help="The image directory, if it is not where the format puts it.")
@click.option(
    "--scoring",
    type=click.Choice(["global", "grounded"]),
    help="For every model. global is the cosine; grounded also scores the scene graph against the image's patches.  "
    "[default: each model's own]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON. Its score and splits are the last model's.")
@click.option("--report", metavar="FILE", help="Also write an HTML report, with case studies.")
@click.option("--allow-missing", is_flag=True, help="Score the subset whose images exist. The result says so.")
@click.option(
    "--language-model",
    metavar="NAME",
    default=DEFAULT_LANGUAGE_MODEL,
    show_default=True,
    help="The text-only control: a Hugging Face name or directory, or none.",
)
@click.option(
    "--split", metavar="NAME", help="For captioned data: train, val, test or all.  [default: test, else val, else all]"
)
@click.option("--image-column", metavar="NAME", help="For captioned data, if the column has an unusual name.")
@click.option(
    "--caption-column",
    metavar="NAME",
    multiple=True,
    help="For captioned data, if the column has an unusual name. Repeatable.",
)
@click.option(
    "--template",
    "templates",
    metavar="TEXT",
    multiple=True,
    help='For classification; repeat it to average prompts.  [default: "a photo of a {}."]',
)
def evaluate_command(as_json: bool, language_model: str, **values: Any) -> None:
    """Score models on a benchmark, with intervals and blind controls."""
    from rich.console import Console

    from structclip.reports import build_score_table

    scores = api.evaluate(language_model=None if language_model.lower() == "none" else language_model, **values)
    if as_json:
        click.echo(json.dumps(scores.metrics))
    else:
        Console().print(build_score_table(scores.evaluation, splits=True))
