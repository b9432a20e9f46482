import json

import pytest

from structclip.errors import StructclipError
from structclip.sources import Columns, open_source


def test_images_with_text_files(write_file, write_images, read_source, tmp_path):
    write_images("a.jpg", "shoes/b.PNG", "shoes/c.jpg", "shoes/bare.jpg", "shoes/._b.PNG", ".cache/d.jpg", "long.jpg")
    write_file("a.txt", "one\r\n\r\ntwo, café\r\n".encode("utf-16"))
    write_file("shoes/b.TXT", "three")
    write_file("shoes/c.jpg.txt", "[four]")
    write_file(".cache/d.txt", "hidden")
    write_file("long.txt", "x" * 1_000_001)
    write_file("README.txt", "About these images")
    actual = read_source(tmp_path)
    assert actual.captions == {"a.jpg": ["one", "two, café"], "shoes/b.PNG": ["three"], "shoes/c.jpg": ["[four]"]}
    assert dict(actual.rejects) == {
        "shoes/bare.jpg": "the image has no .txt file of the same name",
        "long.jpg": "the caption is longer than 2000 characters",
    }


def test_text_files_in_a_separate_directory(write_file, write_images, read_source, tmp_path):
    write_images("images/a.jpg")
    write_file("labels/a.txt", "one")
    assert read_source(tmp_path / "labels", tmp_path / "images").captions == {"a.jpg": ["one"]}


def test_a_large_directory_is_partitioned_into_readers(write_file, tmp_path):
    for number in range(2001):
        write_file(f"{number}.jpg", b"")
        write_file(f"{number}.txt", "x")
    assert [len(list(reader.read())) for reader in open_source(str(tmp_path)).readers] == [2000, 1, 0]


@pytest.mark.parametrize(
    "caption_file",
    [
        ("{}/metadata.csv", "file_name,text\n1.jpg,x\n"),
        ("{}.csv", "image,text\n{}/1.jpg,x\n"),
        ("annotations/{}.csv", "image,text\n1.jpg,x\n"),
        ("{}/1.txt", "x"),
    ],
)
def test_split_directories_and_files(caption_file, write_file, write_images, read_source, tmp_path):
    for split in ("train", "validation", "test"):
        write_images(f"{split}/1.jpg")
        write_file(*(text.format(split) for text in caption_file))
    assert read_source(tmp_path).splits == {"train/1.jpg": "train", "validation/1.jpg": "val", "test/1.jpg": "test"}


def test_an_unreadable_split_is_an_error(write_file, write_images, read_source, tmp_path):
    write_images("a.jpg")
    write_file("train.csv", "image,caption\na.jpg,x\n")
    write_file("prices.csv", "sku,price\n1,2\n")
    assert read_source(tmp_path).captions == {"a.jpg": ["x"]}
    write_file("test.csv", "image,blurb\na.jpg,x\n")
    with pytest.raises(StructclipError, match=r"test\.csv has no caption column"):
        read_source(tmp_path)


@pytest.mark.parametrize(
    ("files", "data_path", "message"),
    [
        ({}, "missing.csv", "does not exist"),
        ({}, "odd{name.csv", "does not exist"),
        ({"a.jpg": ""}, "", "contains no captions"),
        ({"c.xls": ""}, "c.xls", "save it as CSV"),
        ({"c.xls": ""}, "", "save it as CSV"),
        ({"a.jpg": ""}, "a.jpg", "give COCO"),
        ({"a.jpg": "", "x.csv": "image,text\na,x", "y.csv": "image,text\na,y"}, "", r"file \(x.csv, y.csv\)"),
        ({"README.txt": "Hello", "x.csv": "sku,blurb\na,x"}, "", "x.csv has no image column"),
    ],
)
def test_errors_name_the_cause(files, data_path, message, write_file, tmp_path):
    for name, text in files.items():
        write_file(name, text)
    with pytest.raises(StructclipError, match=message):
        open_source(str(tmp_path / data_path))


@pytest.mark.parametrize("caption_file", [("c.csv", "image,caption\na.jpg,{}\n"), ("img/a.txt", "{}")])
def test_the_fingerprint_depends_only_on_the_data(caption_file, write_file, write_images, tmp_path):
    def compute_fingerprint(**options):
        return open_source(str(tmp_path), **options).compute_fingerprint()

    name, template = caption_file
    write_images("img/a.jpg")
    write_file(name, template.format("a hat"))
    first = compute_fingerprint()
    for output in ("shards/train-0.parquet", "rejects.csv", "manifest.json", "figures/loss.png"):
        write_file(f"run/{output}", "x")
    assert compute_fingerprint() == first

    fingerprints = [first, compute_fingerprint(columns=Columns(caption="caption"))]
    write_file(name, template.format("a red hat"))
    fingerprints.append(compute_fingerprint())
    write_file("img/a.jpg", b"another image")
    fingerprints.append(compute_fingerprint())
    assert len(set(fingerprints)) == 4


