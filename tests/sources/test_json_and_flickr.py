import json

import pytest

from structclip.errors import StructclipError
from structclip.sources import Caption, open_source


def build_coco(*ids):
    images = [{"id": number, "file_name": f"{number:012d}.jpg"} for number in ids]
    annotations = [
        {"id": 0, "image_id": number, "caption": f" {word} {number}\n"} for word in ("a", "b") for number in ids
    ]
    return {"images": images, "annotations": annotations}


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("data_path", ["", "annotations", "annotations/captions_val2017.json"])
@pytest.mark.parametrize("directory", ["val2017", "images", "images/val2017"])
def test_coco(data_path, directory, write_file, write_images, read_source, tmp_path):
    write_images(f"{directory}/000000000001.jpg", f"{directory}/000000000002.jpg")
    document = build_coco(1, 2)
    document["annotations"].append({"id": 9, "image_id": 3, "caption": "orphan"})
    write_file("annotations/captions_val2017.json", json.dumps(document))
    write_file("annotations/instances_val2017.json", "{}")
    actual = read_source(tmp_path / data_path)
    assert actual.captions == {f"{directory}/00000000000{n}.jpg": [f"a {n}", f"b {n}"] for n in (1, 2)}
    assert actual.rejects == [("captions_val2017.json annotation 9", "no image has the id 3")]
    assert set(actual.splits.values()) == {None}


def test_a_coco_directory_uses_the_files_whose_images_exist(write_file, write_images, read_source, tmp_path):
    write_file("annotations/captions_train2017.json", json.dumps(build_coco(1)))
    write_file("annotations/captions_val2017.json", json.dumps(build_coco(2)))
    write_images("val2017/000000000002.jpg")
    assert read_source(tmp_path).splits == {"val2017/000000000002.jpg": None}
    write_images("train2017/000000000001.jpg")
    assert read_source(tmp_path).splits == {"train2017/000000000001.jpg": "train", "val2017/000000000002.jpg": "val"}
    write_file("annotations/captions_val2014.json", json.dumps(build_coco(2)))
    with pytest.raises(StructclipError, match="more than one caption file"):
        read_source(tmp_path)


def test_karpathy(write_file, write_images, read_source):
    splits = {"train": "train", "restval": "train", "val": "val", "test": "test"}
    write_images(*(f"val2014/{name}.jpg" for name in splits))
    images = [
        {"filepath": "val2014", "filename": f"{name}.jpg", "split": name, "sentences": [{"raw": "x"}, {"raw": name}]}
        for name in splits
    ]
    file = write_file("dataset_coco.json", json.dumps({"images": images}))
    assert open_source(str(file)).format == "Karpathy"
    assert read_source(file).splits == {f"val2014/{name}.jpg": split for name, split in splits.items()}
    assert read_source(file).captions["val2014/val.jpg"] == ["x", "val"]


def test_json_lines(write_file, write_images, read_source):
    write_images("a.jpg", "7.jpg")
    text = format_json_lines(
        {"file_name": "a.jpg", "text": ["one\u2028line", "two"], "negatives": [["eno"], ["owt", "wot"]]},
        {"file_name": 7, "text": ["x", "y"], "negatives": "z"},
        {"file_name": "a.jpg", "text": "half \ud83d", "negatives": float("nan")},
        {"file_name": "a.jpg", "text": float("nan")},
        {"file_name": "a.jpg", "text": {"en": "x"}},
        [1],
    )
    actual = read_source(write_file("c.jsonl", text + '{"file_name": "a.j'))
    assert [record.captions for record in actual.records] == [
        (Caption("one line", ("eno",)), Caption("two", ("owt", "wot")), Caption("half \ufffd")),
        (Caption("x", ("z",)), Caption("y", ("z",))),
    ]
    assert dict(actual.rejects) == {
        "c.jsonl line 4": "the caption is empty",
        "c.jsonl line 5": "the caption is not text",
        "c.jsonl line 6": "not a JSON object",
        "c.jsonl line 7": "not a JSON object",
    }


@pytest.mark.parametrize(
    "dump", [json.dumps, lambda records: format_json_lines(*records), lambda records: format_json_lines(records[0])]
)
def test_records_in_a_json_file(dump, write_file, write_images, read_source):
    write_images("a.jpg")
    file = write_file(
        "c.json", dump([{"image": "a.jpg", "caption": ["x", "y"]}, {"image": "missing.jpg", "caption": "z"}])
    )
    assert read_source(file).captions == {"a.jpg": ["x", "y"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": [', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "no JSON objects"),
        ('{"images": [], "annotations": []}', "lists no images"),
        ('{"images": [{"id": 1}], "annotations": [{"bbox": []}]}', "no captions among its annotations"),
        ('[{"sku": 1, "blurb": "x"}]', "its columns are 'sku', 'blurb'"),
    ],
    ids=lambda value: value[:20],
)
def test_json_errors_name_the_cause(text, message, write_file):
    with pytest.raises(StructclipError, match=message):
        open_source(str(write_file("c.json", text)))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Flickr8k.token.txt", 'a.jpg#0\t" Hi " , he says .\nb.jpg#0\tB\nc.jpg#0\tC\na.jpg#1\tA\nx.jpg.1#0\tX\n'),
        ("x.token", '"a.jpg#0"\t""" Hi "" , he says ."\n"b.jpg#0"\t"B"\nc.jpg#0\tC\na.jpg#1\tA\nx.jpg.1#0\tX\n'),
        ("captions.txt", 'image,caption\na.jpg," Hi " , he says .\nb.jpg,B\nc.jpg,C\na.jpg,A\nx.jpg.1,X\n'),
        ("captions.txt", 'image,caption\na.jpg,""" Hi "" , he says ."\nb.jpg,B\nc.jpg,C\na.jpg,A\nx.jpg.1,X\n'),
    ],
)
def test_both_forms_of_flickr(name, text, write_file, write_images, read_source, tmp_path):
    write_images("Images/a.jpg", "Images/b.jpg", "Images/c.jpg")
    write_file(name, text)
    actual = read_source(tmp_path)
    assert actual.captions == {
        "Images/a.jpg": ['" Hi " , he says .', "A"],
        "Images/b.jpg": ["B"],
        "Images/c.jpg": ["C"],
    }
    assert actual.rejects == [("x.jpg.1", "image not found")]
    assert set(actual.splits.values()) == {None}

    write_file("Flickr_8k.devImages.txt", "a.jpg\r\n")
    write_file("Flickr_8k.testImages.txt", "b.jpg\n")
    assert read_source(tmp_path).splits == {"Images/a.jpg": "val", "Images/b.jpg": "test", "Images/c.jpg": "train"}


