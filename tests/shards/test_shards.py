import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from pyarrow import fs

import structclip
from structclip.data.leakage import ImageHashes
from structclip.data.splits import split_dataset
from structclip.duplicates import compute_perceptual_hash
from structclip.errors import CorruptShardError, StructclipError
from structclip.shards.manifest import PreparedDataset
from structclip.shards.pixels import PIXEL_COLUMNS, decode_pixels, encode_pixels
from structclip.shards.schema import read_shard
from structclip.shards.summary import format_summary
from structclip.storage import StoragePath


def generate_image(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 255, (8, 12, 3), np.uint8)).resize((150, 100))


def write_dataset(directory, rows):
    """Each row: the file's name, the seed of its image or None for a missing file, the caption, other columns."""
    directory.mkdir(exist_ok=True)
    for name, seed, *_ in rows:
        if seed is not None:
            generate_image(seed).save(directory / name, quality=95)
    lines = [json.dumps({"file_name": name, "text": text, **columns}) for name, _, text, columns in rows]
    (directory / "metadata.jsonl").write_text("\n".join(lines))
    return directory


def build_rows(count, start=0, **columns):
    return [(f"{n}.jpg", n, f"a red cup on table {n}", columns) for n in range(start, start + count)]


def get_names(subset):
    return {image.name for image in subset.list_images()}


def get_shard_times(directory):
    return {file.name: file.stat().st_mtime_ns for file in directory.glob("shards/[!_]*.parquet")}


def test_images_in_an_object_store_give_the_shards_of_local_ones(prepare_in_process, tmp_path):
    data = write_dataset(tmp_path / "bucket", [*build_rows(20), ("broken.jpg", None, "a cup", {})])
    (data / "broken.jpg").write_text("not an image")
    remote = StoragePath("s3", "bucket", fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))
    expected, actual = prepare_in_process(data, tmp_path / "local"), prepare_in_process(remote, tmp_path / "remote")
    assert (actual.manifest.images, actual.manifest.rejected) == (20, 1)
    assert list(map(read_shard, actual.shards)) == list(map(read_shard, expected.shards))


def test_the_papers_three_captions_reach_the_shard_with_their_graphs_and_swaps(prepare_in_process, tmp_path):
    captions = [
        "Black and white cows sit in a pile of yellow hay.",
        "An astronaut is riding a horse",
        "A red dress and a blue book",
    ]
    rows = [("a.jpg", 0, caption, {"negatives": ["my own negative"]}) for caption in captions]
    prepare_in_process(write_dataset(tmp_path / "data", rows), tmp_path / "out")
    (texts,) = pq.read_table(tmp_path / "out/shards")["texts"].to_pylist()
    triples = {(text["kind"], text["text"]): sorted(map(tuple, text["triples"])) for text in texts}
    cows = [("cows", "is", "black"), ("cows", "is", "white"), ("cows", "sit in", "hay"), ("hay", "is", "yellow")]
    assert triples["caption", captions[0]] == cows
    assert triples["swap_relation", "A horse is riding an astronaut"] == [("horse", "ride", "astronaut")]
    assert triples["swap_attribute", "A blue dress and a red book"] == [("book", "is", "red"), ("dress", "is", "blue")]
    assert ("own", "my own negative") in triples


def test_odd_captions_are_counted_and_stop_nothing(prepare_in_process, tmp_path):
    captions = [
        "a dog chasing a ball " * 20,
        "犬がボールを追いかける",
        "???",
        "\u202e red \x9b text",
        "a dog chasing a cat",
    ]
    rows = [(f"{n}.jpg", n, caption, {}) for n, caption in enumerate(captions)]
    dataset = prepare_in_process(write_dataset(tmp_path / "data", rows), tmp_path / "out")
    manifest, summary = dataset.manifest, format_summary(dataset)
    assert (manifest.images, manifest.captions, manifest.cut) == (5, 5, 1)
    assert 1 <= manifest.with_relation <= 3
    assert manifest.unparsed["not English"] == 1 and "not parsed: not English" in summary
    assert "metadata.jsonl" in summary and "\u202e" not in summary