@pytest.mark.parametrize("layout", ["sidecars", "one table", "a table for each directory", "tar"])
@pytest.mark.parametrize("template", ["{}", "images/{}", "training/{}/train", "a/b/{}_images/cats"])
def test_split_directories_count_at_any_depth(template, layout, write_file, write_tar, read_source, tmp_path):
    splits = {f"{template.format(split)}/1.jpg": split for split in ("train", "val", "test")}
    files = {path: path for path in splits}
    for path in splits:
        if layout == "one table":
            files["metadata.csv"] = files.get("metadata.csv", "file_name,text\n") + f"{path},x\n"
        elif layout == "a table for each directory":
            files[path.replace("1.jpg", "metadata.csv")] = "file_name,text\n1.jpg,x\n"
        else:
            files[path.replace(".jpg", ".txt")] = "x"
    if layout == "tar":
        write_tar("x.tar", files)
    else:
        for name, content in files.items():
            write_file(name, content)
    assert {name.removeprefix("x.tar/"): split for name, split in read_source(tmp_path).splits.items()} == splits


def test_a_split_column_takes_precedence_over_directories(write_file, write_images, read_source):
    write_images("train/a.jpg", "train/b.jpg", "test/c.jpg")
    file = write_file("x.csv", "image,text,split\ntrain/a.jpg,x,val\ntrain/b.jpg,x,\ntest/c.jpg,x,\ntest/d.jpg,x,\n")
    assert list(read_source(file).splits.values()) == ["val", "train", "test"]
    assert next(open_source(str(file)).read()).split == "test"


def test_a_class_named_train_is_no_split(write_file, write_images, read_source):
    write_images("train/a.jpg", "bus/b.jpg")
    assert set(read_source(write_file("x.csv", "image,text\ntrain/a.jpg,x\nbus/b.jpg,y\n")).splits.values()) == {None}


@pytest.mark.parametrize(
    "template", ["train-{:05d}.jsonl", "{}.jsonl", "parts/{}/metadata.jsonl", "captions/x{}.jsonl"]
)
def test_a_dataset_of_many_files_is_read_completely(template, write_file, read_source, tmp_path):
    for number in range(30):
        write_file(f"{number}.jpg", "")
        write_file(template.format(number), json.dumps({"image": f"{number}.jpg", "caption": str(number)}))
    actual = read_source(tmp_path)
    assert (actual.captions, actual.skips) == ({f"{number}.jpg": [str(number)] for number in range(30)}, {})


def test_an_image_in_several_shards_has_one_record(write_file, write_images, read_source, tmp_path):
    write_images("a.jpg")
    for number, path in enumerate(["a.jpg", "a.jpg", "missing.jpg"]):
        write_file(f"captions-0000{number}.csv", f"image,caption\n{path},{number}\n")
    for data in (tmp_path, tmp_path / "captions-{00000..00002}.csv"):
        actual = read_source(data)
        assert (actual.captions, actual.rejects) == ({"a.jpg": ["0", "1"]}, [("missing.jpg", "image not found")])
    write_file("captions-00003.csv", "sku,price\n1,2\n")
    with pytest.raises(StructclipError, match=r"00003\.csv has no image column"):
        read_source(tmp_path)


@pytest.mark.parametrize("names", [("captions_v1", "captions_v2"), ("all", "train"), ("2023", "2024")])
def test_two_versions_of_a_caption_file_are_ambiguous(names, write_file, write_images, read_source, tmp_path):
    write_images("a.jpg", "b.jpg")
    for name in names:
        write_file(f"{name}.csv", f"image,caption\na.jpg,{name}\nb.jpg,{name}\n")
    with pytest.raises(StructclipError, match=rf"\({names[0]}\.csv, {names[1]}\.csv\)"):
        read_source(tmp_path)


@pytest.mark.parametrize("text", ["image\nb.jpg\n", "image,caption\nb.jpg,\n", "id,image\n1,b.jpg\n"])
def test_a_test_file_without_captions_is_skipped(text, write_file, write_images, read_source, tmp_path):
    write_images("a.jpg", "b.jpg")
    write_file("train.csv", "id,image,caption\n0,a.jpg,x\n")
    write_file("test.csv", text)
    actual = read_source(tmp_path)
    assert (actual.captions, actual.rejects, set(actual.skips)) == ({"a.jpg": ["x"]}, [], {"test.csv", "b.jpg"})


