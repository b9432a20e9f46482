"""Read COCO-sized shards through S3's API, from a loopback server that delays every request."""

from __future__ import annotations

import dataclasses
import itertools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from structclip.backbones.precision import resolve_precision
from structclip.config.loading import load_settings
from structclip.data.feature_cache import FeatureCache
from structclip.data.leakage import ImageHashes
from structclip.data.loader import iter_local_batches
from structclip.data.sampler import DeterministicBatchSampler
from structclip.data.splits import split_dataset
from structclip.inference.loading import build_model
from structclip.inputs.images import ImageInputs
from structclip.shards.index import get_index_path, write_index
from structclip.shards.manifest import MANIFEST_FILE, PreparedDataset, get_parser_directory, get_shard_path
from structclip.shards.schema import read_shard
from structclip.storage import StoragePath
from structclip.training.job import TrainingJob, build_loader

_SHARD_COUNT = 462  # COCO's 118,287 training images
_HELD_OUT_SHARD_COUNT = 6
_LATENCY_SECONDS = 0.02
_STEP_COUNT = 30
_PATCH_SHAPE = (49, 512)


def measure_object_store(prepared: Path) -> Iterator[str]:
    """The dataset repeats the full shards of `prepared`, and its stored features are zeros."""
    original = PreparedDataset.open(StoragePath.from_uri(prepared))
    stored_bytes = sum(entry.size for entry in (original.directory / "shards").list_entries() if entry.is_file)
    yield f"shards and index: {stored_bytes / original.manifest.images / 1000:.1f} KB an image"
    settings = load_settings()
    model = build_model(settings)
    precision = resolve_precision(settings.runtime.precision, model.network.device)
    with tempfile.TemporaryDirectory(dir=prepared) as temp_directory, _serve(Path(temp_directory)) as (s3, counts):
        local = StoragePath.from_uri(temp_directory) / "bucket"
        _repeat_shards(original, local, model.image_fingerprint, precision)
        remote, splits_cache = StoragePath("s3", "bucket", s3), StoragePath.from_uri(temp_directory) / "splits"
        for label in ("first start", "later starts"):
            start = time.perf_counter()
            dataset = PreparedDataset.open(remote)
            splits = split_dataset(dataset, settings.train, ImageHashes(), splits_cache)
            job = TrainingJob(settings, dataset, splits, FeatureCache(remote / "embeddings"), remote, remote)
            loader, sampler = build_loader(job, model), DeterministicBatchSampler(splits.train, settings)
            next(iter_local_batches(sampler, loader, 0))
            yield f"from the manifest to the first batch, {label}: {time.perf_counter() - start:.1f} s"

        variants = {
            "stored features": loader,
            "pixels": dataclasses.replace(loader, feature_cache=None),
            "stored embeddings, no grounding": dataclasses.replace(loader, with_patches=False, parser=None),
        }
        for label, variant in variants.items():
            seconds = {}
            for root in (local, remote):
                subset = dataclasses.replace(splits.train, shards=PreparedDataset.open(root).shards)
                cache = FeatureCache(root / "embeddings").for_tower(model.image_fingerprint, precision)
                moved = dataclasses.replace(variant, subset=subset, feature_cache=variant.feature_cache and cache)
                start, counts[0] = time.perf_counter(), 0
                for _ in itertools.islice(iter_local_batches(sampler, moved, 0), _STEP_COUNT):
                    pass
                seconds[root] = time.perf_counter() - start
            pair_count = sum(map(sampler.count_pairs, range(_STEP_COUNT)))
            line = f"{pair_count / seconds[remote]:.0f} pairs/s, {seconds[local] / seconds[remote]:.2f}x a local disk"
            if variant.feature_cache:
                feature_bytes = pair_count * _PATCH_SHAPE[1] * (4 + 2 * _PATCH_SHAPE[0] * variant.with_patches)
                line += f"; read {counts[0] / feature_bytes:.2f}x the bytes of the features that the batches hold"
            yield f"{label}: {line}"


def _repeat_shards(original: PreparedDataset, directory: StoragePath, fingerprint: str, precision: str) -> None:
    row_counts = {shard: len(read_shard(shard, ["id"])) for shard in original.shards}
    row_count = max(row_counts.values())
    full_shards = [shard for shard, count in row_counts.items() if count == row_count]
    # The held-out images have the lowest ids. They must not repeat, or the search for their copies would be trivial.
    shards = itertools.chain(full_shards[:_HELD_OUT_SHARD_COUNT], itertools.cycle(full_shards[_HELD_OUT_SHARD_COUNT:]))
    cache = FeatureCache(directory / "embeddings").for_tower(fingerprint, precision)
    patches = np.zeros((row_count, *_PATCH_SHAPE), np.float16)
    cache.write("zeros", ImageInputs(None, patches[:, 0].astype(np.float32), patches))
    get_parser_directory(original.directory).copy_to(get_parser_directory(directory))
    names = [f"{index:05d}" for index in range(_SHARD_COUNT)]
    for name, shard in zip(names, shards, strict=False):
        os.link(shard.path, get_shard_path(directory, name).path)
        os.link(f"{cache.directory}/zeros.parquet", f"{cache.directory}/{name}.parquet")
    (directory / MANIFEST_FILE).write_json(dataclasses.asdict(dataclasses.replace(original.manifest, shards=names)))
    write_index(directory, PreparedDataset.open(directory).shards)
    index = pq.read_table(index_file := get_index_path(directory).path)
    index = index.set_column(index.column_names.index("id"), "id", pa.array(range(1, len(index) + 1)))
    pq.write_table(index, index_file, 64 * row_count, compression="zstd", write_page_checksum=True)


@contextmanager
def _serve(root: Path) -> Iterator[tuple[fs.S3FileSystem, Any]]:
    """Yield a client of a read-only server in another process, and the array that counts the bytes that it sends."""
    context = multiprocessing.get_context("fork")
    counts = context.Array("q", 1)

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self) -> None:
            time.sleep(_LATENCY_SECONDS)
            url = urlsplit(self.path)
            file = root / url.path.lstrip("/")
            if url.query:
                return self.send_listing(file, parse_qs(url.query)["prefix"][0])
            first, _, last = self.headers.get("Range", "").removeprefix("bytes=").partition("-")
            size = int(last) + 1 - int(first) if last else file.stat().st_size
            self.send_response(206 if last else 200)
            self.send_header("Content-Length", str(size))
            self.end_headers()
            if self.command == "GET":
                with file.open("rb") as stream:
                    self.connection.sendfile(stream, int(first or 0), size)
                with counts.get_lock():
                    counts[0] += size

        do_HEAD = do_GET

        def send_listing(self, bucket: Path, prefix: str) -> None:
            keys = (
                f"<Key>{prefix}{file.name}</Key><Size>{file.stat().st_size}</Size>"
                for file in (bucket / prefix).iterdir()
            )
            body = f"<ListBucketResult>{''.join(f'<Contents>{key}</Contents>' for key in keys)}</ListBucketResult>"
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket.listen(128)
        process = context.Process(target=server.serve_forever, daemon=True)
        process.start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        try:
            yield fs.S3FileSystem(anonymous=True, region="us-east-1", endpoint_override=endpoint), counts
        finally:
            process.kill()