RECORDS = [{"image_id": "0", "image_path": "a.jpg", "caption": "x"}, {"image_path": "b.jpg", "caption": "y"}]


@pytest.mark.parametrize(
    "document",
    [
        {"name": "mine", "description": "a dataset", "data": RECORDS},
        {"info": {"year": 2020}, "licenses": [{"id": 1}], "dataset": {"items": RECORDS}},
        {"images": RECORDS},
        {"annotations": RECORDS},
        {"0": RECORDS[0], "1": RECORDS[1]},
        {"a": {"caption": "x", "tags": "t"}, "b": {"caption": "y"}},
        {"a.jpg": "x", "b.jpg": ["y"]},
        {"a.jpg": {"sentences": [{"raw": "x"}]}, "b.jpg": {"sentences": [{"raw": "y"}]}},
        {"image": ["a.jpg", "b.jpg"], "caption": ["x", "y"]},
        {"image": {"0": "a.jpg", "1": "b.jpg"}, "caption": {"1": "y", "0": "x"}},
    ],
)
def test_records_inside_a_json_object(document, write_file, write_images, read_source):
    write_images("a.jpg", "b.jpg")
    actual = read_source(write_file("c.json", json.dumps(document)))
    assert (actual.captions, actual.rejects) == ({"a.jpg": ["x"], "b.jpg": ["y"]}, [])


def test_records_under_several_keys_must_be_splits(write_file, write_images, read_source):
    write_images("a.jpg", "b.jpg")
    file = write_file("c.json", json.dumps({"train": RECORDS[:1], "test": RECORDS[1:]}))
    assert read_source(file).splits == {"a.jpg": "train", "b.jpg": "test"}
    with pytest.raises(StructclipError, match=r"more than one key \('old', 'new'\)"):
        read_source(write_file("c.json", json.dumps({"old": RECORDS, "new": RECORDS})))


def test_the_error_for_nested_records_lists_their_columns(write_file, write_images, read_source):
    write_images("a.jpg")
    file = write_file("c.json", json.dumps({"version": 1, "data": [{"image_path": "a.jpg", "caption_str": "x"}]}))
    with pytest.raises(StructclipError, match="its columns are 'image_path', 'caption_str'"):
        read_source(file)
    assert read_source(file, caption="caption_str").captions == {"a.jpg": ["x"]}


def test_coco_flags_and_an_uncaptioned_test_split(write_file, write_images, read_source, tmp_path):
    for number, split in enumerate(["train", "val", "test"]):
        write_images(f"{split}/{number:012d}.jpg")
        document = build_coco(number)
        document["annotations"][1]["is_precanned"] = True
        write_file(f"annotations/{split}.json", json.dumps({"images": document["images"]} if number == 2 else document))
    actual = read_source(tmp_path)
    assert (list(actual.captions.values()), list(actual.splits.values())) == ([["a 0"], ["a 1"]], ["train", "val"])
    assert (actual.rejects, len(actual.skips)) == ([], 4)


def test_a_coco_id_of_two_images_is_rejected(write_file, write_images, read_source):
    write_images("000000000001.jpg", "000000000002.jpg", "other.jpg")
    document = build_coco(1, 2)
    document["images"].append({"id": 2, "file_name": "other.jpg"})
    actual = read_source(write_file("c.json", json.dumps(document)))
    assert (list(actual.captions), len(actual.rejects)) == (["000000000001.jpg"], 2)


def test_a_token_file_saved_by_a_spreadsheet(write_file, write_images, read_source):
    write_images("a.jpg")
    actual = read_source(write_file("x.token", 'a.jpg#0\t"A ""stop"" sign"\t\na.jpg#1\tA sign\tchecked\n'))
    assert (actual.captions, [name for name, _ in actual.rejects]) == ({"a.jpg": ['A "stop" sign']}, ["x.token line 2"])


def test_json_lines_as_people_edit_them(write_file, write_images, read_source):
    write_images("a.jpg", "b.jpg")
    lines = [
        '{"image": "a.jpg", "text": "x", "split": "Test."},',
        '{"image": "b.jpg", "text": "y", "split": "\uff56al"}',
    ]
    assert read_source(write_file("x.jsonl", "\n".join(lines))).splits == {"a.jpg": "test", "b.jpg": "val"}
