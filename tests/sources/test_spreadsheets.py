import pytest

from structclip.errors import StructclipError

HEADER = ["image", "caption"]


@pytest.fixture(autouse=True)
def write_default_images(write_images):
    write_images("images/007.jpg", "images/012.jpg")


def test_a_workbook_is_read_like_a_csv_file(write_workbook, read_source, tmp_path):
    rows = [["Spring catalogue"], [], HEADER, [7, 'a "red",\nround café'], [12.0, 42], ["missing.jpg", "x"], [7]]
    write_workbook("x.xlsx", hidden=["Old"], Notes=[["Ask Sam"]], Old=[HEADER, [7, "old"]], Captions=rows)
    actual = read_source(tmp_path)
    assert actual.captions == {"images/007.jpg": ['a "red", round café'], "images/012.jpg": ["42"]}
    assert dict(actual.rejects) == {
        "missing.jpg": "image not found",
        "x.xlsx sheet Captions row 7": "the caption is empty",
    }
    assert list(actual.skips) == ["x.xlsx sheet Notes", "x.xlsx sheet Old", "x.xlsx sheet Captions row 1"]


def test_several_sheets_must_be_named_after_splits(write_workbook, read_source):
    first, second = [HEADER, ["007.jpg", "x"]], [HEADER, ["012.jpg", "y"]]
    actual = read_source(write_workbook("x.xlsx", Train=first, Test=second))
    assert actual.splits == {"images/007.jpg": "train", "images/012.jpg": "test"}
    with pytest.raises(StructclipError, match=r"more than one sheet \('Draft', 'Final'\)"):
        read_source(write_workbook("x.xlsx", Draft=first, Final=second))


def test_workbook_errors_name_the_cause(write_workbook, write_file, read_source):
    with pytest.raises(StructclipError, match=r"sheet 'B' of .* no image column; its columns are 'sku', 'blurb'"):
        read_source(write_workbook("x.xlsx", A=[], B=[["sku", "blurb"], [7, "x"]]))
    with pytest.raises(StructclipError, match="as an xlsx workbook"):
        read_source(write_file("x.xlsx", "image,caption\n"))
