"""Find the prepared images that are copies of evaluation images."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from structclip.duplicates import DuplicateIndex, ThumbnailIndex, compute_perceptual_hash, compute_thumbnail_hash
from structclip.shards.index import iter_index
from structclip.shards.manifest import PreparedDataset


class ImageHashes(NamedTuple):
    names: Sequence[str] = ()
    hashes: Sequence[bytes] = ()


class ExcludedImage(NamedTuple):
    """The image `name` is a copy of `match`, an image of `match_set`. Shards of format 1 don't tell which one."""

    name: str
    match: str | None
    match_set: str


def get_hash_function(format_version: int) -> Callable[[Image.Image], bytes]:
    """Return the function whose hashes shards of `format_version` store."""
    return compute_thumbnail_hash if format_version == 1 else compute_perceptual_hash


@dataclass(frozen=True)
class StoredHashes:
    """The name and hash of every prepared image. A mask has one entry for each."""

    batches: Sequence[pa.RecordBatch]
    format_version: int

    def select(self, mask: np.ndarray) -> ImageHashes:
        parts = [images for _, images in self._iter_selected(mask)]
        return ImageHashes([n for part in parts for n in part.names], [h for part in parts for h in part.hashes])

    def find_duplicates(
        self, mask: np.ndarray, references: Mapping[str, ImageHashes]
    ) -> Iterator[tuple[int, ExcludedImage]]:
        """Yield the index of each image of `mask` that is in one of the `references`, with its first match."""
        matchers = {name: self._build_matcher(images) for name, images in references.items() if images.names}
        for indices, images in self._iter_selected(mask):
            matches: dict[int, ExcludedImage] = {}
            for set_name, find_matches in matchers.items():
                for row, match in find_matches(images).items():
                    matches.setdefault(int(indices[row]), ExcludedImage(images.names[row], match, set_name))
            yield from matches.items()

    def _iter_selected(self, mask: np.ndarray) -> Iterator[tuple[np.ndarray, ImageHashes]]:
        start = 0
        for batch in self.batches:
            if len(rows := np.flatnonzero(mask[start : start + len(batch)])):
                yield start + rows, ImageHashes(*(column.to_pylist() for column in batch.take(rows).columns))
            start += len(batch)

    def _build_matcher(self, reference: ImageHashes) -> Callable[[ImageHashes], Mapping[int, str | None]]:
        if self.format_version == 1:
            thumbnails = ThumbnailIndex(*reference)
            return lambda images: dict.fromkeys(np.flatnonzero(thumbnails.contains(*images)).tolist())
        index = DuplicateIndex(reference.hashes)
        return lambda images: {
            row: reference.names[match] for row, match in enumerate(index.find_matches(images.hashes)) if match >= 0
        }


@contextmanager
def open_hashes(dataset: PreparedDataset) -> Iterator[StoredHashes]:
    """Read the hashes once, into a memory-mapped temporary file: they take 2 GB for a million images."""
    version = dataset.manifest.format_version
    columns = ["name", "signature" if version == 1 else "perceptual_hash"]
    schema = pa.schema(zip(columns, [pa.string(), pa.binary()], strict=True))
    with tempfile.TemporaryDirectory() as directory:
        file = str(Path(directory, "hashes.arrow"))
        with pa.ipc.new_stream(file, schema) as writer:
            for table in iter_index(dataset.directory, dataset.shards, columns):
                writer.write_table(table.select(columns).cast(schema))
        with pa.memory_map(file) as stream:
            yield StoredHashes(list(pa.ipc.open_stream(stream)), version)
