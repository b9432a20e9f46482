import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from structclip.errors import StructclipError
from structclip.sources import Caption

CLEAN = 'image,caption\nphotos/007.jpg,"A red, round café"\nphotos/b.jpg,NA\nphotos/007.jpg,"A ""stop"" sign"\n'
EXPECTED = {"photos/007.jpg": ["A red, round café", 'A "stop" sign'], "photos/b.jpg": ["NA"]}


def format_delimited(delimiter, text=CLEAN, **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, **options).writerows(csv.reader(io.StringIO(text)))
    return buffer.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "semicolons": format_delimited(";"),
    "tabs": format_delimited("\t"),
    "pipes": format_delimited("|"),
    "all quoted": format_delimited(",", quoting=csv.QUOTE_ALL),
    "Excel's sep line": "sep=;\r\n" + format_delimited(";"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": format_delimited("\t").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,\n"),
    "title rows": "Captions\nSpring catalogue, final\n\n" + CLEAN,
    "header in capitals": CLEAN.replace("image,caption", " File Name ,Caption"),
    "open_clip's names": CLEAN.replace("image,caption", "filepath,title"),
    "Hugging Face's names": CLEAN.replace("image,caption", "file_name,text"),
    "header repeated": CLEAN + "image,caption\n",
    "line break": CLEAN.replace("red, round", "red,\r\nround"),
    "unquoted commas": CLEAN.replace('"A red, round café"', "A red, round café"),
    "space after the comma": CLEAN.replace(".jpg,", ".jpg, "),
    "trailing spaces": CLEAN.replace("\n", "  \n"),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "ids": CLEAN.replace("photos/", "").replace(".jpg", ""),
    "bare names": CLEAN.replace("photos/", ""),
    "backslashes": CLEAN.replace("/", "\\"),
    "Windows paths": CLEAN.replace("photos/", "C:\\Users\\shop\\Photos\\"),
    "another machine's paths": CLEAN.replace("photos/", "/mnt/old/photos/"),
    "suffix in capitals": CLEAN.replace(".jpg", ".JPG"),
    "color codes and padding": CLEAN.replace("NA", "\x1b[32mNA\x1b[0m\0"),
}


@pytest.fixture(autouse=True)
def write_default_images(write_images):
    write_images("photos/007.jpg", "photos/b.jpg")


@pytest.mark.parametrize("form", VARIANTS)
def test_each_variant_gives_the_same_records(form, write_file, read_source):
    actual = read_source(write_file("captions.csv", VARIANTS[form]))
    assert (actual.captions, actual.rejects) == (EXPECTED, [])


@settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text("ab ,;|\t\"'\né", min_size=1).filter(str.strip), min_size=1), st.sampled_from(",;\t"))
def test_csv_round_trip(write_file, read_source, captions, delimiter):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([["image", "caption"], *(["b.jpg", text] for text in captions)])
    actual = read_source(write_file("captions.csv", buffer.getvalue()))
    assert actual.captions == {"photos/b.jpg": [" ".join(text.split()) for text in captions]}


def test_a_stray_quote_rejects_only_its_own_row(write_file, read_source):
    actual = read_source(write_file("c.tsv", 'image\tcaption\n007\t"Open\nb\t"Stop" says the sign\n007\tA 5" nail\n'))
    assert actual.captions == {"photos/b.jpg": ['"Stop" says the sign'], "photos/007.jpg": ['A 5" nail']}
    assert actual.rejects == [("c.tsv line 2", "a quote is never closed")]


def test_each_unusable_row_is_rejected_with_its_reason(write_file, read_source):
    rows = ["b,fine,", "b, ,", ",no image,", f"b,{'x' * 2001},", f"b,{'x' * 200_000},", "b,a,holdout", "b,a,b,train"]
    actual = read_source(
        write_file("c.csv", "\n".join(["image,caption,split", *rows, "missing.jpg,a,", "missing.jpg,b,"]))
    )
    assert actual.captions == {"photos/b.jpg": ["fine"]}
    assert dict(actual.rejects) == {
        "c.csv line 3": "the caption is empty",
        "c.csv line 4": "the row has no image",
        "c.csv line 5": "the caption is longer than 2000 characters",
        "c.csv line 6": "the caption is longer than 2000 characters",
        "c.csv line 7": "the split is 'holdout', and must be train, val or test",
        "c.csv line 8": "the row has 4 cells and the header 3: put the caption in quotes",
        "missing.jpg": "image not found",
    }


