import os
import unicodedata

import pytest
from pyarrow import fs

from structclip.errors import StructclipError
from structclip.images.lookup import ImagePathResolver
from structclip.sources import open_source
from structclip.storage import StoragePath


@pytest.fixture
def write_table(write_file):
    return lambda *paths, name="data/c.csv": write_file(
        name, "image,caption\n" + "".join(f"{p},of {p}\n" for p in paths)
    )


def test_paths_start_at_the_caption_file_before_the_working_directory(
    write_images, write_table, read_source, tmp_path, monkeypatch
):
    beside, _, working = write_images("data/img/a.jpg", "img/a.jpg", "other/b.jpg")
    monkeypatch.chdir(tmp_path)
    for path, expected in [("img/a.jpg", beside), ("other/b.jpg", working)]:
        assert read_source(write_table(path)).records[0].image.location.path == str(expected)


def test_absolute_paths_and_the_images_option(write_images, write_table, read_source, tmp_path):
    first, second = write_images("far/a.jpg", "far/deep/b.jpg")
    assert read_source(write_table(first)).records[0].image.read() == first.read_bytes()
    assert read_source(write_table(f"file://{first}")).records[0].image.read() == first.read_bytes()
    assert read_source(write_table("b.jpg"), tmp_path / "far").records[0].image.read() == second.read_bytes()


def test_two_spellings_of_one_image_make_one_record(write_images, write_table, read_source):
    write_images("data/img/a.jpg")
    assert read_source(write_table("img/a.jpg", "./img/a.jpg", "img\\A.JPG")).captions == {
        "img/a.jpg": ["of img/a.jpg", "of ./img/a.jpg", "of img\\A.JPG"]
    }


def test_accents_match_however_they_are_composed(write_images, write_table, read_source):
    write_images(unicodedata.normalize("NFD", "data/café.jpg"))
    assert len(read_source(write_table("café.jpg")).records) == 1


@pytest.mark.parametrize(
    ("files", "rows"),
    [
        (["a.jpg", "blue/1.jpg"], ["red/1.jpg"]),
        (["a.jpg", "old/1.jpg"], ["1.jpg"]),
        (["a.jpg", "1.jpg"], ["red/1.jpg", "blue/1.jpg"]),
        (["a.jpg", "1.jpg"], ["C:/red/1.jpg", "C:/blue/1.jpg"]),
        (["x/a.jpg", "red/1.jpg", "blue/1.jpg"], ["1.jpg"]),
        (["a.jpg", "1.jpg", "1.png"], ["1"]),
        (["a.jpg", "007.jpg"], ["7"]),
        (["x/a.jpg", "x/007.jpg", "x/12.jpg"], ["7"]),
        (["a.jpg", "1.jpg"], ["/data/upload/1/0f3a9c1e-1.jpg", "/data/upload/1/1f3a9c1e-1.jpg"]),
    ],
)
def test_a_caption_is_never_given_to_another_image_of_the_same_name(
    files, rows, write_images, write_table, read_source
):
    write_images(*(f"data/{name}" for name in files))
    actual = read_source(write_table("a.jpg", *rows))
    assert list(actual.captions.values()) == [["of a.jpg"]]
    assert [name for name, _ in actual.rejects] == rows


@pytest.mark.parametrize("present_count", [1, 3, 9])
@pytest.mark.parametrize("archive", ["archive/2019/photos", "old/photos", "archive", "."])
def test_a_missing_file_is_not_replaced_by_one_of_the_same_name(
    archive, present_count, write_file, write_table, read_source
):
    paths = [f"photos/{number:03d}.jpg" for number in range(10)]
    for index, path in enumerate(paths):
        write_file(f"data/{path if index < present_count else path.replace('photos', archive)}", "x")
    actual = read_source(write_table(*paths))
    assert list(actual.captions) == paths[:present_count]
    assert actual.rejects == [(path, "image not found") for path in paths[present_count:]]


@pytest.mark.parametrize("template", ["{}.jpg", "{}", "C:/shop/photos/{}.jpg", "/mnt/old/photos/{}.jpg"])
@pytest.mark.parametrize("archive", ["archive/2019/photos", "archive"])
def test_one_rule_applies_to_the_whole_table(archive, template, write_file, write_table, read_source):
    for number in range(10):
        write_file(f"data/{archive if number == 8 else 'photos'}/p{number}.jpg", "x")
    actual = read_source(write_table(*(template.format(f"p{number}") for number in range(10))))
    assert list(actual.captions) == [f"photos/p{number}.jpg" for number in range(10) if number != 8]
    assert [(name, reason[:15]) for name, reason in actual.rejects] == [(template.format("p8"), "image not found")]


def test_an_archive_with_some_of_the_names_is_no_rule(write_images, write_table, read_source):
    write_images("data/archive/photos/0.jpg", "data/archive/photos/1.jpg")
    with pytest.raises(StructclipError, match="image not found"):
        read_source(write_table("photos/0.jpg", "photos/1.jpg", "photos/2.jpg"))


