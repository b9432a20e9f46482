"""Options that several commands share, and their checks. All of it runs before any model loads."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from structclip.errors import StructclipError

if TYPE_CHECKING:
    from structclip.evaluation import Benchmark
    from structclip.pipeline.session import Session
    from structclip.sources import Source
    from structclip.storage import StoragePath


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
)
settings_options = _combine_options(
    click.option(
        "--recipe",
        metavar="NAME",
        help="default, grounding, paper, paper-large, negclip, finetune, export, demo, or a YAML file.",
    ),
    click.option("--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Change a setting. Repeatable."),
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


@contextmanager
def open_training_session(
    out: str, workers: int | None, benchmarks: Sequence[str], tracking_uri: str | None
) -> Iterator[tuple[Session, list[Benchmark]]]:
    """Check the values of `out_option` and `training_options`, then yield the session and the opened benchmarks."""
    from structclip.pipeline.session import RunOptions, open_session

    directory, opened_benchmarks = open_output_directory(out), open_benchmarks(benchmarks)
    with open_session(RunOptions(directory, workers, tracking_uri)) as session:
        yield session, opened_benchmarks


def pop_data_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the values of `data_options` from `options`, and return them as the arguments of `open_sources`."""
    return {name: options.pop(name) for name in list(options) if name in ("data", "images") or name.endswith("_column")}


def open_sources(data: Sequence[str], images: Sequence[str], **columns: Any) -> list[Source]:
    """Open each value of --data. `columns` are the values of the column options, such as `image_column`."""
    from structclip.sources import Columns, open_source

    if len(images) not in (0, 1, len(data)):
        raise StructclipError(
            f"--images is given {len(images)} times for {len(data)} --data: give one, or one for each"
        )
    requested = Columns(**{option.removesuffix("_column"): name or None for option, name in columns.items()})
    directories: Sequence[str | None] = (
        images if len(images) == len(data) else [images[0] if images else None] * len(data)
    )
    return [open_source(path, directory, requested) for path, directory in zip(data, directories, strict=True)]


def open_benchmarks(specifications: Sequence[str]) -> list[Benchmark]:
    """Open each `NAME=PATH`. A name that is given again gets a number."""
    from structclip.evaluation import open_benchmark

    benchmarks: list[Benchmark] = []
    for specification in specifications:
        name, _, path = specification.partition("=")
        if not path:
            raise StructclipError("--benchmark takes NAME=PATH, such as sugarcrepe=data/sugarcrepe")
        benchmark = open_benchmark(name, path)
        if any(other.name == benchmark.name for other in benchmarks):
            benchmark = dataclasses.replace(benchmark, name=f"{benchmark.name}_{len(benchmarks) + 1}")
        benchmarks.append(benchmark)
    return benchmarks


def open_output_directory(address: str) -> StoragePath:
    from structclip.distributed.paths import resolve_persistent_path

    directory = resolve_persistent_path(address)
    if directory.exists() and not directory.is_dir():
        raise StructclipError(f"--out {directory} is a file: give a directory")
    return directory
