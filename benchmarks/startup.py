"""The driver's start-up on large datasets, and its pass over a large CSV's records, each in a fresh process."""

from __future__ import annotations

import io
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
from PIL import Image

from structclip.shards.partitioning import partition_records
from structclip.sources import open_source
from structclip.sources.inspection import inspect_sources

PARTS = ("table", "long-table", "read", "pairs")
_FILES_PER_DIRECTORY = 1000
_DIRECTORIES_PER_GROUP = 100


def get_file_stem(index: int) -> str:
    """Return the path of image `index` without its suffix. Each directory under images/ has 100,000 images."""
    directory = index // _FILES_PER_DIRECTORY
    return f"images/{directory // _DIRECTORIES_PER_GROUP}/{directory:05d}/{index:09d}"


def create_files(root: Path, count: int, suffix: str, content: bytes) -> None:
    """Create the files that `root` lacks. Those of one directory are hard links to its first."""
    for start in range(0, count, _FILES_PER_DIRECTORY):
        first, *others = (f"{root}/{get_file_stem(start + offset)}{suffix}" for offset in range(_FILES_PER_DIRECTORY))
        if not os.path.exists(first):
            os.makedirs(os.path.dirname(first), exist_ok=True)
            Path(first).write_bytes(content)
            for path in others:
                os.link(first, path)


def create_table(root: Path, row_count: int, image_count: int) -> Path:
    """Return a CSV in which the rows of one image are `image_count` rows apart."""
    file = root / f"captions-{row_count}.csv"
    if not file.exists():
        with file.open("w") as stream:
            stream.write("image,caption\n")
            stream.writelines(
                f'{get_file_stem(index % image_count)}.jpg,"A red mug on a white, round table in café {index}"\n'
                for index in range(row_count)
            )
    return file


def start_driver(data: Path) -> None:
    """Do what the driver does with --data at every start."""
    source = open_source(str(data))
    source.compute_fingerprint()
    source.describe()


def inspect_data(data: Path) -> None:
    inspect_sources([open_source(str(data))], 200)


def read_data(data: Path) -> None:
    deque(partition_records(open_source(str(data)).readers[0], 0, 256), maxlen=0)


def measure_call(function: Callable[[Path], None], data: Path) -> tuple[float, float, float]:
    """Return the call's wall seconds, its CPU seconds with subprocesses, and this process's peak memory in MB."""
    wall_start, cpu_start = time.perf_counter(), sum(os.times()[:4])
    function(data)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - wall_start, sum(os.times()[:4]) - cpu_start, peak_bytes / 1e6


def print_measurement(label: str, function: Callable[[Path], None], data: Path) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        seconds, cpu_seconds, megabytes = executor.submit(measure_call, function, data).result()
    click.echo(f"{label:44}{seconds:7.1f} s{cpu_seconds:7.1f} CPU-s{megabytes:7.0f} MB")


def run_part(part: str, root: Path, count: int) -> None:
    if part == "table":
        table = create_table(root, count, count)
        print_measurement(f"start-up, CSV of {count:,} rows", start_driver, table)
        print_measurement(f"inspect, CSV of {count:,} rows", inspect_data, table)
    elif part == "long-table":
        print_measurement(f"start-up, CSV of {10 * count:,} rows", start_driver, create_table(root, 10 * count, count))
    elif part == "read":
        for row_count in (count // 4, count):
            print_measurement(
                f"start-up and reading, CSV of {row_count:,} rows", read_data, create_table(root, row_count, count)
            )
    else:
        create_files(root, count, ".txt", b"A red mug on a white, round table")
        for pair_count, data in ((100_000, root / "images/0"), (count, root / "images")):
            print_measurement(f"start-up, {pair_count:,} image and text pairs", start_driver, data)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--images", "count", type=click.IntRange(100_000), default=1_000_000, show_default=True)
@click.option("--directory", type=Path, help="Keep the data here. The text files of `pairs` then slow the other parts.")
def main(parts: tuple[str, ...], count: int, directory: Path | None) -> None:
    """Print the seconds, without imports, and the peak memory of each part. The file cache is warm."""
    image = io.BytesIO()
    Image.new("RGB", (64, 48), "red").save(image, "JPEG")
    with tempfile.TemporaryDirectory() as temp_directory:
        root = directory or Path(temp_directory)
        create_files(root, count, ".jpg", image.getvalue())
        for part in parts or PARTS:
            run_part(part, root, count)


if __name__ == "__main__":
    main()
