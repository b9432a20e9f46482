"""structclip run, demo, prepare and train"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from structclip.cli import options

if TYPE_CHECKING:
    from structclip.pipeline.evaluate import EvaluationResult
    from structclip.pipeline.session import Session

_DEMO_SCENES = 600


@click.command()
@options.data_options
@options.out_option
@options.settings_options
@options.training_options
def run(recipe: str | None, overrides: Sequence[str], **values: Any) -> None:
    """Prepare, train and evaluate. Writes OUT/model, OUT/metrics.json and OUT/report.html."""
    from structclip.config.loading import load_request

    request = load_request(recipe or "default", overrides)
    sources = options.open_sources(**options.pop_data_options(values))
    with options.open_training_session(**values) as (session, benchmarks):
        from structclip.pipeline.run import run_pipeline

        result = run_pipeline(sources, request, benchmarks, session)
    _print_result(result, session)


@click.command()
@click.option("--out", metavar="DIR", default="runs/demo", show_default=True, help="A directory or S3 URI.")
@click.option("--scenes", type=click.IntRange(20), default=_DEMO_SCENES, show_default=True, help="How many to draw.")
@options.settings_options
@options.training_options
def demo(scenes: int, recipe: str | None, overrides: Sequence[str], **values: Any) -> None:
    """The whole pipeline on drawn scenes of coloured shapes. Needs no dataset."""
    from structclip.config.loading import load_request
    from structclip.datasets.synthetic import generate_scenes
    from structclip.sources import open_source

    request = load_request(recipe or "demo", overrides)
    with options.open_training_session(**values) as (session, benchmarks):
        from structclip.pipeline.run import run_pipeline

        source = open_source(generate_scenes(session.options.output_directory / f"scenes-{scenes}", scenes, seed=0))
        result = run_pipeline([source], request, benchmarks, session)
    _print_result(result, session)


@click.command("prepare")
@options.data_options
@options.out_option
@options.settings_options
def prepare_command(out: str, recipe: str | None, overrides: Sequence[str], **data: Any) -> None:
    """Parse captions, make negatives, and write Parquet shards with OUT/manifest.json.

    Run it again to check the shards, and to rebuild any that is corrupt.
    """
    from structclip.config.loading import load_request
    from structclip.pipeline.session import RunOptions, open_session

    request, sources = load_request(recipe or "default", overrides), options.open_sources(**data)
    directory = options.open_output_directory(out)
    with open_session(RunOptions(directory)):
        from structclip.distributed.prepare import write_shards
        from structclip.pipeline.prepare import prepare
        from structclip.shards.summary import format_summary

        dataset = prepare(sources, request, directory, write_shards, verify_shards=True)
    click.echo(format_summary(dataset))


@click.command()
@click.option("--data", metavar="DIR", required=True, help="A directory that structclip prepare wrote.")
@options.out_option
@options.settings_options
@options.training_options
def train(data: str, recipe: str | None, overrides: Sequence[str], **values: Any) -> None:
    """Train on prepared shards, and score the result."""
    from structclip.config.loading import load_request
    from structclip.shards.manifest import PreparedDataset
    from structclip.storage import StoragePath

    request, dataset = load_request(recipe or "default", overrides), PreparedDataset.open(StoragePath.from_uri(data))
    with options.open_training_session(**values) as (session, benchmarks):
        from structclip.pipeline.run import train_and_evaluate

        result = train_and_evaluate(dataset, request, benchmarks, session)
    _print_result(result, session)


def _print_result(result: EvaluationResult, session: Session) -> None:
    from rich.console import Console

    from structclip.reports import build_score_table

    directory = session.options.output_directory
    Console().print(build_score_table(result.evaluation))
    click.echo(f"\n{result.verdict.format_text()}\n")
    click.echo(f"Model:  {directory / 'model'}\nReport: {directory / 'report.html'}")
    click.echo(session.tracker.format_ui_instructions())
