from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from structclip.config.settings import BatchSettings, Settings, TrainSettings
from structclip.data.loader import BatchLoader
from structclip.data.sampler import DeterministicBatchSampler
from structclip.data.subset import IMAGE_DTYPE, DatasetSubset
from structclip.data.text_sampling import sample_texts
from structclip.inputs.text_packing import TextPacker


def build_subset(caption_counts):
    return DatasetSubset(
        [], np.array([(i // 37, i % 37, count, i) for i, count in enumerate(caption_counts)], IMAGE_DTYPE)
    )


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.integers(4, 7), min_size=2, max_size=300), st.integers(2, 700), st.integers(1, 5), st.data())
def test_an_epoch_takes_every_caption_once_and_windows_resume_anywhere(captions, batch_size, group_size, data):
    batch = BatchSettings(images=batch_size, captions=group_size, spread_captions=data.draw(st.booleans()))
    sampler = DeterministicBatchSampler(build_subset(captions), Settings(batch=batch, train=TrainSettings(epochs=2)))
    for epoch in range(2):
        steps = [sampler.get_batch_indices(epoch * sampler.steps_per_epoch + i) for i in range(sampler.steps_per_epoch)]
        sizes = [len(step.image_indices) for step in steps]
        assert max(sizes) <= min(batch_size, min(sizes) + 1)
        sampled = Counter(
            (image, slots[0])
            for step in steps
            for image, group in zip(step.image_indices, step.caption_group_indices, strict=True)
            for slots in sample_texts(range(captions[image]), ["caption"] * captions[image], batch, f"{image}", group)
        )
        assert sampled == Counter((image, caption) for image, count in enumerate(captions) for caption in range(count))
    first = data.draw(st.integers(0, sampler.step_count))
    assert [step for window in sampler.iter_shuffle_windows(first) for step in window] == list(
        range(first, sampler.step_count)
    )


@pytest.mark.parametrize("caption_counts", [[5] * 2000 + [3000], [1] * 500 + [5000] * 3, [1] * 9000 + [60] * 10])
def test_an_image_with_very_many_captions_cannot_fill_a_step(caption_counts):
    sampler = DeterministicBatchSampler(build_subset(caption_counts), Settings(train=TrainSettings(epochs=1)))
    steps = [sampler.get_batch_indices(step).image_indices for step in range(sampler.step_count)]
    assert max(np.bincount(images).max() for images in steps) <= 6
    assert set(np.concatenate(steps)) == set(range(len(caption_counts)))


def test_negatives_are_drawn_by_their_kinds_weight_however_many_a_kind_has():
    kinds = ["caption", "positive", "swap_relation", "swap_random", *["add_object"] * 5]
    batch = BatchSettings(negatives=1, positives=2, kinds={"swap_relation": 3, "add_object": 1})
    sampled = [sample_texts([0] * len(kinds), kinds, batch, str(seed), 0)[0] for seed in range(2000)]
    assert {tuple(slots[:3]) for slots in sampled} == {(0, 1, None)}
    counts = Counter(kinds[slots[3]] for slots in sampled)
    assert counts.keys() == {"swap_relation", "add_object"}
    assert 0.72 < counts["swap_relation"] / 2000 < 0.78


def test_texts_are_the_same_for_any_number_of_workers_and_new_each_epoch(tiny_settings, splits):
    batch, pack_texts = tiny_settings().batch, TextPacker(True, 77, None)
    indices = DeterministicBatchSampler(splits.train, tiny_settings()).get_batch_indices(0)

    def load_text_ids(indices, world_size):
        loaders = [
            BatchLoader(splits.train, batch, 0, pack_texts, 64, rank=r, world_size=world_size)
            for r in range(world_size)
        ]
        batches = [next(loader.load_batches([indices])) for loader in loaders]
        return np.concatenate([local.text_ids[local.image_ids != 0] for local in batches]).tolist()

    assert load_text_ids(indices, 1) == load_text_ids(indices, 3) == load_text_ids(indices, 11)
    assert load_text_ids(indices, 1) != load_text_ids(indices._replace(epoch=1), 1)


@pytest.mark.parametrize(("images", "steps"), [(200, 30), (9600, 300), (48000, 500)])
def test_by_default_a_small_set_gets_more_epochs(images, steps):
    assert (
        DeterministicBatchSampler(build_subset([1] * images), Settings(batch=BatchSettings(images=96))).step_count
        == steps
    )