def test_negclip_file(write_file, read_source):
    text = (
        "\ttitle\tfilepath\tneg_caption\tneg_image\n"
        '0\tA man\'s dog.\tcoco/photos/b.jpg\t"[""A dog \'s man ."", ""A man \'s dog .""]"\t[1, 1, 1]\n'
        "1\tA cat on a mat\tcoco/photos/007.jpg\t['A mat on a cat', 'On a cat a mat']\t[0, 0, 0]\n"
    )
    assert [record.captions for record in read_source(write_file("train_neg_clip.tsv", text)).records] == [
        (Caption("A man's dog.", ("A dog 's man .",)),),
        (Caption("A cat on a mat", ("A mat on a cat", "On a cat a mat")),),
    ]


def test_lists_are_unpacked_and_other_brackets_are_text(write_file, read_source):
    actual = read_source(write_file("c.csv", "image;caption\nb;['one', 'two']\n007;[new] red [shoe]\n007;[1, 2]\n"))
    assert actual.captions == {"photos/b.jpg": ["one", "two"], "photos/007.jpg": ["[new] red [shoe]", "[1, 2]"]}


def test_columns_by_option(write_file, read_source):
    file = write_file("c.csv", "SKU,Blurb,Wrong,Fold,caption\n007,a red hat,a blue hat,Validation,unused\n")
    (record,) = read_source(file, image="sku", caption="Blurb", negatives="Wrong", split="Fold").records
    assert (record.captions, record.split) == ((Caption("a red hat", ("a blue hat",)),), "val")


def test_an_image_in_two_splits_is_held_out(write_file, read_source):
    actual = read_source(write_file("c.csv", "image,caption,split\nb,one,test\n007,two,\nb,three,train\n"))
    assert actual.splits == {"photos/b.jpg": "test", "photos/007.jpg": None}


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("sku;blurb\n007;a hat\n", {}, "no image column; its columns are 'sku', 'blurb': choose with --image-column"),
        (CLEAN, {"negatives": "wrong"}, "no column 'wrong'; its columns are 'image', 'caption'"),
        ("image,caption,Caption\nb,x,y\n", {}, "more than one caption column"),
        ("image,caption,caption\nb,x,y\n", {}, "rename one"),
        ("b.jpg,a hat\n007.jpg,a cap\n", {}, "no header"),
        ("SCAN_00\t a green kettle\nSCAN_01\t two swans\n", {}, "no header"),
        ("image,caption\n", {}, "has no rows"),
        (" \n", {}, "is empty"),
        (
            "image,caption\nmissing.jpg,a hat\n",
            {},
            "'missing.jpg': image not found; give the image directory with --images",
        ),
        ("image,caption\nhttps://example.invalid/x.jpg?key=1,a hat\n", {}, "x.jpg': the image is a URL"),
    ],
)
def test_errors_name_the_cause(text, columns, message, write_file, read_source):
    with pytest.raises(StructclipError, match=message):
        read_source(write_file("c.csv", text), **columns)


@pytest.mark.parametrize(("name", "message"), [("c.json", "larger than 1 GB"), ("c.csv", "line of more than 20 MB")])
def test_a_caption_file_above_the_size_limit_is_refused(name, message, write_file, read_source):
    file = write_file(name, CLEAN)
    with file.open("ab") as stream:
        stream.truncate(1_000_000_001)
    with pytest.raises(StructclipError, match=message):
        read_source(file)


def test_two_stray_quotes_do_not_join_the_rows_between_them(write_file, read_source):
    actual = read_source(write_file("c.tsv", 'image\tcaption\nx.jpg\t"a cat\nb.jpg\ttwo boats\n007.jpg\ta 32"\n'))
    assert actual.captions == {"photos/b.jpg": ["two boats"], "photos/007.jpg": ['a 32"']}
    assert actual.rejects == [("c.tsv line 2", "a quote is never closed")]


def test_cells_in_unnamed_columns(write_file, read_source):
    actual = read_source(write_file("c.csv", "image,caption,,\nb,White, green, pink\nb,Blue,,\n007,Tan,reshoot,\n"))
    assert actual.captions == {"photos/b.jpg": ["White, green, pink", "Blue"]}
    assert [(name, reason[:25]) for name, reason in actual.rejects] == [("c.csv line 4", "a cell has no column name")]
    actual = read_source(write_file("c.csv", "image,caption,\nb,Blue,1\n007,Tan,2\n"))
    assert (actual.captions, actual.rejects) == ({"photos/b.jpg": ["Blue"], "photos/007.jpg": ["Tan"]}, [])


def test_title_rows_and_repeated_headers_are_listed_as_skipped(write_file, read_source):
    actual = read_source(write_file("c.csv", "Catalogue\nimage,caption\nb,x\nimage,caption\n"))
    assert actual.skips == {"c.csv line 1": "the row is above the header", "c.csv line 4": "the row repeats the header"}
