from pathlib import Path

import pytest
import ray

from structclip.config.loading import load_request
from structclip.distributed.prepare import write_shards
from structclip.errors import StructclipError
from structclip.pipeline.prepare import prepare
from structclip.sources import open_source
from structclip.storage import StoragePath


@pytest.fixture
def prepare_two_shards(tiny_overrides, scenes, tmp_path):
    request = load_request("default", [*tiny_overrides, "prepare.images_per_shard=30"])
    return lambda: prepare([open_source(scenes)], request, StoragePath.from_uri(tmp_path), write_shards)


def test_the_driver_writes_two_shards_without_ray(prepare_two_shards):
    manifest = prepare_two_shards().manifest
    assert (manifest.images, len(manifest.shards)) == (60, 2)
    assert not ray.is_initialized()


def test_a_shard_that_cannot_be_written_is_named(prepare_two_shards, tmp_path):
    shard = Path(prepare_two_shards().shards[1].path)
    shard.unlink()
    (shard / "entry").mkdir(parents=True)
    for name in ("manifest.json", "shards/_00000-00001.json"):
        (tmp_path / name).unlink()
    with pytest.raises(StructclipError, match="cannot write the shard 00000-00001"):
        prepare_two_shards()
