"""The invariant of every reader: each file and row is used or listed, and no image gets another image's caption.

Each random dataset stores an image's id as its bytes and at the start of each of its captions.
"""

import csv
import io
import json
import random
from dataclasses import dataclass
from itertools import count

import pytest

from structclip.sources import CaptionedImage, open_source

SEEDS = range(12)
STEMS = ["1", "01", "1.2", "a", "a.b", "a b", "ab", "é", "a-1", "mask", "a.mask"]
ENDINGS = ["", ", red", ' of 32"', ' "new"', "; x | y", " it's", " é"]


@dataclass
class Item:
    """One row of a table, or one sample of a tar or sidecar directory."""

    path: str
    caption: str
    has_image: bool = True
    is_flagged: bool = False

    @property
    def is_usable(self):
        return self.has_image and bool(self.caption) and not self.is_flagged


def generate_items(seed, max_row_count=1, has_flags=False):
    rng, numbers = random.Random(seed), count()
    paths = rng.sample([f"{directory}/{stem}.jpg" for directory in ("x", "y/x") for stem in STEMS], 14)
    items = []
    for path in paths:
        has_image = rng.random() > 0.2
        for _ in range(rng.randint(1, max_row_count)):
            caption = f"{path}: number {next(numbers)}{rng.choice(ENDINGS)}" if rng.random() > 0.15 else ""
            items.append(Item(path, caption, has_image, has_flags and rng.random() < 0.15))
    rng.shuffle(items)
    return [*items, Item("x/last.jpg", "x/last.jpg: last"), Item("y/x/last.jpg", "y/x/last.jpg: last")]


def read_all(data):
    """Return the used captions and the listed names, after checking that each caption belongs to its image."""
    captions, listed_names = [], []
    for record in open_source(str(data)).read():
        if isinstance(record, CaptionedImage):
            assert {caption.text.partition(":")[0] for caption in record.captions} == {record.image.read().decode()}
            captions += [caption.text for caption in record.captions]
        else:
            assert record.reason
            listed_names.append(record.name)
    return sorted(captions), listed_names


def format_csv(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([list(rows[0]), *(row.values() for row in rows)])
    return text.getvalue()


@pytest.fixture
def write_table(write_file, write_parquet, write_workbook):
    """Return a function that writes rows in a format, and returns the name that each row has in a reject."""

    def write_rows(name, rows):
        numbered_rows = list(enumerate(rows, 1))
        row_label, first_number = "item", 1
        if name.endswith(("csv", "tsv")):
            write_file(name, format_csv(rows, "," if name.endswith("csv") else "\t"))
            row_label, first_number = "line", 2
        elif name.endswith("xlsx"):
            write_workbook(name, Sheet=[list(rows[0]), *(list(row.values()) for row in rows)])
            row_label, first_number = "row", 2
        elif name.endswith("parquet"):
            write_parquet(name, **{column: [row[column] for row in rows] for column in rows[0]})
            row_label = "row"
        elif name.endswith("jsonl"):
            write_file(name, "\n".join(map(json.dumps, rows)))
            row_label = "line"
        elif name.endswith("token"):
            write_file(name, "\n".join(f"{row['image']}#0\t{row['caption']}" for row in rows))
            row_label = "line"
        elif name == "coco.json":
            images = [{"id": path, "file_name": path} for path in dict.fromkeys(row["image"] for row in rows)]
            annotations = [{**row, "id": number, "image_id": row["image"]} for number, row in numbered_rows]
            write_file(name, json.dumps({"images": images, "annotations": annotations}))
            row_label = "annotation"
        elif name == "karpathy.json":
            images = [{"filename": row["image"], "sentences": [{"raw": row["caption"]}]} for row in rows]
            write_file(name, json.dumps({"images": images}))
            row_label = "image"
        elif name == "keyed.json":
            pairs = (f"{json.dumps(row['image'])}: {json.dumps(row['caption'])}" for row in rows)
            write_file(name, "{" + ",".join(pairs) + "}")
        elif name == "nested.json":
            write_file(name, json.dumps({"version": 1, "data": rows}))
            row_label = "data item"
        else:
            write_file(name, json.dumps(rows))
        return [f"{name} {row_label} {number}" for number in range(first_number, first_number + len(rows))]

    return write_rows


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "name",
    [
        *("t.csv", "t.tsv", "t.xlsx", "t.parquet", "t.jsonl", "t.json", "t.token", "part-{}.jsonl"),
        *("coco.json", "karpathy.json", "keyed.json", "nested.json"),
    ],
)
def test_tables(name, seed, write_table, write_file, tmp_path):
    items = generate_items(seed, 3, has_flags=name not in ("t.token", "karpathy.json", "keyed.json"))
    extra_files = ["README.md", "x/unlisted.jpg", "y/log.txt", ".hidden"]
    for path in {*(item.path for item in items if item.has_image), *extra_files}:
        write_file(path, path)
    rows = [
        {"image": item.path, "caption": item.caption, "status": "failed" if item.is_flagged else "ok"} for item in items
    ]
    batch_size = 25 if "{" in name else len(rows)
    starts = range(0, len(rows), batch_size)
    row_names = [row for start in starts for row in write_table(name.format(start), rows[start : start + batch_size])]

    captions, listed_names = read_all(tmp_path)
    assert captions == sorted(item.caption for item in items if item.is_usable)
    used_paths = {item.path for item in items if item.is_usable}
    for item, row_name in zip(items, row_names, strict=True):
        if item.is_usable:
            assert row_name not in listed_names and item.path not in listed_names
        else:
            assert (row_name if item.has_image or item.is_flagged else item.path) in listed_names
        assert item.path in used_paths or item.path in listed_names or not item.has_image
    assert set(extra_files) <= set(listed_names)