@pytest.mark.parametrize("seed", range(5))
def test_compressed_pixels_keep_their_size_and_position(seed):
    size = np.random.default_rng(seed).integers(40, 230, 2).tolist()
    pixels = np.asarray(generate_image(seed).resize(size))
    table = pa.table({"image": [encode_pixels(pixels, quality) for quality in (None, 92)]})
    assert np.array_equal(decode_pixels(table, 0), pixels)
    assert np.abs(decode_pixels(table, 1).astype(int) - pixels).mean() < 2.5


def test_prepare_refuses_a_disk_that_is_too_small(prepare_in_process, tmp_path, monkeypatch):
    data = write_dataset(tmp_path / "data", build_rows(30))
    monkeypatch.setattr(StoragePath, "get_free_bytes", lambda _: 50_000)
    with pytest.raises(StructclipError, match=r"the shards of 30 images need about .* GB, and .* has 0\.0 GB free"):
        prepare_in_process(data, tmp_path / "out")
    assert not get_shard_times(tmp_path / "out")
    monkeypatch.setattr(StoragePath, "get_free_bytes", lambda _: 500_000)
    assert prepare_in_process(data, tmp_path / "out").manifest.images == 30


def test_splitting_needs_either_the_index_or_the_shards(prepared, splits, load_splits, tmp_path):
    without_shards, without_index = (shutil.copytree(prepared, tmp_path / name) for name in "ab")
    for shard in without_shards.glob("shards/[!_]*.parquet"):
        shard.unlink()
    (without_index / "shards/_index.parquet").write_bytes(b"damaged")
    for directory in (without_shards, without_index):
        other = load_splits(directory)
        assert np.array_equal(other.train.images, splits.train.images) and other.excluded == splits.excluded


def test_cached_splits_depend_on_the_settings_and_the_benchmarks(prepared, splits, tiny_settings, tmp_path):
    dataset, cache = PreparedDataset.open(StoragePath.from_uri(prepared)), StoragePath.from_uri(tmp_path)
    copy = ImageHashes(["copy"], read_shard(splits.train.shards[0])["perceptual_hash"].to_pylist()[:1])
    for change, benchmark_images in [
        ("train.seed=0", ImageHashes()),
        ("train.held_out=0.2", copy),
        ("train.seed=0", copy),
    ]:
        arguments = dataset, tiny_settings(change).train, benchmark_images
        expected, _, cached = (
            split_dataset(*arguments),
            split_dataset(*arguments, cache),
            split_dataset(*arguments, cache),
        )
        assert cached.excluded == expected.excluded
        for name in ("train", "validation", "test"):
            assert np.array_equal(getattr(cached, name).images, getattr(expected, name).images)
    assert len(list(tmp_path.glob("*/splits-*.json"))) == 3


def test_lossless_pixels_are_what_inference_sees(prepare_in_process, load_splits, tiny_clip, tmp_path):
    prepare_in_process(write_dataset(tmp_path / "data", build_rows(30)), tmp_path / "out", "prepare.jpeg_quality=null")
    model = structclip.load(tiny_clip)
    for image in load_splits(tmp_path / "out").test.list_images():
        assert model.encode_image(image).equal(model.encode_image(tmp_path / "data" / image.name))


def test_rows_come_back_in_the_requested_order(splits):
    shard, rows = splits.train.shards[0], np.array([23, 0, 17, 0, 15])
    whole, selected = read_shard(shard, PIXEL_COLUMNS), read_shard(shard, PIXEL_COLUMNS, rows)
    assert all(
        (decode_pixels(selected, index) == decode_pixels(whole, int(row))).all() for index, row in enumerate(rows)
    )


