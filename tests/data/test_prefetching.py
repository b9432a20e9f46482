import multiprocessing

import numpy as np
import pytest

from structclip.data.loader import BatchLoader, iter_local_batches
from structclip.data.prefetching import iter_prefetched_batches
from structclip.data.sampler import DeterministicBatchSampler
from structclip.inference.loading import build_model


@pytest.mark.parametrize("process_count", [0, 2])
def test_prefetching_changes_no_batch_and_leaves_no_process(tiny_settings, splits, process_count):
    settings, other_processes = tiny_settings("train.epochs=5"), multiprocessing.active_children()
    sampler = DeterministicBatchSampler(splits.train, settings)
    loader = BatchLoader(splits.train, settings.batch, 0, build_model(settings).text_packer, 3)
    actual = list(iter_prefetched_batches(sampler, loader, 2, process_count))
    assert len(actual) == sampler.step_count - 2
    np.testing.assert_equal(actual, list(iter_local_batches(sampler, loader, 2)))
    assert multiprocessing.active_children() == other_processes
