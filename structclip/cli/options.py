"""Options that several commands share. They have the names of the parameters of `structclip.api`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

_RECIPES = sorted(file.stem for file in (Path(__file__).parents[1] / "config/recipes").glob("*.yaml"))


def _combine_options(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


model_option = click.option(
    "--model", metavar="M", required=True, help="A model directory, an MLflow URI, openai, or ARCHITECTURE:WEIGHTS."
)
out_option = click.option("--out", metavar="DIR", required=True, help="A directory or S3 URI. Use it again to resume.")
exclude_option = click.option(
    "--exclude", metavar="PATTERN", multiple=True, help="Leave out files and directories, as in .gitignore. Repeatable."
)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="The encoding of text that is not UTF-8, such as cp1251 or gbk."
)
data_options = _combine_options(
    click.option(
        "--data", metavar="PATH", multiple=True, required=True, help="A caption file or directory. Repeatable."
    ),
    click.option(
        "--images",
        metavar="DIR",
        multiple=True,
        help="The image directory, if not where the format stores images: once for all --data, or once for each.",
    ),
    *(
        click.option(
            f"--{role}-column",
            metavar="NAME",
            multiple=role == "caption",
            help=f"The {role} column, if it has an unusual name.{' Repeatable.' if role == 'caption' else ''}",
        )
        for role in ("image", "caption", "negatives", "split")
    ),
    exclude_option,
    encoding_option,
)


def build_settings_options(default_recipe: str) -> Callable[[Any], Any]:
    return _combine_options(
        click.option(
            "--recipe",
            metavar="NAME",
            default=default_recipe,
            show_default=True,
            help=f"{', '.join(_RECIPES)}, or a YAML file.",
        ),
        click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a setting. Repeatable."),
    )


training_options = _combine_options(
    click.option("--workers", type=click.IntRange(1), help="Training workers.  [default: one a GPU, or 1]"),
    click.option(
        "--benchmark",
        "benchmarks",
        metavar="NAME=PATH",
        multiple=True,
        help="Also score this benchmark, and keep its images out of training. Repeatable.",
    ),
    click.option("--tracking-uri", metavar="URI", help="An MLflow server or database.  [default: OUT/mlflow.db]"),
)