def test_too_many_rejects_keep_the_shards_for_a_higher_limit(prepare_in_process, tmp_path):
    data = write_dataset(tmp_path / "data", [*build_rows(6), *((f"lost{n}.jpg", None, "a cat", {}) for n in range(4))])
    with pytest.raises(StructclipError, match=r"rejected 4 of 10 images \(40.0%\).*reason: image not found"):
        prepare_in_process(data, tmp_path / "out")
    times = get_shard_times(tmp_path / "out")
    assert times and not (tmp_path / "out/manifest.json").exists()
    assert prepare_in_process(data, tmp_path / "out", "prepare.max_rejected=0.5").manifest.rejected == 4
    assert get_shard_times(tmp_path / "out") == times


def test_data_that_is_fixed_after_too_many_rejects_can_use_the_same_directory(prepare_in_process, tmp_path):
    data = write_dataset(tmp_path / "data", build_rows(10))
    for index in range(4):
        (data / f"{index}.jpg").write_bytes(b"broken")
    with pytest.raises(StructclipError, match="rejected 4 of 10 images"):
        prepare_in_process(data, tmp_path / "out", "prepare.images_per_shard=2")
    write_dataset(data, [*build_rows(8), ("8.jpg", 99, "a red cup on table 8", {})])
    manifest = prepare_in_process(data, tmp_path / "out", "prepare.images_per_shard=2").manifest
    assert (manifest.images, manifest.rejected) == (9, 0)
    assert manifest == prepare_in_process(data, tmp_path / "fresh", "prepare.images_per_shard=2").manifest


def test_rejected_captions_count_against_captions_and_not_images(prepare_in_process, tmp_path):
    rows = [*build_rows(10), *((f"{n % 10}.jpg", None, f"a cup {n}" if n > 8 else " ", {}) for n in range(200))]
    manifest = prepare_in_process(write_dataset(tmp_path / "data", rows), tmp_path / "out").manifest
    assert (manifest.images, manifest.rejected) == (10, 9)
    with pytest.raises(StructclipError, match="rejected 9 of 210 captions"):
        prepare_in_process(tmp_path / "data", tmp_path / "strict", "prepare.max_rejected=0.01")


def test_copied_data_is_accepted_and_changed_data_is_named(prepare_in_process, tmp_path):
    original = prepare_in_process(write_dataset(tmp_path / "data", build_rows(5)), tmp_path / "out")
    copy, times = shutil.copytree(tmp_path / "data", tmp_path / "copy"), get_shard_times(tmp_path / "out")
    for file in copy.iterdir():
        os.utime(file, (1, 1))
    assert prepare_in_process(copy, tmp_path / "out") == original and get_shard_times(tmp_path / "out") == times
    for rows, message in [
        (build_rows(6), r"5\.jpg is new"),
        (build_rows(4), r"4\.jpg or its captions changed"),
        ([*build_rows(4), ("4.jpg", 4, "another caption", {})], r"4\.jpg or its captions changed"),
        ([*build_rows(4), ("4.jpg", 99, "a red cup on table 4", {})], r"4\.jpg or its captions changed"),
    ]:
        with pytest.raises(StructclipError, match=message):
            prepare_in_process(write_dataset(copy, rows), tmp_path / "out")


@pytest.mark.parametrize("damage", ["truncated", "flipped bit", "deleted"])
def test_a_corrupt_shard_is_named_and_rebuilt(prepare_in_process, tmp_path, caplog, damage):
    data = write_dataset(tmp_path / "data", build_rows(30))
    original = prepare_in_process(data, tmp_path / "out")
    shard, other_shard = original.shards
    content, times = shard.read_bytes(), get_shard_times(tmp_path / "out")
    damaged = bytearray(content)
    damaged[content.index(read_shard(shard)["image"][0].as_py()) + 9] ^= 1
    shard.write_bytes(content[:5000] if damage == "truncated" else bytes(damaged))
    if damage == "deleted":
        shard.delete()
    with pytest.raises(CorruptShardError, match=f"the shard {shard} is corrupt"):
        read_shard(shard)
    assert prepare_in_process(data, tmp_path / "out", verify_shards=True) == original
    assert f"{shard} is corrupt, and is rebuilt" in caplog.text and shard.read_bytes() == content
    assert get_shard_times(tmp_path / "out")[other_shard.name] == times[other_shard.name]


