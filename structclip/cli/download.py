"""structclip download"""

from pathlib import Path

import click

# The keys of DATASETS, whose module is too slow to import for every command.
DATASET_NAMES = ("coco", "coco-val", "karpathy", "flickr8k", "sugarcrepe", "aro")


@click.command()
@click.argument("datasets", nargs=-1, required=True, type=click.Choice(DATASET_NAMES))
@click.option("--out", default="data", show_default=True, metavar="DIR", help="The parent directory of the datasets.")
@click.option("--mirror", metavar="URL", help="Download from URL/DATASET/FILE instead of the official URLs.")
def download(datasets: tuple[str, ...], out: str, mirror: str | None) -> None:
    """Download public datasets, and print the directory of each.

    Run it again to resume.
    """
    from structclip.datasets.downloads import download_dataset

    if "://" in out:
        raise click.BadParameter(
            "give a local directory, and copy it to the object store afterwards", param_hint="--out"
        )
    for name in datasets:
        click.echo(download_dataset(name, Path(out).expanduser(), mirror))