@pytest.mark.parametrize(
    ("counts", "template", "expected"),
    [
        ({"photos": 3}, "photos/{}.jpg", "{}"),
        ({"photos": 3}, "{}.jpg", "{}/photos/"),
        ({"photos": 3}, "C:/shop/photos/{}.jpg", "{}/, without their C:/shop/"),
        ({"images/cats": 3, "images/dogs": 2}, "{}", "{}/images/*/"),
        ({"cats": 90, "dogs": 10}, "{}", "{}/*/"),
        ({"train": 8, "val": 1}, "{}", "{}/*/"),
    ],
)
def test_the_rule_is_described(counts, template, expected, write_file, write_table, tmp_path):
    directories = [directory for directory, count in counts.items() for _ in range(count)]
    for number, directory in enumerate(directories):
        write_file(f"data/{directory}/p{number}.jpg", "x")
    source = open_source(str(write_table(*(template.format(f"p{number}") for number in range(len(directories))))))
    assert f"  image paths: relative to {expected.format(tmp_path / 'data')}" in source.describe()
    assert source.readers[0].count_images_by_split().total() == len(directories)


def test_an_ambiguous_path_names_both_images(write_images, write_table, read_source):
    write_images("data/large/a.jpg", "data/small/a.jpg")
    with pytest.raises(StructclipError, match=r"such as large/a\.jpg and small/a\.jpg"):
        read_source(write_table("a.jpg"))


def test_invalid_paths_and_special_files_reject_only_their_rows(write_images, write_table, read_source, tmp_path):
    write_images("data/img/a.jpg", os.fsdecode(b"data/img/caf\xe9.jpg"))
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    (tmp_path / "data/img/dangling.jpg").symlink_to("nowhere")
    actual = read_source(
        write_table("img/a.jpg", "img/a.jpg/b.jpg", "x" * 300 + "/b.jpg", "img", "img/dangling.jpg", "ftp://x/y.jpg")
    )
    assert list(actual.captions) == ["img/a.jpg"]
    assert [reason for _, reason in actual.rejects] == ["image not found"] * 5


def test_images_on_another_filesystem_have_distinct_names(write_images, tmp_path):
    files = write_images("cats/1.jpg", "dogs/1.jpg")
    root = StoragePath("s3", "bucket", fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))
    actual = ImagePathResolver(root).resolve_paths([f"file://{file}" for file in files])
    assert [image.name for image in actual.values()] == [str(file).removeprefix("/") for file in files]


def test_a_path_stays_in_its_bucket(write_images, tmp_path):
    write_images("bucket/img/a.jpg", "other/b.jpg")
    root = StoragePath("s3", "bucket/lists", fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))
    actual = ImagePathResolver(root).resolve_paths(["../img/a.jpg", "s3://other/b.jpg", "../../other/b.jpg"])
    assert [image.name for image in actual.values()] == [
        "s3://bucket/img/a.jpg",
        "s3://other/b.jpg",
        "../../other/b.jpg",
    ]
    assert actual["../../other/b.jpg"].reason == "image not found"


@pytest.mark.parametrize(
    ("path", "file"),
    [
        ("330011001", "images/033/0330011001.jpg"),
        ("330011001.jpg", "images/033/0330011001.jpg"),
        ("/data/upload/1/0f3a9c1e-kettle.jpg", "images/0f3a9c1e-kettle.jpg"),
        ("330011001.0", "images/033/0330011001.jpg"),
        ("/data/upload/1/0f3a9c1e-kettle.jpg", "images/kettle.jpg"),
        ("/data/local-files/?d=images/red%20mug.jpg", "images/red mug.jpg"),
        ("https://example.invalid/files/red%20mug.jpg?v=1", "red mug.jpg"),
    ],
)
def test_names_that_an_export_changed(path, file, write_images, write_table, read_source):
    write_images(f"data/{file}", "data/images/0330011002.jpg")
    assert read_source(write_table(path)).captions == {file: [f"of {path}"]}


def test_urls_that_differ_in_their_query_are_different_images(write_images, write_table, read_source):
    write_images("data/a.jpg", "data/image.jpg")
    actual = read_source(write_table("a.jpg", *(f"https://example.invalid/image.jpg?id={n}" for n in (1, 2))))
    assert (list(actual.captions), len(actual.rejects)) == (["a.jpg"], 2)


@pytest.mark.parametrize(
    "url",
    [
        "https://user:secret@example.invalid/x.jpg",
        "https://example.invalid/x.jpg?token=secret",
        "ftp://user:secret@example.invalid/x.jpg?token=secret/more",
    ],
)
def test_url_credentials_reach_no_name_or_message(
    url, write_images, write_table, write_file, write_parquet, read_source
):
    write_images("data/a.jpg")
    [(name, reason)] = read_source(write_table("a.jpg", url)).rejects
    assert name.endswith("://example.invalid/x.jpg") and "secret" not in reason
    assert list(read_source(write_parquet("x.parquet", image=[{"bytes": b"x", "path": url}], text=["x"])).captions) == [
        name
    ]
    for file in (write_table(url), write_file("x.csv", f"{url}&x,y\n"), write_file("x.json", f'[{{"{url}": 1}}]')):
        with pytest.raises(StructclipError) as error:
            read_source(file)
        assert "secret" not in str(error.value)


def test_a_table_in_an_object_store(write_images, write_table, tmp_path):
    write_images("bucket/img/a.jpg", "bucket/img/b.jpg", "bucket/img/@eaDir/a.jpg")
    write_table("a.jpg", "B", "missing.jpg", name="bucket/c.csv")
    directory = StoragePath("s3", "bucket", fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))
    names = [getattr(record, "image", record).name for record in open_source(directory).read()]
    assert names == ["missing.jpg", "img/a.jpg", "img/b.jpg", "img/@eaDir/"]
