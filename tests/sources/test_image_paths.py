import os
import unicodedata

import pytest
from pyarrow import fs

from structclip.errors import StructclipError
from structclip.images import ImagePathResolver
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
    records = read_source(write_table("img/a.jpg", "other/b.jpg")).records
    assert [record.image.location.path for record in records] == [str(beside), str(working)]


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


def test_an_ambiguous_path_names_both_images(write_images, write_table, read_source):
    write_images("data/large/a.jpg", "data/small/a.jpg")
    with pytest.raises(StructclipError, match=r"such as large/a\.jpg and small/a\.jpg"):
        read_source(write_table("a.jpg"))


def test_invalid_paths_and_special_files_reject_only_their_rows(write_images, write_table, read_source, tmp_path):
    write_images("data/img/a.jpg", os.fsdecode(b"data/img/caf\xe9.jpg"))
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    (tmp_path / "data/img/dangling.jpg").symlink_to("nowhere")
    actual = read_source(
        write_table("a.jpg", "img/a.jpg/b.jpg", "x" * 300 + "/b.jpg", "img", "img/dangling.jpg", "ftp://x/y.jpg")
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
