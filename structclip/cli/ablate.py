"""structclip ablate"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from structclip.cli import options
from structclip.pipeline import arguments


@click.command()
@options.data_options
@options.out_option
@click.option("--grid", metavar="FILE", default="paper", show_default=True, help="A YAML file of studies, or paper.")
@options.build_settings_options("paper")
@options.training_options
def ablate(
    out: str,
    grid: str,
    recipe: str,
    settings: Sequence[str],
    workers: int | None,
    benchmarks: Sequence[str],
    tracking_uri: str | None,
    **data_values: Any,
) -> None:
    """Train a grid of changes to a recipe, and compare each with the recipe itself.

    --data may also be one directory that structclip prepare wrote.
    """
    from structclip.config.grids import load_grid
    from structclip.pipeline.session import RunOptions, open_session

    request, variants = arguments.open_settings(recipe, settings), load_grid(grid, recipe, settings)
    if any(variant.request.settings.prepare.random_swaps for variant in variants):
        request = request.with_values({"prepare.random_swaps": True})
    directory, opened_benchmarks = arguments.open_output_directory(out), arguments.open_benchmarks(benchmarks)
    data = arguments.open_training_data(output_directory=directory, **data_values)
    with open_session(RunOptions(directory, workers, tracking_uri)) as session:
        from structclip.pipeline.ablation import run_ablation

        table, tracker = run_ablation(data, request, variants, opened_benchmarks, session), session.tracker
    click.echo(f"{table}\nIn brackets: the paired 95% interval of the difference from the recipe.")
    click.echo(f"Plots: {directory / 'ablation.png'}\n{tracker.format_ui_instructions()}")