def test_finished_shards_outlive_an_upgrade_of_the_parser(prepare_in_process, tmp_path):
    data = write_dataset(tmp_path / "data", build_rows(5))
    original, times = prepare_in_process(data, tmp_path / "out"), get_shard_times(tmp_path / "out")
    for file in tmp_path.glob("out/shards/_*.json"):
        file.write_text(json.dumps({**json.loads(file.read_text()), "input_hash": "of an earlier release"}))
    assert prepare_in_process(data, tmp_path / "out") == original and get_shard_times(tmp_path / "out") == times


def test_splits_are_by_image_and_copies_stay_together(prepare_in_process, load_splits, tmp_path):
    data = write_dataset(tmp_path / "data", build_rows(30) + [(f"copy{n}.jpg", n, "a copy", {}) for n in range(30)])
    prepare_in_process(data, tmp_path / "out")
    splits = load_splits(tmp_path / "out")
    train, validation, test = (set(subset.images["id"]) for subset in (splits.train, splits.validation, splits.test))
    assert (len(train), len(validation), len(test), len(train | validation | test)) == (18, 6, 6, 30)


@pytest.mark.parametrize(("minimum", "expected"), [(2, (3, 3)), (5, (5, 5)), (200, (12, 6))])
def test_the_held_out_sets_have_a_minimum_size_where_the_data_allows_it(prepared, load_splits, minimum, expected):
    splits = load_splits(prepared, "train.held_out=0.05", f"train.min_held_out={minimum}")
    assert (len(splits.test), len(splits.validation)) == expected


def test_training_leaves_out_copies_of_evaluation_images_and_lists_them(prepare_in_process, load_splits, tmp_path):
    same_name = ("COCO_val2014_000000000139.jpg", 50, "a room", {"split": "train"})
    rows = [
        *build_rows(10, split="train"),
        *build_rows(3, 10, split="val"),
        *build_rows(3, 20, split="test"),
        same_name,
    ]
    rows += [("of_test.png", 20, "a copy", {"split": "train"}), ("of_val.png", 10, "a copy", {"split": "train"})]
    prepare_in_process(write_dataset(tmp_path / "data", rows), tmp_path / "out")
    hashes = [compute_perceptual_hash(image) for image in (generate_image(99), generate_image(3).resize((120, 80)))]
    splits = load_splits(tmp_path / "out", benchmark_images=ImageHashes(["val2017/000000000139.jpg", "x.jpg"], hashes))
    assert get_names(splits.train) == {f"{n}.jpg" for n in range(10) if n != 3} | {same_name[0]}
    assert get_names(splits.validation) == {"10.jpg", "11.jpg", "12.jpg"}
    assert get_names(splits.test) == {"20.jpg", "21.jpg", "22.jpg"}
    expected = {
        ("3.jpg", "x.jpg", "benchmark"),
        ("of_test.png", "20.jpg", "test"),
        ("of_val.png", "10.jpg", "validation"),
    }
    assert set(splits.excluded) == expected


def test_too_few_images_are_refused(prepare_in_process, load_splits, tmp_path):
    prepare_in_process(write_dataset(tmp_path / "data", build_rows(5)), tmp_path / "out")
    with pytest.raises(StructclipError, match="too few images to train on: of 5, 4 are held out"):
        load_splits(tmp_path / "out")


def test_a_prepared_directory_can_be_moved(prepared, splits, load_splits, tmp_path):
    assert get_names(load_splits(shutil.copytree(prepared, tmp_path / "moved")).test) == get_names(splits.test)


def test_other_images_have_another_content_hash(prepare_in_process, load_splits, tmp_path):
    for start in (0, 1):
        prepare_in_process(write_dataset(tmp_path / f"data{start}", build_rows(10, start)), tmp_path / f"out{start}")
    assert load_splits(tmp_path / "out0").content_hash != load_splits(tmp_path / "out1").content_hash
