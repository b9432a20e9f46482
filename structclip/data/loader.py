"""Read the shards into batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from structclip.config.settings import BatchSettings
from structclip.data.batch_facts import build_batch_facts
from structclip.data.collation import Batch, TextExample, TrainingExample, collate
from structclip.data.feature_cache import FeatureCache
from structclip.data.sampler import BatchIndices, DeterministicBatchSampler
from structclip.data.subset import DatasetSubset
from structclip.data.text_sampling import sample_texts
from structclip.inputs.images import ImageInputs
from structclip.inputs.text_packing import TextPacker
from structclip.shards.pixels import PIXEL_COLUMNS, decode_pixels
from structclip.shards.schema import CAPTION, read_shard
from structclip.storage import StoragePath, map_concurrently

if TYPE_CHECKING:
    from structclip.graphs import Parser

# Bounds the phrases of an image that has very many captions.
_MAX_LABEL_CAPTIONS = 10


@dataclass(frozen=True)
class BatchLoader:
    """With a `feature_cache`, keyed by shard name, a batch holds cached features instead of pixels.

    With a `parser`, it holds the facts of its images' captions and, in one step of `text_interval`, of its texts.
    With a `triple_parser`, texts get its triples in place of the stored ones, for a KEE that learned from that parser.
    """

    subset: DatasetSubset
    settings: BatchSettings
    seed: int
    pack_texts: TextPacker
    micro_batch_size: int
    feature_cache: FeatureCache | None = None
    with_patches: bool = False
    rank: int = 0
    world_size: int = 1
    parser: Parser | None = None
    text_interval: int = 1
    triple_parser: Parser | None = None

    def load_batches(self, steps: Sequence[BatchIndices]) -> Iterator[Batch]:
        """Yield this rank's local batch of each step. All steps' rows are read first, in one pass."""
        local_rows = [np.array_split(np.arange(len(step.image_indices)), self.world_size)[self.rank] for step in steps]
        # A rank with an empty local batch runs one dummy example (id 0, masked in the loss), so that the all-reduce
        # cannot deadlock.
        loaded_rows = [rows if len(rows) else np.array([0]) for rows in local_rows]
        image_indices = [step.image_indices[rows] for step, rows in zip(steps, loaded_rows, strict=True)]
        groups = self.subset.iter_shard_rows(np.unique(np.concatenate(image_indices)))
        images = dict(itertools.chain.from_iterable(map_concurrently(self._read_images, groups)))
        shape = (
            -(-self.settings.images // self.world_size),
            min(self.settings.captions, int(self.subset.images["captions"].max())),
            1 + self.settings.positives + self.settings.negatives,
        )
        for step, local, rows in zip(steps, local_rows, loaded_rows, strict=True):
            indices = zip(step.image_indices[rows].tolist(), step.caption_group_indices[rows].tolist(), strict=True)
            examples = [self._build_example(index, *images[index], step.epoch, group) for index, group in indices]
            batch = collate(examples, shape, self.micro_batch_size, self.pack_texts)
            if self.parser:
                facts = build_batch_facts(examples, shape, self.parser, step.step % self.text_interval == 0)
                batch = batch._replace(facts=facts.encode())
            if not len(local):
                batch.image_ids[:], batch.text_ids[:] = 0, 0
            yield batch

    def _read_images(
        self, group: tuple[np.ndarray, StoragePath, np.ndarray]
    ) -> list[tuple[int, tuple[ImageInputs, pa.StructArray]]]:
        """Return each index of one shard's `group` with its image and texts."""
        indices, shard, rows = group
        table = read_shard(shard, ["texts"] if self.feature_cache else ["texts", *PIXEL_COLUMNS], rows)
        if self.feature_cache:
            features = self.feature_cache.read(shard.stem, self.with_patches, rows)
            images = [ImageInputs(*(None if c is None else c[row] for c in features)) for row in range(len(rows))]
        else:
            images = [ImageInputs(pixels=decode_pixels(table, row)) for row in range(len(rows))]
        texts = (cell.values for cell in table["texts"])
        return list(zip(indices.tolist(), zip(images, texts, strict=True), strict=True))

    def _build_example(
        self, index: int, image: ImageInputs, texts: pa.StructArray, epoch: int, caption_group: int
    ) -> TrainingExample:
        image_id = int(self.subset.images["id"][index])
        captions, kinds = texts.field("caption").to_pylist(), texts.field("kind").to_pylist()
        sampled = sample_texts(captions, kinds, self.settings, f"{self.seed}/{epoch}/{image_id}", caption_group)
        rows = texts.take([text for slots in sampled for text in slots if text is not None])
        tokens, triples, strings = (rows.field(name).to_pylist() for name in ("tokens", "triples", "text"))
        if self.triple_parser:
            triples = [graph.triples for graph in self.triple_parser.parse(strings)]
        examples = map(TextExample, map(tuple, tokens), triples, strings)
        caption_rows = [row for row, kind in enumerate(kinds) if kind == CAPTION][:_MAX_LABEL_CAPTIONS]
        return TrainingExample(
            image_id,
            image,
            [[None if text is None else next(examples) for text in slots] for slots in sampled],
            texts.field("text").take(caption_rows).to_pylist(),
        )


def iter_local_batches(sampler: DeterministicBatchSampler, loader: BatchLoader, first_step: int) -> Iterator[Batch]:
    """Yield the batches from `first_step` to the end, read in this process."""
    for window in sampler.iter_shuffle_windows(first_step):
        yield from loader.load_batches([sampler.get_batch_indices(step) for step in window])
