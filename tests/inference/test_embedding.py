import numpy as np
import pytest
import torch

from structclip.data.feature_cache import FeatureCache
from structclip.images import ImageFile, InvalidImageError
from structclip.inference.embedding import cache_shard_features, embed_images, extract_image_features
from structclip.inference.loading import build_model
from structclip.storage import StoragePath


@pytest.fixture(scope="module")
def model(tiny_settings):
    return build_model(tiny_settings())


def run_in_reverse(function, model, items, max_task_size):
    for start in reversed(range(0, len(items), 5)):
        yield from function(model, items[start : start + 5])


def test_features_are_in_the_order_of_the_images_whatever_the_order_of_the_tasks(model, splits):
    images = splits.train.list_images()
    actual, expected = extract_image_features(model, images, run_in_reverse), model.extract_image_features(images)
    torch.testing.assert_close(vars(actual), vars(expected), atol=1e-3, rtol=0)


def test_an_unusable_image_is_reported_by_index_or_raised_by_name(model, splits):
    broken = ImageFile("broken.png", data=b"text")
    images = [broken, broken, *splits.test.list_images()[:2], broken]
    batches = list(embed_images(model, images, batch_size=2))
    assert [(batch.indices, len(batch.features), list(batch.errors)) for batch in batches] == [
        ([], 0, [0, 1]),
        ([2, 3], 2, []),
        ([], 0, [4]),
    ]
    assert "broken.png" not in batches[0].errors[0]
    with pytest.raises(InvalidImageError, match=r"^broken\.png: not an image"):
        extract_image_features(model, images)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_only_the_shards_that_the_cache_lacks_are_embedded(model, splits, tmp_path, precision):
    shards, root, embedded = splits.train.shards, FeatureCache(StoragePath.from_uri(tmp_path)), []

    def record_items(function, model, items, max_task_size):
        embedded.extend(items)
        return function(model, items)

    cache_shard_features(model, shards[:1], root, precision, 7)
    cache = cache_shard_features(model, shards, root, precision, 7, record_items)
    assert embedded == shards[1:]
    image = splits.train.list_images()[-1]
    cached, expected = cache.read(image.shard.stem, True, np.array([image.row])), model.extract_image_features(image)
    np.testing.assert_allclose(cached.patches, expected.patches, atol=0.03 if precision == "bf16" else 1e-3)
    assert (np.abs(cached.embeddings - expected.embeddings.numpy()).max() > 1e-4) == (precision == "bf16")
