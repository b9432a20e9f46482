"""The images of each training step: a function of the seed alone, whatever the number of workers."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structclip.config.settings import Settings
from structclip.data.subset import DatasetSubset
from structclip.shards.parquet import ROWS_PER_GROUP

_WINDOW_IMAGES = 1024
# The default length: one epoch of a large set, and more of a small one, which would learn nothing in a few steps.
_MIN_STEPS, _MAX_EPOCHS = 300, 10


class BatchIndices(NamedTuple):
    """One step's images. An image's captions form groups of `batch.captions`, and each group is sampled once."""

    epoch: int
    image_indices: np.ndarray  # into the subset
    caption_group_indices: np.ndarray


class DeterministicBatchSampler:
    """Shuffle row groups over the whole set, and images within a window of steps.

    A reader loads one window at a time, so its memory doesn't grow with the data.
    """

    def __init__(self, subset: DatasetSubset, settings: Settings) -> None:
        batch = settings.batch
        self._images = subset.images
        self._seed = settings.train.seed
        self._captions_per_group = batch.captions
        self._spread_captions = batch.spread_captions
        self._group_counts = -(-subset.images["captions"] // batch.captions)
        if batch.spread_captions:
            self._group_counts = _limit_group_counts(self._group_counts, batch.images)
        self._window_steps = max(2, _WINDOW_IMAGES // batch.images)
        # Prefetching reads one epoch while the trainer still counts the pairs of the one before.
        self._get_epoch = functools.lru_cache(2)(self._sample_epoch)
        self.steps_per_epoch = math.ceil(self._group_counts.sum() / batch.images)
        epochs = settings.train.epochs or min(_MAX_EPOCHS, math.ceil(_MIN_STEPS / self.steps_per_epoch))
        step_count = self.steps_per_epoch * epochs
        self.step_count = min(step_count, settings.train.max_steps or step_count)

    def iter_shuffle_windows(self, first_step: int) -> Iterator[range]:
        """Yield the steps from `first_step` to the end, a shuffle window at a time."""
        step = first_step
        while step < self.step_count:
            offset = step % self.steps_per_epoch
            length = min(self._window_steps - offset % self._window_steps, self.steps_per_epoch - offset)
            yield range(step, min(step + length, self.step_count))
            step += length

    def get_batch_indices(self, step: int) -> BatchIndices:
        epoch, offset = divmod(step, self.steps_per_epoch)
        return self._get_epoch(epoch)[offset]

    def count_pairs(self, step: int) -> int:
        """Return the number of image-caption pairs in `step`, over all workers."""
        _, images, groups = self.get_batch_indices(step)
        remaining = self._images["captions"][images] - groups * self._captions_per_group
        return int(np.minimum(remaining, self._captions_per_group).sum())

    def _sample_epoch(self, epoch: int) -> list[BatchIndices]:
        generator = np.random.default_rng([self._seed, epoch])
        addresses = self._images["shard"].astype(np.int64) << 32 | self._images["row"] // ROWS_PER_GROUP
        row_groups, row_group_of_image = np.unique(addresses, return_inverse=True)
        passes, times = [], []
        remaining = np.arange(len(self._images))
        for caption_group in range(self._group_counts.max()):
            remaining = remaining[self._group_counts[remaining] > caption_group]
            ranks = generator.permutation(len(row_groups))[row_group_of_image[remaining]]
            order = np.argsort(ranks, kind="stable")
            passes.append(remaining[order])
            times.append((caption_group + ranks[order] / len(row_groups)) / self._group_counts[passes[-1]])
        images = np.concatenate(passes)
        caption_groups = np.repeat(np.arange(len(passes)), [len(indices) for indices in passes])
        if self._spread_captions:
            # Otherwise the images with the most captions would be alone at the end of the epoch.
            order = np.argsort(np.concatenate(times), kind="stable")
            images, caption_groups = images[order], caption_groups[order]

        # Batches of nearly equal size: no image is dropped, and no step is much smaller than the others.
        batches = np.array_split(np.arange(len(images)), self.steps_per_epoch)
        steps = []
        for start in range(0, len(batches), self._window_steps):
            window = batches[start : start + self._window_steps]
            shuffled = generator.permutation(np.concatenate(window))
            # Sorted again within a batch, so that a worker's local batch lies in few row groups.
            for batch in map(np.sort, np.array_split(shuffled, len(window))):
                steps.append(BatchIndices(epoch, images[batch], caption_groups[batch]))
        return steps


def _limit_group_counts(group_counts: np.ndarray, batch_size: int) -> np.ndarray:
    """Limit each image to about one caption group a step, or to twice the median image's count if that is more."""
    minimum_limit = 2 * int(np.median(group_counts))
    while group_counts.max() > (limit := max(minimum_limit, math.ceil(group_counts.sum() / batch_size))):
        group_counts = np.minimum(group_counts, limit)
    return group_counts