@pytest.mark.parametrize("rows", ["a.jpg,out of focus\n", "a.jpg,out of focus\nb.jpg,too dark\n"])
def test_a_table_beside_sidecars_is_ambiguous(rows, write_file, write_images, read_source, tmp_path):
    write_images("a.jpg", "b.jpg")
    write_file("a.txt", "a mug")
    write_file("b.txt", "a cat")
    write_file("notes.csv", f"file,comment\n{rows}")
    with pytest.raises(StructclipError, match=r"both in notes\.csv and in a file beside each image.*column \.txt"):
        read_source(tmp_path)
    actual = read_source(tmp_path, caption=".txt")
    assert (actual.captions, list(actual.skips)) == ({"a.jpg": ["a mug"], "b.jpg": ["a cat"]}, ["notes.csv"])
    write_file("notes.csv", "file,comment\na.jpg,a mug\nb.jpg,a cat\n")
    assert read_source(tmp_path).captions == actual.captions


def test_caption_files_and_text_files(write_file, write_images, read_source, tmp_path):
    write_images("a.png", "b.png")
    write_file("a.caption", "a mug")
    assert read_source(tmp_path).captions == {"a.png": ["a mug"]}
    write_file("b.txt", "a cat")
    assert read_source(tmp_path).captions == {"a.png": ["a mug"], "b.png": ["a cat"]}
    write_file("a.txt", "tag1, tag2")
    with pytest.raises(StructclipError, match=r"both a \.txt and a \.caption file"):
        read_source(tmp_path)
    assert read_source(tmp_path, caption=".caption").captions == {"a.png": ["a mug"]}
    assert read_source(tmp_path, caption=(".caption", ".txt")).captions["a.png"] == ["a mug", "tag1, tag2"]


def test_a_text_file_that_matches_two_images_is_used_for_neither(write_file, write_images, read_source, tmp_path):
    write_images("a.jpg", "a.png", "b.jpg")
    write_file("a.txt", "a mug")
    write_file("b.txt", "a cat")
    actual = read_source(tmp_path)
    assert (actual.captions, [name for name, _ in actual.rejects]) == ({"b.jpg": ["a cat"]}, ["a.jpg", "a.png"])
    assert read_source(tmp_path, image="jpg").captions == {"a.jpg": ["a mug"], "b.jpg": ["a cat"]}


@pytest.mark.parametrize("layout", ["directory", "tar"])
def test_img2dataset_captions_keep_their_line_breaks(layout, write_file, write_tar, read_source, tmp_path):
    files = {}
    for number, caption in enumerate(["a green kettle\non a stove", "two swans\r\nin a pond"]):
        files |= {f"0/{number}.jpg": str(number), f"0/{number}.txt": caption}
        files[f"0/{number}.json"] = json.dumps({"caption": caption, "status": "success"})
    for name, content in files.items() if layout == "directory" else ():
        write_file(name, content)
    actual = read_source(write_tar("x.tar", files) if layout == "tar" else tmp_path)
    assert list(actual.captions.values()) == [["a green kettle on a stove"], ["two swans in a pond"]]
    assert (actual.rejects, actual.skips) == ([], {})


def test_unused_files_are_listed_with_reasons(write_file, write_images, read_source, tmp_path):
    write_images("a.jpg", "b.jpg")
    write_file("x.csv", "image,caption\na.jpg,x\n")
    for name in ("prices.csv", "old/x.csv", ".git/HEAD", "runs/test/run.json", "runs/test/y.csv"):
        write_file(name, "sku,price\n")
    assert {name: reason[:23] for name, reason in read_source(tmp_path).skips.items()} == {
        "b.jpg": "no usable caption refer",
        "prices.csv": "it has no image column;",
        "old/x.csv": "it has no image column;",
        ".git": "hidden",
        "runs/test/": "an output directory of ",
    }


@pytest.mark.parametrize("name", ["captions.csv", "labels/captions.csv", "shards/0.tar"])
def test_a_table_of_notes_neither_replaces_nor_joins_the_dataset(
    name, write_file, write_tar, write_images, read_source, tmp_path
):
    write_images("a.jpg", "b.jpg", "c.jpg")
    write_file("notes.csv", "file,comment\nc.jpg,out of focus\n")
    if name.endswith(".tar"):
        write_tar(name, {"a.jpg": "image", "a.txt": "a mug"})
    else:
        write_file(name, "image,caption\na.jpg,a mug\nb.jpg,a cat\n")
    with pytest.raises(StructclipError, match="more than one caption file") as error:
        read_source(tmp_path)
    assert name in str(error.value) and "notes.csv" in str(error.value)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"captions.csv": "sku,blurb\na,x\n"}, r"captions\.csv has no image column"),
        ({"captions.json": '[{"image": "a.jpg", "capt'}, "not valid JSON"),
        ({"a.txt": "x", "a.caption": "y"}, r"both a \.txt and a \.caption file"),
    ],
)
def test_a_table_of_notes_does_not_hide_the_error_of_the_dataset(files, message, write_file, write_images, tmp_path):
    write_images("a.jpg", "b.jpg", "c.jpg")
    for name, content in {**files, "notes.csv": "file,comment\nc.jpg,out of focus\n"}.items():
        write_file(name, content)
    with pytest.raises(StructclipError, match=message):
        open_source(str(tmp_path))
