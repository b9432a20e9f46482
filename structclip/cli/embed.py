"""structclip embed"""

from __future__ import annotations

import functools
import json
import logging

import click

import structclip
from structclip.cli.options import model_option, out_option
from structclip.cli.score import build_scoring_option
from structclip.config.settings import Scoring
from structclip.errors import replace_control_characters
from structclip.pipeline.arguments import open_output_directory

logger = logging.getLogger(__name__)

_SHOWN_REJECT_COUNT = 10


@click.command()
@model_option
@click.option("--data", metavar="PATH", required=True, help="A directory of images, or a caption file.")
@click.option("--images", metavar="DIR", help="The image directory, if not where the caption file's paths start.")
@click.option("--image-column", metavar="NAME", help="The image column, if it has an unusual name.")
@click.option("--id-column", metavar="NAME", help="[default: id, image_id, sku, product_id or item_id; else the path]")
@out_option
@build_scoring_option("grounded", "grounded, which also keeps patch features in the index")
@click.option("--batch-size", type=click.IntRange(1), default=32, show_default=True, help="Images a forward pass.")
@click.option("--workers", type=click.IntRange(1), help="Ray Data actors.  [default: one a GPU, or else one a node]")
@click.option("--json", "as_json", is_flag=True, help='Print {"embedded", "unchanged", "removed", "rejected"}.')
def embed(
    model: str,
    data: str,
    images: str | None,
    image_column: str | None,
    id_column: str | None,
    out: str,
    scoring: Scoring,
    batch_size: int,
    workers: int | None,
    as_json: bool,
) -> None:
    """Write the embedding of each image to Parquet, with a search index. A rerun embeds only what changed."""
    from structclip.search.catalog import read_catalog
    from structclip.search.metadata import check_output_directory

    directory = open_output_directory(out)
    check_output_directory(directory)
    catalog = read_catalog(data, images, image_column, id_column)
    id_source = f"the column {catalog.id_column!r}" if catalog.id_column else "their relative paths"
    logger.info("%s: %d images, identified by %s.", catalog.source, len(catalog.images), id_source)

    import torch

    from structclip.distributed.session import has_cluster, ray_session
    from structclip.search.allocator import retain_freed_memory
    from structclip.search.embedding import Embedder, embed_images
    from structclip.search.indexing import REJECTS_FILE, write_embeddings

    # On one device, starting Ray would only add time.
    uses_ray = has_cluster() or workers is not None or torch.cuda.device_count() > 1
    loaded = structclip.load(model, "cpu" if uses_ray else None, scoring)
    retain_freed_memory()
    embedder: Embedder = functools.partial(embed_images, loaded.backbone, batch_size=batch_size)
    with ray_session():
        if uses_ray:
            from structclip.distributed.catalog_embedding import embed_on_ray

            embedder = functools.partial(embed_on_ray, loaded.backbone, batch_size=batch_size, worker_count=workers)
        summary = write_embeddings(loaded, catalog, directory, embedder)
    for reject in summary.rejects[:_SHOWN_REJECT_COUNT]:
        logger.warning("%s", replace_control_characters(f"Skipped {reject.name}: {reject.reason}"))
    if summary.rejects:
        logger.warning("%s lists all that was skipped.", directory / REJECTS_FILE)
    counts = {
        "embedded": summary.embedded_count,
        "unchanged": summary.unchanged_count,
        "removed": summary.removed_count,
        "rejected": len(summary.rejects),
    }
    description = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    click.echo(json.dumps(counts) if as_json else f"{directory}: {description}")
