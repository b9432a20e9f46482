"""A subset of the prepared images, addressed by shard and row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from structclip.shards.parquet import ROWS_PER_GROUP
from structclip.shards.pixels import PIXEL_COLUMNS, decode_pixels
from structclip.shards.schema import CAPTION, read_shard
from structclip.sources import Caption, CaptionedImage
from structclip.storage import StoragePath, map_concurrently

IMAGE_DTYPE = np.dtype([("shard", np.int32), ("row", np.int32), ("captions", np.int32), ("id", np.int64)])


class _PixelReader:
    """Keeps the last row group that it read, since images are usually loaded in shard order."""

    def __init__(self) -> None:
        self._latest: tuple[tuple[StoragePath, int], pa.Table] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _PixelReader, ()

    def read_pixels(self, shard: StoragePath, row: int) -> np.ndarray:
        group, latest = row // ROWS_PER_GROUP, self._latest
        if latest is None or latest[0] != (shard, group):
            latest = self._latest = (shard, group), read_shard(shard, PIXEL_COLUMNS, group)
        return decode_pixels(latest[1], row % ROWS_PER_GROUP)


@dataclass(frozen=True)
class StoredImage:
    """A row of a shard, as an image source. Its pixels are read when they are needed."""

    name: str = field(compare=False)
    shard: StoragePath
    row: int
    reader: _PixelReader = field(compare=False, repr=False)

    def load(self) -> Image.Image:
        return Image.fromarray(self.reader.read_pixels(self.shard, self.row))


@dataclass(frozen=True)
class DatasetSubset:
    shards: Sequence[StoragePath]
    images: np.ndarray  # of IMAGE_DTYPE

    def __len__(self) -> int:
        return len(self.images)

    def select(self, selection: np.ndarray | slice) -> DatasetSubset:
        """Return the images that `selection`, a mask, indices or a slice, selects."""
        return DatasetSubset(self.shards, self.images[selection])

    def iter_shard_rows(
        self, indices: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, StoragePath, np.ndarray]]:
        """Group `indices` (by default all) by shard, and yield each group with its shard and its rows there."""
        indices = np.arange(len(self)) if indices is None else indices
        by_shard = indices[np.argsort(self.images["shard"][indices], kind="stable")]
        shards, starts = np.unique(self.images["shard"][by_shard], return_index=True)
        for shard, shard_indices in zip(shards, np.split(by_shard, starts[1:]), strict=False):
            yield shard_indices, self.shards[shard], self.images["row"][shard_indices]

    def list_images(self) -> list[StoredImage]:
        """Return the images in shard order."""
        return [image for images, _ in self._iter_images([]) for image in images]

    def list_records(self) -> list[CaptionedImage]:
        """Return the images with their captions, in shard order."""
        return [
            CaptionedImage(image, _list_captions(texts.values))  # type: ignore[arg-type]
            for images, table in self._iter_images(["texts.list.element.kind", "texts.list.element.text"])
            for image, texts in zip(images, table["texts"], strict=True)
        ]

    def _iter_images(self, columns: Sequence[str]) -> Iterator[tuple[list[StoredImage], pa.Table]]:
        reader = _PixelReader()

        def read_images(group: tuple[np.ndarray, StoragePath, np.ndarray]) -> tuple[list[StoredImage], pa.Table]:
            _, shard, rows = group
            table = read_shard(shard, ["name", *columns], rows)
            names = zip(table["name"].to_pylist(), rows.tolist(), strict=True)
            return [StoredImage(name, shard, row, reader) for name, row in names], table

        return map_concurrently(read_images, self.iter_shard_rows())


def _list_captions(texts: pa.StructArray) -> tuple[Caption, ...]:
    return tuple(map(Caption, texts.field("text").filter(pc.equal(texts.field("kind"), CAPTION)).to_pylist()))
