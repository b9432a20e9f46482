"""structclip ablate"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from structclip.cli import options


@click.command()
@options.data_options
@options.out_option
@click.option("--grid", metavar="FILE", default="paper", show_default=True, help="A YAML file of studies, or paper.")
@options.settings_options
@options.training_options
def ablate(grid: str, recipe: str | None, overrides: Sequence[str], **values: Any) -> None:
    """Train a grid of changes to a recipe (paper by default), and compare each with the recipe itself.

    --data may also be one directory that structclip prepare wrote.
    """
    from structclip.config.grids import load_grid
    from structclip.config.loading import load_request
    from structclip.shards.manifest import PreparedDataset, is_prepared
    from structclip.storage import StoragePath

    request, variants = load_request(recipe or "paper", overrides), load_grid(grid, recipe or "paper", overrides)
    if any(variant.request.settings.prepare.random_swaps for variant in variants):
        request = request.with_values({"prepare.random_swaps": True})
    data = options.pop_data_options(values)
    first_path = StoragePath.from_uri(data["data"][0])
    sources = [] if len(data["data"]) == 1 and is_prepared(first_path) else options.open_sources(**data)
    with options.open_training_session(**values) as (session, benchmarks):
        from structclip.pipeline.ablation import run_ablation
        from structclip.pipeline.run import prepare_and_summarize

        dataset = prepare_and_summarize(sources, request, session) if sources else PreparedDataset.open(first_path)
        table = run_ablation(dataset, request, variants, benchmarks, session)
        tracker = session.tracker
    click.echo(f"{table}\nIn brackets: the paired 95% interval of the difference from the recipe.")
    click.echo(f"Plots: {session.options.output_directory / 'ablation.png'}\n{tracker.format_ui_instructions()}")
