#!/usr/bin/env python
"""Reproduce Structure-CLIP's main table (arXiv 2305.06152), as an entry point for `ray job submit`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from structclip.cli.main import main
from structclip.storage import StoragePath

# The recipe, and the titles of its starting and its trained model.
RUNS = {"paper": ("CLIP ViT-B/32", "Structure-CLIP Base"), "paper-large": ("CLIP ViT-L/14", "Structure-CLIP Large")}
# The benchmark, and its split unless the column is its score.
COLUMNS = {
    "VG-Relation": ("aro-relation", None),
    "VG-Attribution": ("aro-attribution", None),
    "COCO R@1, image→text": ("retrieval", "image_to_text_r1"),
    "COCO R@1, text→image": ("retrieval", "text_to_image_r1"),
}
# In the order of COLUMNS. They are for the whole benchmarks, and none was rerun.
PUBLISHED = {
    "CLIP ViT-B/32": {"published": ("59.9", "63.2", "50.1", "30.4")},
    "Structure-CLIP Base": {
        "the paper": ("84.7", "82.3", "", ""),
        "reproduced by others": ("81.8", "77.6 to 80.5", "55.5", "41.4"),
    },
}
PUBLISHED_NEGCLIP = ("81.8", "72.1", "59.3", "45.2")


def format_table(results_by_recipe: dict[str, dict[str, Any]]) -> str:
    """Return a Markdown table from each run's `benchmarks` in metrics.json, with the published figures under ours."""
    rows: list[Sequence[str]] = [("model", "source", *COLUMNS), ["---"] * (2 + len(COLUMNS))]
    for recipe, results in results_by_recipe.items():
        for title, label in zip(RUNS[recipe], ("before", "after"), strict=True):
            cells = []
            for benchmark, split in COLUMNS.values():
                scores = results[benchmark]["models"][label]
                low, high = scores["split_intervals"][split] if split else scores["interval"]
                cells.append(f"{scores['splits'][split] if split else scores['score']:.1f} [{low:.1f}, {high:.1f}]")
            rows.append((title, "this run", *cells))
            rows += [(title, source, *figures) for source, figures in PUBLISHED.get(title, {}).items()]
    rows.append(("NegCLIP ViT-B/32", "published", *PUBLISHED_NEGCLIP))
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--data", metavar="DIR", required=True, help="The --out of `structclip download karpathy aro`.")
@click.option("--out", metavar="DIR", required=True, help="A directory or S3 URI. Use it again to resume.")
@click.argument("run_options", nargs=-1, type=click.UNPROCESSED)
def reproduce_paper(data: str, out: str, run_options: tuple[str, ...]) -> None:
    """Train Base and Large on Karpathy's train and restval splits, and score them on ARO and COCO's 5K test split.

    Any other option, such as --workers or --set, is passed to both `structclip run` commands.
    """
    karpathy, aro = (f"{data.rstrip('/')}/{name}" for name in ("karpathy/dataset_coco.json", "aro"))
    options = ["--data", karpathy, *run_options]
    for benchmark in (f"aro-relation={aro}", f"aro-attribution={aro}", f"retrieval={karpathy}"):
        options += ["--benchmark", benchmark]
    results = {}
    for recipe in RUNS:
        main(["run", "--recipe", recipe, "--out", f"{out.rstrip('/')}/{recipe}", *options])
        results[recipe] = (StoragePath.from_uri(out) / recipe / "metrics.json").read_json()["benchmarks"]
    table = format_table(results)
    (StoragePath.from_uri(out) / "paper.md").write_bytes(table.encode())
    click.echo(f"\n{table}", nl=False)


if __name__ == "__main__":
    reproduce_paper()
