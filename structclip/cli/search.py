"""structclip search"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

import structclip
from structclip.cli.options import model_option
from structclip.cli.score import build_scoring_option, read_image_argument
from structclip.config.settings import Scoring
from structclip.errors import StructclipError, replace_control_characters

if TYPE_CHECKING:
    from structclip.inference.model import InferenceModel
    from structclip.search.index import ImageIndex
    from structclip.search.searcher import SearchResult

index_option = click.option(
    "--index", metavar="URI", help="A directory or S3 URI for the index.  [default: in the user's cache]"
)
candidates_option = click.option(
    "--candidates",
    "candidate_count",
    type=click.IntRange(1, 10_000),
    default=100,
    show_default=True,
    help="Images that are retrieved by their cosine, and then reranked.",
)


@click.command()
@model_option
@click.argument("directory")
@click.argument("queries", metavar="[QUERY]...", nargs=-1)
@click.option("--image", "image_files", metavar="FILE", multiple=True, help="Find images like this one. Repeatable.")
@index_option
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="Results a query.")
@candidates_option
@click.option(
    "--json", "as_json", is_flag=True, help='Print a line a query: {"query", "results": [{"image", "score"}]}.'
)
@build_scoring_option("grounded", "grounded")
def search(
    model: str,
    directory: str,
    queries: Sequence[str],
    image_files: Sequence[str],
    index: str | None,
    top: int,
    candidate_count: int,
    as_json: bool,
    scoring: Scoring,
) -> None:
    """The images that match each query best. DIRECTORY holds images, or is an index or an output of embed."""
    from structclip.credentials import redact_uri

    if not queries and not image_files:
        raise click.UsageError("give a QUERY or --image FILE")
    query_images = [read_image_argument(file) for file in image_files]
    load_index = prepare_index(directory, index)

    from structclip.search.searcher import Searcher

    loaded = structclip.load(model, scoring=scoring)
    searcher = Searcher(loaded, load_index(loaded), candidate_count)
    shows_ids = _is_index_address(directory)
    for query in queries:
        _print_results(query, searcher.search_text(query, top), as_json, shows_ids)
    for file, image in zip(image_files, query_images, strict=True):
        _print_results(redact_uri(file), searcher.search_image(image, top), as_json, shows_ids)


def prepare_index(directory: str, index: str | None) -> Callable[[InferenceModel], ImageIndex]:
    """Check and list `directory` before any model loads. Return the function that opens its index for a model."""
    from structclip.search.catalog import list_catalog
    from structclip.storage import StoragePath

    location, index_directory = StoragePath.from_uri(directory), StoragePath.from_uri(index) if index else None
    if index_directory and index_directory.get_info().is_file:
        raise StructclipError(f"--index {index_directory} is a file: give a directory")
    catalog = None if _is_index_address(directory) else list_catalog(location)
    if catalog is None and index_directory not in (None, location):
        raise StructclipError(f"{location} is an index itself: remove --index")
    if catalog and index_directory == location:
        raise StructclipError(f"--index {location} is the directory of the images: give another one")

    def load_index(model: InferenceModel) -> ImageIndex:
        from structclip.search.indexing import open_index, update_index

        return update_index(model, catalog, index_directory) if catalog else open_index(model, location)

    return load_index


def _is_index_address(directory: str) -> bool:
    from structclip.search.metadata import is_index
    from structclip.storage import StoragePath

    return is_index(StoragePath.from_uri(directory))


def _print_results(query: str, results: Sequence[SearchResult], as_json: bool, shows_ids: bool) -> None:
    if as_json:
        items = [{"image": r.path, "score": r.score} | ({"id": r.id} if shows_ids else {}) for r in results]
        click.echo(json.dumps({"query": query, "results": items}))
        return
    lines = [f"{r.score:9.4f}  {r.path}" + (f"  {r.id}" if shows_ids else "") for r in results]
    click.echo("\n".join(map(replace_control_characters, [query, *lines])))
