"""The speed of `serve`, `search` and `embed`. docs/search.md has the method and the figures."""

from __future__ import annotations

import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import click
import numpy as np
import open_clip
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch.nn import functional as F

import structclip
from structclip.images import ImageFile, list_images
from structclip.inference.model import InferenceModel
from structclip.inference.transformers_export import save_for_transformers
from structclip.model.features import ImageFeatures
from structclip.search.allocator import retain_freed_memory
from structclip.search.catalog import CatalogImage, list_catalog
from structclip.search.embedding import embed_images
from structclip.search.index import ImageIndex
from structclip.search.indexing import open_index, write_embeddings
from structclip.search.metadata import StoreMetadata, is_index
from structclip.search.rows import build_rows, read_features
from structclip.storage import StoragePath, create_temp_directory

QUERY_COUNT, WARM_UP_COUNT, ROUND_SIZE = 100, 5, 20
BLOCK_SIZE = 16_384
# The squares sum to 1, so that the mixtures have the covariance of the real embeddings.
MIXTURE_WEIGHTS = torch.tensor([0.8, 0.45, 0.4])
# Only this many nearest rows of each query have patches, because a million would take 50 GB.
ROWS_WITH_PATCHES = 300

model_option = click.option("--model", "address", required=True, help="A ViT-B/32 model.")
queries_option = click.option("--queries", "query_file", type=Path, required=True, help="Captions, one a line.")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("query")
@model_option
@queries_option
def measure_query(address: str, query_file: Path) -> None:
    """POST /embed of one text, against each peer's encoding of it in process."""
    from sentence_transformers import SentenceTransformer

    queries, clip, tokenizer = read_queries(query_file), load_open_clip()[0], open_clip.get_tokenizer("ViT-B-32")
    save_for_transformers(structclip.load("openai", "cpu").backbone, exported := create_temp_directory())
    with start_server("--model", address) as post, torch.inference_mode():
        encoders = {
            "open_clip": lambda text: clip.encode_text(tokenizer([text]), normalize=True),
            "sentence-transformers": SentenceTransformer(str(exported), device="cpu").encode,
            "structclip serve": lambda text: post("/embed", texts=[text])["embeddings"][0],
        }
        times: dict[str, list[float]] = {name: [] for name in encoders}
        for start in range(WARM_UP_COUNT, len(queries), ROUND_SIZE):
            for name, encode in encoders.items():
                time.sleep(0.5)  # until the previous encoder's threads stop spinning
                time_calls(encode, queries[:WARM_UP_COUNT])
                times[name] += time_calls(encode, queries[start : start + ROUND_SIZE])[0]
        served = torch.tensor(post("/embed", texts=queries)["embeddings"])
    for name, values in times.items():
        print_times(name, values)
    *peers, ours = map(median, times.values())
    error = (served - structclip.load(address, "cpu").encode_text(queries)).abs().max()
    click.echo(f"{ours / min(peers):.2f} of the faster peer's median; largest difference from float32 {error:.1e}")


@main.command("index")
@model_option
@queries_option
@click.option("--seeds", required=True, help="An output of embed with the same image tower: the real features.")
@click.option("--out", type=Path, required=True, help="Keeps the index between runs; it takes 4 GB.")
@click.option("--size", default=1_000_000, show_default=True)
def measure_index(address: str, query_file: Path, seeds: str, out: Path, size: int) -> None:
    """POST /search over mixtures of real embeddings, against POST /embed and against exhaustive retrieval."""
    queries = read_queries(query_file)
    if not is_index(StoragePath.from_uri(out)):
        build_index(structclip.load(address, "cpu", "grounded"), queries, StoragePath.from_uri(seeds), out, size)
    expected_ids = json.loads((out / "expected.json").read_text())[WARM_UP_COUNT:]
    with start_server("--model", address, "--index", out, "--baseline", "none") as post:
        for label in ("read from disk", "in the page cache"):
            if label == "read from disk":
                evict_page_cache(out)
            time_calls(lambda text: post("/search", query=text), queries[:WARM_UP_COUNT])
            search_times, answers = time_calls(lambda text: post("/search", query=text), queries[WARM_UP_COUNT:])
            embed_times, _ = time_calls(lambda text: post("/embed", texts=[text]), queries[WARM_UP_COUNT:])
            print_times(f"/search, rows {label}", search_times)
            print_times("  more than /embed", np.subtract(search_times, embed_times))
    actual_ids = [[result["id"] for result in answer["results"]] for answer in answers]
    click.echo(f"{compute_overlap(actual_ids, expected_ids):.1%} of exhaustive retrieval's reranked top 10")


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
            catalog = list_catalog(directory / "images")
            write_embeddings(model, catalog, directory / name, lambda *batch: embed_images(model.backbone, *batch))
            return read_features(pq.read_table(Path(temp_directory, name)).sort_by("id")).embeddings

        @torch.inference_mode()
        def run_peer(_: str) -> torch.Tensor:
            def load_batch(batch: Sequence[Path]) -> torch.Tensor:
                return torch.stack([preprocess(Image.open(file)) for file in batch])

            loader = torch.utils.data.DataLoader(files, 32, num_workers=torch.get_num_threads(), collate_fn=load_batch)
            return torch.cat([clip.encode_image(pixels, normalize=True) for pixels in loader])

        retain_freed_memory()  # as `embed` does; the peer shares this process, and gains too
        for repeat in range(repeats):
            (peer_ms, own_ms), (expected, actual) = time_calls(lambda run: run(str(repeat)), [run_peer, run_ours])  # noqa: B023
            cosines = (expected * actual).sum(1)
            click.echo(
                f"open_clip {1000 * count / peer_ms:.1f}, structclip {1000 * count / own_ms:.1f} images/s: "
                f"{peer_ms / own_ms:.2f}x; cosine {cosines.mean():.4f} on average, {cosines.min():.4f} at least"
            )


