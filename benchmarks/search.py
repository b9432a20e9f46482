"""The speed of `serve` and `embed`, and the errors of "no match". docs/search.md has the method and the figures."""

from __future__ import annotations

import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
import open_clip
import psutil
import pyarrow.parquet as pq
import requests
import torch
from PIL import Image

import structclip
from structclip.datasets.synthetic import generate_captions, generate_scene, generate_scenes
from structclip.images import ImageFile, list_images
from structclip.search.rows import read_features
from structclip.storage import StoragePath, create_temp_directory

QUERY_COUNT, SUBJECT_COUNT = 50, 20

model_option = click.option("--model", "address", default="openai", show_default=True)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("query")
@model_option
@click.option("--index", required=True, help="An index or an output of embed.")
@click.option("--queries", "query_file", type=Path, required=True, help="Captions, one a line.")
def measure_query(address: str, index: str, query_file: Path) -> None:
    """The latency of one request at a time over loopback HTTP."""
    lines = sorted(set(filter(None, map(str.strip, query_file.read_text().splitlines()))))
    queries = np.random.default_rng(0).choice(lines, QUERY_COUNT, replace=False).tolist()
    with start_server("--model", address, "--index", index, "--baseline", "none") as (url, server):
        process = psutil.Process(server.pid)
        for name, route, build_body in [
            ("/search", "search", lambda text: {"query": text}),
            ("/search, global", "search", lambda text: {"query": text, "scoring": "global"}),
            ("/embed", "embed", lambda text: {"texts": [text]}),
        ]:
            start_seconds = sum(process.cpu_times()[:2])
            times = [time_request(f"{url}/{route}", build_body(text))[0] for text in queries]
            cpu_time = 1000 * (sum(process.cpu_times()[:2]) - start_seconds) / len(queries)
            median, slow = np.percentile(times, [50, 95])
            click.echo(f"{name:16}{cpu_time:5.0f} CPU-ms; median {median:.0f} ms, 95th percentile {slow:.0f} ms")


@main.command("no-match")
@model_option
@click.option("--images", required=True, help="The photographs of the instances file.")
@click.option("--instances", type=Path, required=True, help="A COCO instances file.")
@click.option("--index", help="An index of the photographs, if not the one in the cache.")
def measure_no_match(address: str, images: str, instances: Path, index: str | None) -> None:
    """How often a subject that no photograph shows gets a match, and one that some show gets "no match".

    The collection is all photographs without an object of the absent categories, which are drawn at random.
    """
    coco, opened = json.loads(instances.read_text()), structclip.SearchIndex(address, index)
    opened.update(images)
    names = {category["id"]: category["name"] for category in coco["categories"]}
    files = {image["id"]: image["file_name"] for image in coco["images"]}
    indexed, files_by_name = {row.id for row in opened.get_rows()}, defaultdict(set)
    for annotation in coco["annotations"]:
        files_by_name[names[annotation["category_id"]]] |= {files[annotation["image_id"]]} & indexed
    subjects = np.random.default_rng(0).permutation(sorted(set(names.values()) - {"person"})).tolist()
    absent = subjects[:SUBJECT_COUNT]
    collection = (indexed & set(files.values())).difference(*(files_by_name[name] for name in absent))
    present = [name for name in subjects if files_by_name[name] & collection][:SUBJECT_COUNT]
    click.echo(f"{len(collection)} photographs")
    for label, chosen in {"absent subjects got a match": absent, 'present subjects got "no match"': present}.items():
        queries = [f"{'an' if name[0] in 'aeiou' else 'a'} {name}" for name in chosen]
        errors = [
            q for q in queries if opened.search(q, filter={"id": sorted(collection)}).no_match != (chosen is absent)
        ]
        click.echo(f"{len(errors)} of {len(chosen)} {label}: {', '.join(errors)}")


@main.command("load")
@model_option
@click.option("--baseline", help="A second model to load.  [default: the starting weights]")
@click.option("--clients", "client_count", default=30, show_default=True)
@click.option("--seconds", default=60, show_default=True)
def measure_load(address: str, baseline: str | None, client_count: int, seconds: int) -> None:
    """Clients search drawn scenes, and fetch thumbnails of any size, also of the largest allowed images."""
    directory = create_temp_directory()
    generate_scenes(StoragePath.from_uri(directory), 24, seed=0)
    scene = Image.open(directory / "images/scene-00000.png")
    large = {"rgb.png": ("RGB", 8900), "rgba.png": ("RGBA", 8900), "phone.jpg": ("RGB", 14_000)}
    for name, (mode, side) in large.items():
        scene.convert(mode).resize((side, side), Image.Resampling.NEAREST).save(directory / name, compress_level=1)

    def run_client(seed: int) -> list[tuple[float, bool]]:
        generator, outcomes = random.Random(seed), []
        while time.monotonic() < deadline:
            query = generator.choice(generate_captions(generate_scene(generator), generator))
            outcomes.append(time_request(f"{url}/search", {"query": query, "locate": True}))
            for name in (f"images/scene-{generator.randrange(24):05d}.png", generator.choice(list(large))):
                # A new size each time defeats the server's cache.
                outcomes.append(time_request(f"{url}/thumbnail?id={name}&size={generator.randint(16, 1600)}"))
        return outcomes

    options = ["--model", address, "--images", directory, "--index", directory / ".index"]
    with start_server(*options, *(["--baseline", baseline] if baseline else [])) as (url, server):
        start_peak = pop_peak_gigabytes(server.pid)
        deadline = time.monotonic() + seconds
        with ThreadPoolExecutor(client_count) as clients:
            times, successes = zip(*itertools.chain(*clients.map(run_client, range(client_count))), strict=True)
        load_peak = pop_peak_gigabytes(server.pid)
    click.echo(
        f"{successes.count(False)} of {len(times)} requests failed; median {np.median(times) / 1000:.1f} s, longest "
        f"{max(times) / 1000:.1f} s; peak memory {load_peak:.2f} GB, and {start_peak:.2f} GB at the start"
    )


