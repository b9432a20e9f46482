"""structclip embed"""

from __future__ import annotations

import itertools
import json
import logging
from collections.abc import Sequence

import click

from structclip.cli.options import encoding_option, model_option, out_option
from structclip.cli.score import build_scoring_option
from structclip.cli.search import update_options
from structclip.config.settings import Scoring
from structclip.errors import replace_control_characters
from structclip.pipeline.arguments import open_output_directory

logger = logging.getLogger(__name__)


@click.command()
@model_option
@click.option("--data", metavar="PATH", required=True, help="A directory of images, or a caption file.")
@click.option("--images", metavar="DIR", help="The image directory, if not where the caption file's paths start.")
@click.option("--image-column", metavar="NAME", help="The image column, if it has an unusual name.")
@click.option("--id-column", metavar="NAME", help="[default: id, image_id, sku, product_id or item_id; else the path]")
@encoding_option
@out_option
@update_options
@build_scoring_option("grounded", "grounded, which also keeps patch features in the index")
@click.option("--batch-size", type=click.IntRange(1), default=32, show_default=True, help="Images a forward pass.")
@click.option("--workers", type=click.IntRange(1), help="Ray Data actors.  [default: as many as fit]")
@click.option("--json", "as_json", is_flag=True, help='Print {"embedded", "unchanged", "removed", "rejected", ..}.')
def embed(
    model: str,
    data: str,
    images: str | None,
    image_column: str | None,
    id_column: str | None,
    encoding: str | None,
    out: str,
    exclude: Sequence[str],
    prune: bool,
    replace_catalog: bool,
    scoring: Scoring,
    batch_size: int,
    workers: int | None,
    as_json: bool,
) -> None:
    """Write the embedding of each image to Parquet, with a search index. A rerun embeds only what changed."""
    from structclip.search.metadata import REJECTS_FILE, check_writable_directory
    from structclip.sources import Columns, open_catalog

    directory = open_output_directory(out)
    check_writable_directory(directory, write_parquet=True)
    catalog = open_catalog(data, images, Columns(image_column), id_column=id_column, exclude=exclude, encoding=encoding)
    for line in catalog.description:
        logger.info("%s", replace_control_characters(line))

    from structclip.distributed.embedding import ClusterRunner
    from structclip.search.index import SearchIndex

    locations = (location for row in catalog.rows if (location := getattr(row.image, "location", None)))
    run = ClusterRunner(workers, {location.parent: "--data" for location in itertools.islice(locations, 1)})
    summary = SearchIndex(model, directory, scoring=scoring).update(
        catalog, prune=prune, replace_catalog=replace_catalog, write_parquet=True, batch_size=batch_size, run=run
    )
    summary.log_warnings()
    if summary.rejects or summary.skipped:
        logger.warning("%s lists all that was skipped.", directory / REJECTS_FILE)
    counts = {
        "embedded": summary.embedded_count,
        "unchanged": summary.unchanged_count,
        "removed": summary.removed_count,
        "rejected": len(summary.rejects),
    } | {name: count for name, count in [("kept", summary.kept_count), ("skipped", len(summary.skipped))] if count}
    description = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    click.echo(json.dumps(counts) if as_json else f"{directory}: {description}")
