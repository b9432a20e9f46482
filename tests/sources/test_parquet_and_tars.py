import json
import tracemalloc

import pyarrow as pa
import pytest

from structclip.errors import StructclipError
from structclip.sources import Caption, open_source


def group_by_content(actual):
    return {record.image.read(): [caption.text for caption in record.captions] for record in actual.records}


def test_hugging_face_parquet_uses_bytes_before_paths(write_parquet, make_jpeg, write_images, read_source, tmp_path):
    (on_disk,) = write_images("data/disk.jpg")
    images = [(make_jpeg(1), "disk.jpg"), (None, "disk.jpg"), (make_jpeg(2), None), None, (make_jpeg(1), "again.jpg")]
    cells = [image and {"path": image[1], "bytes": image[0]} for image in images]
    file = write_parquet("data/x.parquet", image=cells, caption=[["a", "b"], ["c"], ["d"], ["e"], ["f"]])
    records = list(open_source(str(file)).read())
    assert (records[0].name, records[0].reason) == ("x.parquet row 4", "the row has no image")
    assert {record.image.read(): [caption.text for caption in record.captions] for record in records[1:]} == {
        on_disk.read_bytes(): ["c"],
        make_jpeg(1): ["a", "b", "f"],
        make_jpeg(2): ["d"],
    }


def test_parquet_splits_come_from_file_names(write_parquet, make_jpeg, read_source, tmp_path):
    for seed, name in enumerate(["train", "validation", "test"]):
        write_parquet(
            f"data/{name}-00000-of-00001.parquet", image=[{"bytes": make_jpeg(seed), "path": name}], text=["x"]
        )
    assert read_source(tmp_path).splits == {"train": "train", "validation": "val", "test": "test"}
    assert read_source(tmp_path / "data/test-00000-of-00001.parquet").splits == {"test": None}


def test_parquet_of_paths(write_parquet, write_images, read_source, write_file):
    write_images("a.jpg")
    file = write_parquet("x.parquet", filepath=["a.jpg"], title=["x"], neg_caption=[["y", "z"]], split=["test"])
    (record,) = read_source(file).records
    assert (record.captions, record.split) == ((Caption("x", ("y", "z")),), "test")
    before = open_source(str(file)).compute_fingerprint()
    write_file("a.jpg", b"another image")
    assert open_source(str(file)).compute_fingerprint() != before


def test_img2dataset_parquet(write_parquet, make_jpeg, read_source):
    actual = read_source(
        write_parquet("00000.parquet", url=["u", "v"], caption=["x", "y"], key=["0", "1"], jpg=[make_jpeg(0), None])
    )
    assert (group_by_content(actual), actual.rejects) == (
        {make_jpeg(0): ["x"]},
        [("00000.parquet row 2", "the row has no image")],
    )


def test_img2dataset_tars(write_tar, write_parquet, write_file, make_jpeg, read_source, tmp_path):
    for shard in range(3):
        fields = json.dumps({"caption": "unused", "status": "success"})
        write_tar(f"0000{shard}.tar", {"0.jpg": make_jpeg(shard), "0.json": fields, "0.txt": f"shard {shard}"})
        write_parquet(f"0000{shard}.parquet", url=["u"], caption=["x"])
        write_file(f"0000{shard}_stats.json", '{"count": 1}')
    assert group_by_content(read_source(tmp_path)) == {make_jpeg(shard): [f"shard {shard}"] for shard in range(3)}
    assert list(read_source(tmp_path / "{00001..00002}.tar").captions) == ["00001.tar/0.jpg", "00002.tar/0.jpg"]
    assert len(open_source(str(tmp_path)).list_files()) == 3
    assert len(open_source(f"file://{tmp_path}/0000{{0,2}}.tar").readers) == 2
    with pytest.raises(StructclipError, match=r"00003\.tar does not exist"):
        read_source(tmp_path / "{00000..00003}.tar")
    with pytest.raises(StructclipError, match="more than 100000 files"):
        read_source(tmp_path / "{0..999}{0..999}.tar")


@pytest.mark.parametrize("name", ["x.tar", "x.tar.gz"])
def test_a_tar_with_unordered_members(name, write_tar, make_jpeg, read_source):
    members = {
        "./p/a.txt": "one\ntwo\n",
        "./p/b.JPG": make_jpeg(1),
        "./p/._a.jpg": b"resource fork",
        "./p/a.jpg": make_jpeg(0),
        "./p/b.json": '{"caption": ["three"], "negatives": ["four"], "split": "test"}',
        "./p/copy.jpg": make_jpeg(0),
        "./p/copy.txt": "five",
        "./p/bare.jpg": make_jpeg(2),
        "./p/orphan.txt": "six",
    }
    actual = read_source(write_tar(name, members))
    assert group_by_content(actual) == {make_jpeg(0): ["one", "two", "five"], make_jpeg(1): ["three"]}
    assert (actual.records[0].captions[0].negatives, actual.records[0].split) == (("four",), "test")
    assert actual.rejects == [
        (f"{name}/p/bare.jpg", "the image has no caption file of the same name"),
        (f"{name}/p/orphan.txt", "no single image has this name"),
    ]


