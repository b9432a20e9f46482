"""structclip run, demo, prepare and train"""

from __future__ import annotations

from typing import Any

import click

from structclip import api
from structclip.cli import options
from structclip.pipeline import arguments

_DEMO_SCENES = 600


@click.command()
@options.data_options
@options.out_option
@options.build_settings_options("default")
@options.training_options
def run(**values: Any) -> None:
    """Prepare, train and evaluate. Writes OUT/model, OUT/metrics.json and OUT/report.html."""
    _print_result(api.train(**values))


@click.command()
@click.option("--out", metavar="DIR", default="runs/demo", show_default=True, help="A directory or S3 URI.")
@click.option("--scenes", type=click.IntRange(20), default=_DEMO_SCENES, show_default=True, help="How many to draw.")
@options.build_settings_options("demo")
@options.training_options
def demo(scenes: int, **values: Any) -> None:
    """The whole pipeline on drawn scenes of colored shapes. Needs no dataset."""
    from structclip.datasets.synthetic import generate_scenes

    arguments.open_settings(values["recipe"], values["settings"])  # refuses a mistake before anything is written
    data = generate_scenes(arguments.open_output_directory(values["out"]) / f"scenes-{scenes}", scenes, seed=0)
    _print_result(api.train([data], **values))  # type: ignore[list-item]


@click.command("prepare")
@options.data_options
@options.out_option
@options.build_settings_options("default")
def prepare_command(**values: Any) -> None:
    """Parse captions, make negatives, and write Parquet shards with OUT/manifest.json.

    Run it again to check the shards, and to rebuild any that is corrupt.
    """
    dataset = api.prepare(**values)

    from structclip.shards.summary import format_summary

    click.echo(format_summary(dataset))


@click.command()
@click.option("--data", metavar="DIR", required=True, help="A directory that structclip prepare wrote.")
@options.out_option
@options.build_settings_options("default")
@options.training_options
def train(data: str, **values: Any) -> None:
    """Train on prepared shards, and score the result."""
    from structclip.shards.manifest import PreparedDataset
    from structclip.storage import StoragePath

    _print_result(api.train(PreparedDataset.open(StoragePath.from_uri(data)), **values))


def _print_result(result: api.RunResult) -> None:
    from rich.console import Console

    from structclip.reports import build_score_table

    Console().print(build_score_table(result.evaluation))
    click.echo(f"\n{result.verdict.format_text()}\n")
    click.echo(f"Model:  {result.model_directory}\nReport: {result.report_file}\n{result.mlflow_instructions}")
