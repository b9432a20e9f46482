"""structclip search"""

from __future__ import annotations

import functools
import json
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from structclip.cli.options import exclude_option, model_option
from structclip.cli.score import build_scoring_option, read_image_argument
from structclip.config.settings import Scoring
from structclip.errors import StructclipError, replace_control_characters
from structclip.search import DEFAULT_CANDIDATE_COUNT

if TYPE_CHECKING:
    from structclip.search.index import SearchIndex
    from structclip.search.ranking import SearchResults
    from structclip.sources import Catalog

logger = logging.getLogger(__name__)

index_option = click.option(
    "--index", metavar="URI", help="A directory or S3 URI for the index.  [default: in the user's cache]"
)
candidates_option = click.option(
    "--candidates",
    "candidate_count",
    type=click.IntRange(1, 10_000),
    default=DEFAULT_CANDIDATE_COUNT,
    show_default=True,
    help="Images that are retrieved by their cosine, and then reranked.",
)


def update_options(command: Any) -> Any:
    prune = click.option("--prune", is_flag=True, help="Remove the rows of images that are gone, however many.")
    replace = click.option("--replace-catalog", is_flag=True, help="Accept a catalog that has moved.")
    return exclude_option(prune(replace(command)))


@click.command()
@model_option
@click.argument("directory")
@click.argument("queries", metavar="[QUERY]...", nargs=-1)
@click.option("--image", "image_files", metavar="FILE", multiple=True, help="Find images like this one. Repeatable.")
@index_option
@update_options
@click.option("--top", type=click.IntRange(1), default=10, show_default=True, help="Results a query.")
@click.option("--offset", type=click.IntRange(0), default=0, help="Skip this many results.")
@click.option("--filter", "conditions", metavar="JSON", help="""Such as '{"color": "red", "price": {"lt": 20}}'.""")
@click.option("--min-score", type=float, help="Omit results with a lower score.")
@candidates_option
@click.option("--json", "as_json", is_flag=True, help='Print a line a query: {"query", "no_match", "results"}.')
@build_scoring_option("grounded", "grounded")
def search(
    model: str,
    directory: str,
    queries: Sequence[str],
    image_files: Sequence[str],
    index: str | None,
    exclude: Sequence[str],
    top: int,
    offset: int,
    conditions: str | None,
    min_score: float | None,
    candidate_count: int,
    as_json: bool,
    scoring: Scoring,
    **update_arguments: Any,
) -> None:
    """The images that match each query best. DIRECTORY has images, or is a table, an index or an output of embed."""
    from structclip.credentials import redact_uri
    from structclip.search.metadata import is_embed_output
    from structclip.storage import StoragePath

    if not queries and not image_files:
        raise click.UsageError("give a QUERY or --image FILE")
    try:
        options = {"top": top, "offset": offset, "min_score": min_score, "filter": json.loads(conditions or "null")}
    except ValueError as error:
        raise click.UsageError(f"--filter is not JSON: {error}") from None
    query_images = [read_image_argument(file) for file in image_files]
    opened, read_catalog = open_index(model, directory, index, exclude, scoring, candidate_count)
    location, output = StoragePath.from_uri(directory), StoragePath.from_uri(index) if index else None
    if (
        read_catalog
        and output
        and (is_embed_output(output) or (output.name == "_index" and is_embed_output(output.parent)))
    ):
        opened.store.metadata.check_catalog(str(location), output)
        logger.info("%s is searched as it is: only embed updates its output.", output)
    elif read_catalog:
        opened.update(read_catalog(), **update_arguments).log_warnings()
    if opened.scoring != opened.model.scoring:
        logger.warning("%s was built with --scoring global, so it is searched globally.", opened.store.directory)
    shows_ids = not (read_catalog and location.is_dir())
    for query in queries:
        _print_results(query, opened.search(query, **options), as_json, shows_ids)
    for file, image in zip(image_files, query_images, strict=True):
        _print_results(redact_uri(file), opened.search(image=image, **options), as_json, shows_ids)


def open_index(
    model: str, data: str, index: str | None, exclude: Sequence[str], scoring: Scoring, candidate_count: int
) -> tuple[SearchIndex, Callable[[], Catalog] | None]:
    """Return the index of `data`, and unless `data` is an index itself, the function that lists its images."""
    from structclip.search.metadata import check_writable_directory, is_index
    from structclip.sources import open_catalog
    from structclip.storage import StoragePath

    location, directory = StoragePath.from_uri(data), StoragePath.from_uri(index) if index else None
    read_catalog = None if is_index(location) else functools.partial(open_catalog, location, exclude=exclude)
    if not location.exists():
        raise StructclipError(f"{location} does not exist")
    if not read_catalog and directory not in (None, location):
        raise StructclipError(f"{location} is an index itself: remove --index")
    if read_catalog and directory:
        check_writable_directory(directory, write_parquet=False)

    from structclip.search.index import SearchIndex

    directory = directory if read_catalog else location
    return SearchIndex(model, directory, scoring=scoring, candidate_count=candidate_count), read_catalog


def _print_results(query: str, results: SearchResults, as_json: bool, shows_ids: bool) -> None:
    if as_json:
        items = [
            {"image": r.image, "score": r.score}
            | ({"id": r.id, "columns": r.columns} if shows_ids else {})
            | ({} if r.probability is None else {"probability": r.probability, "is_match": r.is_match})
            for r in results
        ]
        click.echo(json.dumps({"query": query, "no_match": results.no_match, "results": items}))
        return
    lines = [f"{r.score:9.4f}  {r.image}" + (f"  {r.id}" if shows_ids else "") for r in results]
    note = ": no match" + ("; the nearest images are" if results else "") if results.no_match else ""
    click.echo("\n".join(map(replace_control_characters, [query + note, *lines])))