def test_a_tar_caption_field_by_option(write_tar, make_jpeg, read_source):
    file = write_tar("x.tar", {"a.jpg": make_jpeg(0), "a.json": '{"blurb": "a hat"}'})
    assert read_source(file, caption="blurb").captions == {"x.tar/a.jpg": ["a hat"]}
    with pytest.raises(StructclipError, match="no caption column; its columns are 'blurb'"):
        read_source(file)


@pytest.mark.parametrize("length", [0, 100, 2048, 2100, 2600, 3584])
def test_a_truncated_tar_is_an_error(length, write_tar, read_source):
    file = write_tar("x.tar", {"a.jpg": b"a", "a.txt": "a", "b.jpg": b"b" * 100, "b.txt": "b"})
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(StructclipError, match="truncated or corrupt tar file"):
        read_source(file)


def test_parquet_errors_name_the_cause(write_parquet, write_file, read_source):
    with pytest.raises(StructclipError, match="its columns are 'url', 'caption'"):
        read_source(write_parquet("x.parquet", url=["u"], caption=["x"]))
    with pytest.raises(StructclipError, match="has no rows"):
        read_source(write_parquet("x.parquet", image=pa.array([], pa.binary()), caption=pa.array([], pa.string())))
    with pytest.raises(StructclipError, match="truncated or corrupt Parquet file"):
        read_source(write_file("x.parquet", b"PAR1 and then nothing"))


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_images_are_streamed(kind, write_tar, write_parquet):
    images = [number.to_bytes(4) * 10_000 for number in range(1000)]
    if kind == "tar":
        members = {f"{n}.{end}": data for n, image in enumerate(images) for end, data in (("jpg", image), ("txt", "x"))}
        file = write_tar("x.tar", members)
    else:
        file = write_parquet("x.parquet", image=images, caption=["x"] * len(images))
    source = open_source(str(file))
    tracemalloc.start()
    count = sum(1 for _ in source.read())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(images)
    assert peak < sum(map(len, images)) / 4


def test_failed_downloads_are_skipped(write_parquet, read_source):
    file = write_parquet("x.parquet", caption=["x", "y"], status=["success", "failed_to_download"], jpg=[b"x", None])
    actual = read_source(file)
    assert (group_by_content(actual), actual.rejects, list(actual.skips)) == ({b"x": ["x"]}, [], ["x.parquet row 2"])


def test_tar_members_with_dots_in_their_stems_are_separate_samples(write_tar, read_source):
    stems = ["yard", "yard.2", "step.v2", "step"]
    file = write_tar("x.tar", {f"{stem}.{suffix}": stem for stem in stems for suffix in ("jpg", "txt")})
    assert read_source(file).captions == {f"x.tar/{stem}.jpg": [stem] for stem in stems}


@pytest.mark.parametrize("field", ["jpg", "image.jpg"])
def test_a_mask_never_gets_the_caption(field, write_tar, read_source):
    members = {f"0.{field}": "image", "0.mask.png": "mask", "0.txt": "a mug", "1.mask.png": "other", "1.txt": "a cat"}
    actual = read_source(write_tar("x.tar", members))
    assert (group_by_content(actual), list(actual.skips)) == ({b"image": ["a mug"]}, ["x.tar/0.mask.png"])


def test_two_images_of_one_stem_need_the_image_option(write_tar, read_source):
    file = write_tar("x.tar", {"0.jpg": "image", "0.png": "mask", "0.txt": "a mug"})
    with pytest.raises(StructclipError, match=r"0\.jpg.*0\.png.*--image-column"):
        read_source(file)
    assert group_by_content(read_source(file, image="jpg")) == {b"image": ["a mug"]}


def test_tar_fields_by_option(write_tar, read_source):
    file = write_tar("x.tar", {"0.img": "image", "0.cap": "a mug", "0.alt.txt": "a cup"})
    assert read_source(file, image="img", caption=("cap", "alt.txt")).captions == {"x.tar/0.img": ["a mug", "a cup"]}
    assert read_source(write_tar("y.tar", {"0.left.jpg": "image", "0.txt": "x"})).captions == {
        "y.tar/0.left.jpg": ["x"]
    }


def test_tars_beside_a_usable_table_are_ambiguous(write_tar, write_file, write_images, read_source, tmp_path):
    write_images("a.jpg")
    write_file("x.csv", "image,caption\na.jpg,x\n")
    write_tar("images.tar", {"a.jpg": "image"})
    assert list(read_source(tmp_path).skips) == ["images.tar"]
    write_tar("images.tar", {"a.jpg": "image", "a.txt": "y"})
    with pytest.raises(StructclipError, match=r"images\.tar, x\.csv"):
        read_source(tmp_path)
