"""Read the shards into batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from structclip.config.settings import BatchSettings
from structclip.data.collation import Batch, TextExample, TrainingExample, collate
from structclip.data.feature_cache import FeatureCache
from structclip.data.phrase_labels import Vocabulary, pack_labels, read_labels
from structclip.data.sampler import BatchIndices, DeterministicBatchSampler
from structclip.data.subset import DatasetSubset
from structclip.data.text_sampling import sample_texts
from structclip.graphs import Parser
from structclip.inputs.facts import Label
from structclip.inputs.images import ImageInputs
from structclip.inputs.text_packing import TextPacker
from structclip.shards.pixels import PIXEL_COLUMNS, decode_pixels
from structclip.shards.schema import read_shard
from structclip.storage import StoragePath, map_concurrently

# Phrases grow in number with the images, so one group of all images would take quadratic time and memory.
_MAX_LABEL_GROUP_SIZE = 128


class _StoredImage(NamedTuple):
    inputs: ImageInputs
    texts: pa.StructArray
    labels: Sequence[Label]


@dataclass(frozen=True)
class BatchLoader:
    """With a `feature_cache`, keyed by shard name, a batch has cached features instead of pixels.

    Without `pack_texts`, it has no texts. With a `vocabulary`, it has phrase labels. With a `triple_parser`, texts get
    its triples in place of the stored ones, for a KEE that learned from that parser.
    """

    subset: DatasetSubset
    settings: BatchSettings
    seed: int
    pack_texts: TextPacker | None
    micro_batch_size: int
    feature_cache: FeatureCache | None = None
    with_patches: bool = False
    rank: int = 0
    world_size: int = 1
    vocabulary: Vocabulary | None = None
    triple_parser: Parser | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of a local batch's `text_ids`."""
        settings = self.settings
        caption_count = min(settings.captions, int(self.subset.images["captions"].max()))
        return -(-settings.images // self.world_size), caption_count, 1 + settings.positives + settings.negatives

    def load_batches(self, steps: Sequence[BatchIndices]) -> Iterator[Batch]:
        """Yield this rank's local batch of each step."""
        shape = self.shape
        for step, examples in zip(steps, self.load_examples(steps), strict=True):
            batch = collate(examples, shape, self.micro_batch_size, self.pack_texts)
            if self.rank >= len(step.image_indices):
                batch.image_ids[:], batch.text_ids[:] = 0, 0
            if self.vocabulary:
                rows = np.sort(np.unique(batch.image_ids[: len(examples)], return_index=True)[1])
                groups = np.array_split(rows, -(-len(rows) // _MAX_LABEL_GROUP_SIZE))
                labels = [pack_labels(g, [examples[row].labels for row in g], self.vocabulary) for g in groups]
                batch = batch._replace(labels=labels)
            yield batch

    def load_examples(self, steps: Sequence[BatchIndices]) -> Iterator[list[TrainingExample]]:
        """Yield this rank's examples of each step. All steps' rows are read first, in one pass."""
        local_rows = [np.array_split(np.arange(len(step.image_indices)), self.world_size)[self.rank] for step in steps]
        # A rank with an empty local batch runs one dummy example (id 0, masked in the loss), so that the all-reduce
        # cannot deadlock.
        local_rows = [rows if len(rows) else np.array([0]) for rows in local_rows]
        image_indices = [step.image_indices[rows] for step, rows in zip(steps, local_rows, strict=True)]
        groups = self.subset.iter_shard_rows(np.unique(np.concatenate(image_indices)))
        images = dict(itertools.chain.from_iterable(map_concurrently(self._read_images, groups)))
        for step, indices, rows in zip(steps, image_indices, local_rows, strict=True):
            ids, caption_groups = self.subset.images["id"][indices].tolist(), step.caption_group_indices[rows].tolist()
            yield self._build_examples([images[index] for index in indices.tolist()], ids, caption_groups, step.epoch)

    def _read_images(self, group: tuple[np.ndarray, StoragePath, np.ndarray]) -> list[tuple[int, _StoredImage]]:
        indices, shard, rows = group
        table = read_shard(shard, ["texts"] if self.feature_cache else ["texts", *PIXEL_COLUMNS], rows)
        if self.feature_cache:
            features = self.feature_cache.read(shard.stem, self.with_patches, rows)
            inputs = [ImageInputs(*(None if c is None else c[row] for c in features)) for row in range(len(rows))]
        else:
            inputs = [ImageInputs(pixels=decode_pixels(table, row)) for row in range(len(rows))]
        texts = table["texts"].combine_chunks()
        labels = read_labels(texts) if self.vocabulary else [[]] * len(rows)
        return list(zip(indices.tolist(), map(_StoredImage, inputs, (c.values for c in texts), labels), strict=True))

    def _build_examples(
        self, images: Sequence[_StoredImage], ids: Sequence[int], caption_groups: Sequence[int], epoch: int
    ) -> list[TrainingExample]:
        sampled, selected = [], []
        for image, image_id, group in zip(images, ids, caption_groups, strict=True):
            captions, kinds = (_to_list(image.texts.field(name)) for name in ("caption", "kind"))
            sampled.append(sample_texts(captions, kinds, self.settings, f"{self.seed}/{epoch}/{image_id}", group))
            selected += [image.texts.slice(text, 1) for slots in sampled[-1] for text in slots if text is not None]
        rows = pa.concat_arrays(selected)
        tokens, triples, strings = (_to_list(rows.field(name)) for name in ("tokens", "triples", "text"))
        if self.triple_parser:
            triples = [graph.triples for graph in self.triple_parser.parse(strings)]
        texts = map(TextExample, map(tuple, tokens), triples, strings)
        return [
            TrainingExample(
                image_id, image.inputs, [[None if t is None else next(texts) for t in s] for s in slots], image.labels
            )
            for image, image_id, slots in zip(images, ids, sampled, strict=True)
        ]


def _to_list(array: pa.Array) -> list[Any]:
    """Return `array.to_pylist()`, without creating an Arrow scalar for each value."""
    if not pa.types.is_list(array.type):
        return array.to_numpy(zero_copy_only=False).tolist()
    values = _to_list(array.values)
    return [values[start:stop] for start, stop in itertools.pairwise(_to_list(array.offsets))]


def iter_local_batches(sampler: DeterministicBatchSampler, loader: BatchLoader, first_step: int) -> Iterator[Batch]:
    """Yield the batches from `first_step` to the end, read in this process."""
    for window in sampler.iter_shuffle_windows(first_step):
        yield from loader.load_batches([sampler.get_batch_indices(step) for step in window])