@pytest.mark.parametrize("seed", SEEDS)
def test_parquet_with_image_bytes(seed, write_parquet):
    items = generate_items(seed, 3, has_flags=True)
    file = write_parquet(
        "t.parquet",
        jpg=[item.path.encode() if item.has_image else None for item in items],
        caption=[item.caption for item in items],
        is_rejected=[item.is_flagged for item in items],
    )
    captions, listed_names = read_all(file)
    assert captions == sorted(item.caption for item in items if item.is_usable)
    assert sorted(listed_names) == sorted(f"t.parquet row {n}" for n, item in enumerate(items, 1) if not item.is_usable)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("suffix", ["txt", "caption", "json"])
@pytest.mark.parametrize("container", ["tar", "directory"])
def test_samples(container, suffix, seed, write_tar, write_file, tmp_path):
    items, files, unused_names = generate_items(seed), {"x/notes.md": "x"}, ["x/notes.md"]
    for item in items:
        caption_name = item.path.removesuffix("jpg") + suffix
        if item.has_image:
            files[item.path] = item.path
        if item.caption:
            files[caption_name] = json.dumps({"caption": item.caption}) if suffix == "json" else item.caption
        if not item.is_usable:
            unused_names += [name for name in (item.path, caption_name) if name in files]
    members = random.Random(seed).sample(list(files.items()), len(files))
    for name, content in members if container == "directory" else ():
        write_file(name, content)

    captions, listed_names = read_all(write_tar("t.tar", members) if container == "tar" else tmp_path)
    assert captions == sorted(item.caption for item in items if item.is_usable)
    assert sorted(name.removeprefix("t.tar/") for name in listed_names) == sorted(unused_names)


@pytest.mark.parametrize("seed", SEEDS)
def test_tar_with_repeated_keys(seed, write_tar):
    rng, members, expected_captions, unused_count = random.Random(seed), [], [], 0
    for number in range(30):
        pair = [(f"{number % 4}.jpg", str(number)), (f"{number % 4}.txt", f"{number}: x")]
        sample = rng.sample(pair, 2 if number == 0 else rng.choice([1, 2, 2]))
        members += sample
        expected_captions += [f"{number}: x"] * (len(sample) - 1)
        unused_count += 2 - len(sample)
    captions, listed_names = read_all(write_tar("t.tar", members))
    assert (captions, len(set(listed_names))) == (sorted(expected_captions), unused_count)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("template", ["{path}\t{text}", "{text}\t{path}", "{path},{text}", "{stem},{text}"])
def test_stray_quotes_never_merge_rows(template, seed, write_file):
    rng, lines = random.Random(seed), [template.format(path="image", stem="image", text="caption")]
    for number in range(20):
        write_file(f"{number}.jpg", str(number))
        text = rng.choice(["{}", "{}", '"{}', '{}"']).format(f"{number}: a screen") if number else "0: x"
        lines.append(template.format(path=f"{number}.jpg", stem=number, text=text))
    captions, listed_names = read_all(write_file("t.csv", "\n".join(lines)))
    assert all(caption.count(":") == 1 for caption in captions)
    assert len(captions) + len(listed_names) == 20