@main.command("embed")
@click.option("--images", "image_directory", required=True, help="Photographs, which are tiled into 4000 x 3000 JPEGs.")
@click.option("--count", default=128, show_default=True)
@click.option("--repeats", default=3, show_default=True)
def measure_embed(image_directory: str, count: int, repeats: int) -> None:
    """What `embed` does once the model is loaded, against open_clip with a DataLoader."""
    model, (clip, preprocess) = structclip.load("openai", "cpu", "grounded"), load_open_clip()
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = StoragePath.from_uri(temp_directory)
        files = write_mosaics(list_images(StoragePath.from_uri(image_directory)), Path(temp_directory, "images"), count)
        click.echo(f"{count} files of {np.mean([file.stat().st_size for file in files]) / 1e6:.1f} MB")

        def run_ours(name: str) -> torch.Tensor:
            structclip.SearchIndex(model, directory / name).update(directory / "images", write_parquet=True)
            return read_features(pq.read_table(Path(temp_directory, name)).sort_by("id")).embeddings

        @torch.inference_mode()
        def run_peer(_: str) -> torch.Tensor:
            def load_batch(batch: Sequence[Path]) -> torch.Tensor:
                return torch.stack([preprocess(Image.open(file)) for file in batch])

            loader = torch.utils.data.DataLoader(files, 32, num_workers=torch.get_num_threads(), collate_fn=load_batch)
            return torch.cat([clip.encode_image(pixels, normalize=True) for pixels in loader])

        for repeat in range(repeats):
            (peer_ms, own_ms), (expected, actual) = time_calls(lambda run: run(str(repeat)), [run_peer, run_ours])  # noqa: B023
            cosines = (expected * actual).sum(1)
            click.echo(
                f"open_clip {1000 * count / peer_ms:.1f}, structclip {1000 * count / own_ms:.1f} images/s: "
                f"{peer_ms / own_ms:.2f}x; cosine {cosines.mean():.4f} on average, {cosines.min():.4f} at least"
            )


def write_mosaics(photographs: Sequence[ImageFile], directory: Path, count: int) -> list[Path]:
    """Write JPEGs with the detail of camera files: one enlarged photograph, blended with tiles at their own size."""
    directory.mkdir()
    tiles = [Image.open(file.location.path).convert("RGB") for file in photographs[: max(count, 252)]]
    texture = Image.new("RGB", (4000, 3000))
    for index in range(252):
        texture.paste(tiles[index % len(tiles)], (index % 18 * 224, index // 18 * 224))
    files = [directory / f"{index:05d}.jpg" for index in range(count)]
    for index, file in enumerate(files):
        enlarged = tiles[index % len(tiles)].resize(texture.size, Image.Resampling.BILINEAR)
        Image.blend(enlarged, texture, 0.4).save(file, quality=92)
    return files


def load_open_clip() -> tuple[Any, Any]:
    clip, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    return clip.eval(), preprocess


@contextmanager
def start_server(*options: object) -> Iterator[tuple[str, subprocess.Popen[str]]]:
    """Run `structclip serve` on loopback, and yield its URL and its process."""
    command = [sys.executable, "-m", "structclip", "serve", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1], server
        finally:
            server.terminate()


def pop_peak_gigabytes(pid: int) -> float:
    """Return the peak resident memory of a Linux process, and reset it."""
    kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return kilobytes * 1024 / 1e9


def time_request(url: str, body: Any = None) -> tuple[float, bool]:
    """Return the milliseconds of a GET, or of a POST of `body`, and whether it succeeded."""
    start = time.perf_counter()
    try:
        succeeded = requests.request("POST" if body else "GET", url, json=body, timeout=300).ok
    except requests.RequestException:
        succeeded = False
    return 1000 * (time.perf_counter() - start), succeeded


def time_calls(function: Callable[[Any], Any], arguments: Sequence[Any]) -> tuple[list[float], list[Any]]:
    """Return the milliseconds and the result of each call."""
    times, results = [], []
    for argument in arguments:
        start = time.perf_counter()
        results.append(function(argument))
        times.append(1000 * (time.perf_counter() - start))
    return times, results


if __name__ == "__main__":
    main()
