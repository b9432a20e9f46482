"""structclip serve"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

import structclip
from structclip.cli.options import model_option
from structclip.cli.score import build_scoring_option
from structclip.cli.search import candidates_option, index_option, open_index, update_options
from structclip.config.settings import Scoring
from structclip.errors import StructclipError


@click.command()
@model_option
@click.option("--images", metavar="DIR", help="The images to search, or a table of their paths. The server follows it.")
@index_option
@update_options
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free port.")
@click.option(
    "--baseline",
    metavar="M",
    help="The model whose results the page shows for comparison, or none.  [default: the model's starting weights]",
)
@candidates_option
@build_scoring_option("grounded", "grounded")
def serve(
    model: str,
    images: str | None,
    index: str | None,
    exclude: Sequence[str],
    host: str,
    port: int,
    baseline: str | None,
    candidate_count: int,
    scoring: Scoring,
    **update_arguments: Any,
) -> None:
    """Keep a model loaded behind an HTTP API and a search page. --index alone serves an index as it is."""
    from structclip.search.metadata import is_index
    from structclip.serving.server import bind_socket, run_server
    from structclip.storage import StoragePath

    if index and not images and not is_index(location := StoragePath.from_uri(index)):
        raise StructclipError(
            f"--index {location} is neither an index nor an output of embed: add --images to build it"
        )
    with bind_socket(host, port) as listener:
        opened, read_catalog = None, None
        if data := images or index:
            opened, read_catalog = open_index(model, data, index, exclude, scoring, candidate_count)

        from structclip.serving.baseline import load_baseline
        from structclip.serving.service import Service

        loaded = structclip.load(model, scoring=scoring) if opened is None else opened.model
        baseline_model = None if opened is None or baseline == "none" else load_baseline(loaded, model, baseline)
        run_server(Service(loaded, opened, baseline_model, read_catalog, **update_arguments), listener, host)
