"""structclip serve"""

from __future__ import annotations

import os

import click

import structclip
from structclip.cli.options import model_option
from structclip.cli.score import build_scoring_option
from structclip.cli.search import candidates_option, index_option, prepare_index
from structclip.config.settings import Scoring
from structclip.errors import StructclipError


@click.command()
@model_option
@click.option("--images", metavar="DIR", help="The images to search.")
@index_option
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 takes a free port.")
@click.option(
    "--baseline",
    metavar="M",
    help="The model whose results the page shows for comparison, or none.  [default: the model's starting weights]",
)
@candidates_option
@build_scoring_option("grounded", "grounded")
@click.option("--fp32", is_flag=True, help="On a CPU, keep the text tower's weights in float32: exact, and slower.")
def serve(
    model: str,
    images: str | None,
    index: str | None,
    host: str,
    port: int,
    baseline: str | None,
    candidate_count: int,
    scoring: Scoring,
    fp32: bool,
) -> None:
    """Keep a model loaded behind an HTTP API and a search page. --index alone serves an index as it is."""
    # After each of the parser's small products, NumPy's idle threads would spin on the cores that torch needs next.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Likewise torch's, on the cores that LanceDB and the HTTP thread need. This still spans the gaps within a pass.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")

    from structclip.search.allocator import retain_freed_memory
    from structclip.search.metadata import is_index
    from structclip.serving.server import bind_socket, run_server
    from structclip.storage import StoragePath

    if index and not images and not is_index(location := StoragePath.from_uri(index)):
        raise StructclipError(
            f"--index {location} is neither an index nor an output of embed: add --images to build it"
        )
    directory = images or index
    load_index = prepare_index(directory, index) if directory else None
    with bind_socket(host, port) as listener:
        from structclip.serving.service import build_service

        service = build_service(
            structclip.load(model, scoring=scoring),
            model,
            load_index,
            baseline=baseline,
            candidate_count=candidate_count,
            half_precision=not fp32,
            image_root=StoragePath.from_uri(directory) if directory else None,
        )
        retain_freed_memory()
        run_server(service, listener, host)
