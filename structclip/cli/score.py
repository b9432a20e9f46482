"""structclip score"""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, get_args

import click

import structclip
from structclip.cli.options import model_option
from structclip.config.settings import Scoring
from structclip.errors import StructclipError

if TYPE_CHECKING:
    from PIL import Image


def build_scoring_option(default: Scoring | None, default_description: str) -> Any:
    """Return the --scoring option. `default_description` stands for `default` in the help."""
    description = "global is the cosine; grounded also scores the scene graph against the image's patches."
    help_text = f"{description}  [default: {default_description}]"
    return click.option("--scoring", type=click.Choice(get_args(Scoring)), default=default, help=help_text)


def read_image_argument(address: str) -> Image.Image:
    """Return the decoded image at `address`, or raise a StructclipError that names it."""
    from structclip.images import ImageFile, load_image
    from structclip.storage import StoragePath

    location = StoragePath.from_uri(address)
    return load_image(ImageFile(str(location), location))


@click.command()
@model_option
@click.argument("image")
@click.argument("captions", metavar="CAPTION...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help='Print {"scores": [...]}, in the order of the captions.')
@build_scoring_option(None, "grounded for a model trained with it and with --explain, otherwise global")
@click.option(
    "--explain",
    "explanation_file",
    metavar="FILE",
    help="Draw where each entity was found and what each term added, in a .png, .jpg, .webp or .html file.",
)
def score(
    model: str,
    image: str,
    captions: Sequence[str],
    as_json: bool,
    scoring: Scoring | None,
    explanation_file: str | None,
) -> None:
    """Score an image against each caption."""
    from structclip.storage import StoragePath

    explanation_path = StoragePath.from_uri(explanation_file) if explanation_file else None
    location = StoragePath.from_uri(image)
    if explanation_path:
        from structclip.reports.explanation import render_explanations, validate_explanation_request

        suffix = PurePosixPath(explanation_path.name).suffix
        validate_explanation_request(suffix, len(captions))
        if scoring == "global":
            raise StructclipError("--explain draws the terms of grounded scoring: remove --scoring global")
        if explanation_path == location:
            raise StructclipError(f"--explain {explanation_path} would overwrite the image: name another file")
        scoring = "grounded"
    decoded = read_image_argument(image)
    loaded = structclip.load(model, scoring=scoring)
    scores = loaded.score(decoded, captions).tolist()
    result = {"scores": scores}
    if explanation_path:
        explanations = loaded.explain(decoded, captions)
        explanation_path.write_bytes(render_explanations(explanations, suffix))
        result["explanations"] = [explanation.to_json() for explanation in explanations]
    if as_json:
        click.echo(json.dumps(result))
        return
    for value, caption in zip(scores, captions, strict=True):
        click.echo(f"{value:7.4f} {'*' if value == max(scores) else ' '} {caption}")