def build_index(model: InferenceModel, queries: list[str], seeds: StoragePath, out: Path, size: int) -> None:
    """Write the index of mixtures, and the ids that exhaustive retrieval and the same reranking give."""
    seed_index = open_index(model, seeds)
    real = read_features(pa.concat_tables(seed_index.read_rows(sorted(seed_index.read_versions()))))
    texts = model.extract_text_features(queries)
    print_rerank_depths(model.compute_similarity(real, texts).T, texts.embeddings @ real.embeddings.T)

    sources = draw_sources(len(real), size)
    cosines = [texts.embeddings @ mix_embeddings(real.embeddings, block).T for block in sources.split(BLOCK_SIZE)]
    nearest = torch.cat(cosines, 1).topk(ROWS_WITH_PATCHES).indices
    expected_ids = []
    for row, candidates in enumerate(nearest[:, :100]):
        features = ImageFeatures(
            mix_embeddings(real.embeddings, sources[candidates]), real.patches[sources[candidates, 0]]
        )
        best = model.compute_similarity(features, texts.select(slice(row, row + 1)))[:, 0].topk(10).indices
        expected_ids.append([str(index) for index in candidates[best].tolist()])

    index = ImageIndex.open(StoragePath.from_uri(out), StoreMetadata.from_model(model, seeds))
    rows_with_patches = set(nearest.flatten().tolist())
    for start in range(0, size, BLOCK_SIZE):
        rows = range(start, min(size, start + BLOCK_SIZE))
        images = [CatalogImage(str(row), ImageFile("")) for row in rows]
        table = build_rows(images, ImageFeatures(mix_embeddings(real.embeddings, sources[start : rows.stop])))
        patches = [real.patches[sources[row, 0]].numpy().tobytes() if row in rows_with_patches else b"" for row in rows]
        index.append(table.set_column(4, table.field("patches"), pa.array(patches, pa.large_binary())))
    (milliseconds,), _ = time_calls(ImageIndex.optimize, [index])
    click.echo(f"{size:,} mixtures of {len(real):,} real embeddings; the vector index took {milliseconds / 1000:.0f} s")
    (out / "expected.json").write_text(json.dumps(expected_ids))


def draw_sources(real_count: int, size: int) -> torch.Tensor:
    """Return the rows [size, 3] of the real embeddings in each mixture."""
    return torch.randint(real_count, (size, len(MIXTURE_WEIGHTS)), generator=torch.Generator().manual_seed(0))


def mix_embeddings(embeddings: torch.Tensor, sources: torch.Tensor) -> torch.Tensor:
    """Return a unit vector for each row of `sources`."""
    mean, weights = embeddings.mean(0), MIXTURE_WEIGHTS.repeat(len(sources), 1)
    return F.normalize(F.embedding_bag(sources, embeddings - mean, mode="sum", per_sample_weights=weights) + mean)


def print_rerank_depths(scores: torch.Tensor, cosines: torch.Tensor) -> None:
    """Print how much of the top 10 by grounded `scores` [queries, images] is among the best by `cosines`."""
    for count in (100, 300, 1000):
        overlap = compute_overlap(cosines.topk(count).indices.tolist(), scores.topk(10).indices.tolist())
        click.echo(f"real images: {count} candidates hold {overlap:.1%} of the top 10 of scoring every image")


def compute_overlap(actual: Sequence[Sequence[Any]], expected: Sequence[Sequence[Any]]) -> float:
    return float(np.mean([len({*found} & {*best}) / len(best) for found, best in zip(actual, expected, strict=True)]))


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


def evict_page_cache(directory: Path) -> None:
    for file in directory.rglob("data/*.lance"):
        with file.open("rb") as stream:
            os.fsync(stream)
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_queries(file: Path) -> list[str]:
    """Return distinct lines, the first `WARM_UP_COUNT` of which are not timed."""
    lines = sorted(set(filter(None, map(str.strip, file.read_text().splitlines()))))
    return np.random.default_rng(0).choice(lines, WARM_UP_COUNT + QUERY_COUNT, replace=False).tolist()


def load_open_clip() -> tuple[Any, Any]:
    clip, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", "openai")
    return clip.eval(), preprocess


@contextmanager
def start_server(*options: object) -> Iterator[Callable[..., Any]]:
    """Run `structclip serve`, and yield a function that posts JSON to it on one loopback connection."""
    command = [sys.executable, "-m", "structclip", "serve", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            connection = http.client.HTTPConnection("127.0.0.1", int(server.stdout.readline().rpartition(":")[2]))
            last_use = 0.0

            def post(path: str, **body: Any) -> Any:
                nonlocal last_use
                if time.monotonic() - last_use > 3:  # the server closes an idle connection
                    connection.close()
                connection.request("POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"})
                answer, last_use = json.load(connection.getresponse()), time.monotonic()
                return answer

            yield post
        finally:
            server.terminate()


def time_calls(function: Callable[[Any], Any], arguments: Sequence[Any]) -> tuple[list[float], list[Any]]:
    """Return the milliseconds and the result of each call."""
    times, results = [], []
    for argument in arguments:
        start = time.perf_counter()
        results.append(function(argument))
        times.append(1000 * (time.perf_counter() - start))
    return times, results


def print_times(name: str, times: Sequence[float]) -> None:
    click.echo(f"{name:36}median {np.median(times):6.1f} ms, 95th percentile {np.percentile(times, 95):6.1f} ms")


if __name__ == "__main__":
    main()
