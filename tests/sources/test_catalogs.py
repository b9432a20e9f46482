import datetime
import json
import os

import pytest

from structclip.errors import StructclipError
from structclip.images import ImageFile
from structclip.images.lookup import UnresolvedImage
from structclip.sources import open_catalog, text


def list_ids(data, **options):
    return [row.id for row in open_catalog(str(data), **options).rows]


@pytest.mark.parametrize(
    "directory",
    [
        *("@eaDir/a.jpg", "#recycle", "2024/#snapshot", "@Recycle", ".@__thumb", "$RECYCLE.BIN/S-1-5", ".Trashes"),
        *("DCIM/.thumbnails", ".Trash-1000/files", "Catalog Previews.lrdata/0", "A.photoslibrary/resources"),
    ],
)
def test_thumbnails_and_deleted_photos_are_passed_over(directory, write_file, tmp_path):
    expected = ["A.photoslibrary/originals/c.jpg", "a.jpg", "trash/b.jpg"]
    for name in [*expected, f"{directory}/x.jpg"]:
        write_file(name, "x")
    catalog = open_catalog(str(tmp_path))
    assert [row.id for row in catalog.rows] == expected
    assert [(f"{directory}/".startswith(reject.name), reject.kind) for reject in catalog.rejects] == [(True, "skipped")]


def test_linked_directories_are_walked_once(write_file, tmp_path):
    for name in ("photos/cats/a.jpg", "photos/dogs/b.jpg", "disk/c.jpg"):
        write_file(name, "x")
    links = {"cats/more": "../dogs", "dogs/more": "../cats", "best": "dogs", "up": "..", "x": "../disk", "y": "../disk"}
    for name, target in links.items():
        (tmp_path / "photos" / name).symlink_to(target)
    (tmp_path / "disk/back").symlink_to("../photos")
    assert list_ids(tmp_path / "photos") == ["cats/a.jpg", "dogs/b.jpg", "x/c.jpg"]


def test_every_file_that_cannot_be_read_is_reported(write_file, tmp_path):
    for name in ("a.jpg", "b.HIF", "c.CR2", "d/e.cr2", "f.DNG", os.fsdecode(b"caf\xe9.jpg")):
        write_file(name, "x")
    (tmp_path / "share").symlink_to("unmounted")
    catalog = open_catalog(str(tmp_path))
    assert ([row.id for row in catalog.rows], catalog.unreadable_types) == (["a.jpg", "b.HIF"], {".cr2": 2, ".dng": 1})
    assert {reject.name: reject.kind for reject in catalog.rejects} == {
        **dict.fromkeys(["c.CR2", "d/e.cr2", "f.DNG"], "skipped"),
        **dict.fromkeys(["caf\\xe9.jpg", "share/"], "image"),
    }


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("private", ["a.jpg", "b/c.PNG"]),
        ("b/private/", ["a.jpg", "b/c.PNG"]),
        ("./photos/b", ["a.jpg"]),
        ("*.png", ["a.jpg", "b/private/d.jpg"]),
    ],
)
def test_exclude_applies_to_directories_and_tables(pattern, expected, write_file, read_source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a.jpg", "b/c.PNG", "b/private/d.jpg"]
    for name in names:
        write_file(f"photos/{name}", "x")
        write_file(f"photos/{name}.txt", "a cat")
    assert list_ids("photos", exclude=[pattern]) == list(read_source("photos", exclude=[pattern]).captions) == expected
    table = write_file("photos/x.csv", "image,caption\n" + "".join(f"{name},a cat\n" for name in names))
    actual = read_source(table, exclude=[pattern])
    assert list_ids(table, exclude=[pattern]) == list(actual.captions) == expected
    assert (actual.rejects, sorted([*actual.skips, *expected])) == ([], names)


def test_a_table_keeps_every_row_and_column(write_file):
    for name in ("a.jpg", "b.jpg"):
        write_file(f"photos/{name}", "x")
    rows = [
        "007,a.jpg,a mug,5",
        "007,a.jpg,a cup,6",
        "007,b.jpg,,",
        "8,a.jpg,,",
        "9,gone.jpg,a hat,7",
        ",b.jpg,,",
        "1,,,",
    ]
    catalog = open_catalog(str(write_file("x.csv", "\n".join(["Shop", "SKU,image,title,price", *rows]))))
    assert [(row.id, row.image.name, type(row.image), row.captions) for row in catalog.rows] == [
        ("007", "photos/a.jpg", ImageFile, ("a mug", "a cup")),
        ("007", "photos/b.jpg", ImageFile, ()),
        ("8", "photos/a.jpg", ImageFile, ()),
        ("9", "photos/gone.jpg", UnresolvedImage, ("a hat",)),
    ]
    assert (catalog.id_column, catalog.column_names) == ("SKU", ("SKU", "title", "price"))
    assert [row.values["price"] for row in catalog.rows] == ["5", None, None, "7"]
    assert [reject.reason for reject in catalog.rejects if reject.kind != "skipped"] == [
        "its SKU is empty",
        "the row has no image",
    ]


def test_columns_keep_their_types(write_file, write_parquet):
    values = {"price": 2.5, "sold": True, "tags": ["red"], "day": datetime.date(2024, 1, 2)}
    file = write_parquet("x.parquet", path=["a.jpg"], **{name: [value] for name, value in values.items()})
    assert [(row.id, row.values) for row in open_catalog(str(file)).rows] == [("a.jpg", values)]
    file = write_file("x.json", json.dumps({"items": [{"id": 7.0, "image": "a.jpg", "price": 2.5}]}))
    assert [(row.id, row.values["price"]) for row in open_catalog(str(file)).rows] == [("7", 2.5)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", "image\na, b.jpg\n"),
        ("x.csv", 'image,text,sentence\n"a, b.jpg",x,y\n'),
        ("x.jsonl", '{"image": "a, b.jpg"}\n' * 2),
        (
            "x.json",
            '{"images": [{"id": 1, "file_name": "a, b.jpg"}], "annotations": [{"image_id": 1, "caption": "x"}]}',
        ),
    ],
)
def test_the_default_id_is_the_path(name, content, write_file):
    write_file("a, b.jpg", "x")
    assert list_ids(write_file(name, content)) == ["a, b.jpg"]


def test_a_csv_has_no_size_limit(write_file, monkeypatch):
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 1)
    assert list_ids(write_file("x.csv", "id,image\n1,a.jpg\n")) == ["1"]


def test_errors_name_the_cause(write_file, write_parquet):
    with pytest.raises(StructclipError, match="contains the images themselves"):
        list_ids(write_parquet("x.parquet", image=[b"x"]))
    with pytest.raises(StructclipError, match=r"--id-column: .* has no column 'key'; it has 'image'"):
        list_ids(write_file("x.csv", "image\na.jpg\n"), id_column="key")


@pytest.mark.parametrize("prefix", ["photos/", "./photos/", "", "C:/shop/photos/", "{}/photos/"])
def test_an_image_keeps_its_id_when_its_file_is_missing(prefix, write_file, tmp_path):
    first, *_ = [write_file(f"photos/{name}.jpg", "x") for name in "abc"]
    file = write_file("x.csv", "image\n" + "".join(f"{prefix.format(tmp_path)}{name}.jpg\n" for name in "abc"))
    first.unlink()
    assert list_ids(file) == ["photos/a.jpg", "photos/b.jpg", "photos/c.jpg"]
