"""Columns and the forms that a caption cell can have."""

import json

import pytest

from structclip.errors import StructclipError
from structclip.sources import Caption
from structclip.sources.caption_text import normalize_caption, parse_list_cell


@pytest.fixture(autouse=True)
def write_default_images(write_images):
    write_images("a.jpg", "b.jpg", "c.jpg")


@pytest.mark.parametrize(
    "names", ["caption_0,caption_1,caption_2", "Caption 1,Caption 2,Caption 10", "caption,caption2,caption3"]
)
def test_numbered_caption_columns_are_all_read(names, write_file, read_source):
    actual = read_source(write_file("x.csv", f"file_name,{names},title\na.jpg,1,2,3,t\nb.jpg,,4,,t\nc.jpg,,,,t\n"))
    assert actual.captions == {"a.jpg": ["1", "2", "3"], "b.jpg": ["4"]}
    assert actual.rejects == [("x.csv line 4", "the caption is empty")]


def test_several_caption_columns_can_be_requested(write_file, read_source):
    file = write_file("x.csv", "image,short,long,caption,negatives\na.jpg,s,l,c,\"['n1', 'n2']\"\n")
    (record,) = read_source(file, caption=("long", "Short")).records
    assert record.captions == (Caption("l", ("n1",)), Caption("s", ("n2",)))
    with pytest.raises(StructclipError, match="no column 'medium'"):
        read_source(file, caption=("long", "medium"))


def test_numbered_captions_of_numbered_images_are_ambiguous(write_file, read_source):
    file = write_file("x.csv", "image,image_2,caption,caption_2\na.jpg,b.jpg,of a,of b\n")
    with pytest.raises(StructclipError, match="several image columns"):
        read_source(file)
    assert read_source(file, image="image_2", caption="caption_2").captions == {"b.jpg": ["of b"]}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("['a mug' 'a cat'\n \"a man's hat\"]", ["a mug", "a cat", "a man's hat"]),
        ("array(['a mug', 'a cat'], dtype=object)", ["a mug", "a cat"]),
        ("array(['a mug'], dtype='<U5')", ["a mug"]),
        ("['a mug', None]", ["a mug", None]),
        ('["caf\\u00e9 \\ud83d\\ude00"]', ["café 😀"]),
        ("['new'] shoes", ["['new'] shoes"]),
    ],
)
def test_list_cells(cell, expected):
    assert list(map(normalize_caption, parse_list_cell(cell))) == [text or "" for text in expected]


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<p>a green kettle</p>", "a green kettle"),
        ('<meta charset="utf-8"><P>a <b>r</b>ed mug</P><ul><li>tall</li><li>blue</li></ul>', "a red mug tall blue"),
        ("salt<br>&amp;&nbsp;pepper", "salt & pepper"),
        ("<style>p {color: red}</style><script>x()</script><!-- note --><div>a mug</div>", "a mug"),
        ("<p></p>", ""),
        ("salt &amp; pepper, 12&#34; tall", 'salt & pepper, 12" tall'),
        ("<PERSON> in size <S>, 1 < 2 > 0, R&D&copy", "<PERSON> in size <S>, 1 < 2 > 0, R&D&copy"),
    ],
)
def test_html_is_reduced_to_its_text(markup, expected):
    assert normalize_caption(markup) == expected


@pytest.mark.parametrize("columns", [{}, {"caption": "conversations"}])
def test_the_first_answer_of_a_conversation_is_the_caption(columns, write_file, read_source):
    def build_turns(*values):
        return [{"from": ("human", "gpt")[index % 2], "value": value} for index, value in enumerate(values)]

    chat_turns = [
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Describe it."}]},
        {"role": "assistant", "content": [{"type": "text", "text": "two swans"}]},
    ]
    records = [
        {"image": "a.jpg", "conversations": build_turns("<image>\nDescribe it.", "a kettle", "Is it hot?", "Yes")},
        {"image": ["b.jpg"], "conversations": chat_turns},
        {"image": "c.jpg", "conversations": build_turns("Describe it.")},
        {"image": ["a.jpg", "b.jpg"], "conversations": build_turns("Compare them.", "they differ")},
    ]
    actual = read_source(write_file("x.json", json.dumps(records)), **columns)
    assert actual.captions == {"a.jpg": ["a kettle"], "b.jpg": ["two swans"]}
    assert dict(actual.rejects) == {
        "x.json item 3": "the caption is empty",
        "x.json item 4": "the row has more than one image",
    }
    assert list(actual.skips) == ["x.json item 1"]


SHOP_EXPORT = """Handle,Title,Body (HTML),Size,Image Src,Image Alt Text,Status
kettle,Green Kettle,<p>A kettle</p>,S,a.jpg,the spout,active
kettle,,,M,b.jpg,,
kettle,,,L,,,
boot,Brown Boot,<p>A boot</p>,S,,,draft
boot,,,M,c.jpg,,
boot,,,L,c.jpg,,
"""


@pytest.mark.parametrize(
    ("columns", "kettle", "boot"),
    [({}, "Green Kettle", "Brown Boot"), ({"caption": "Body (HTML)"}, "A kettle", "A boot")],
)
def test_later_rows_of_a_shop_export_continue_their_product(columns, kettle, boot, write_file, read_source):
    actual = read_source(write_file("x.csv", SHOP_EXPORT), **columns)
    assert actual.captions == {"a.jpg": [kettle], "b.jpg": [kettle], "c.jpg": [boot]}
    assert (actual.rejects, list(actual.skips)) == ([], ["x.csv line 4", "x.csv line 5", "x.csv line 7"])


def test_text_of_one_image_or_of_another_product_is_not_inherited(write_file, read_source):
    assert read_source(write_file("x.csv", SHOP_EXPORT), caption="Image Alt Text").captions == {"a.jpg": ["the spout"]}
    actual = read_source(write_file("y.csv", "Handle,Title,Image Src\nkettle,Kettle,a.jpg\nboot,,b.jpg\n,,c.jpg\n"))
    assert (actual.captions, len(actual.rejects)) == ({"a.jpg": ["Kettle"]}, 2)


@pytest.mark.parametrize(
    ("column", "usable", "flagged"),
    [("status", "success", "failed_to_download"), ("Status", "draft", "Rejected"), ("is_rejected", "False", "TRUE")],
)
def test_flagged_rows_are_skipped(column, usable, flagged, write_file, read_source):
    actual = read_source(write_file("x.csv", f"image,caption,{column}\na.jpg,x,{usable}\nmissing.jpg,y,{flagged}\n"))
    assert (actual.captions, actual.rejects) == ({"a.jpg": ["x"]}, [])
    assert actual.skips == {"x.csv line 3": f"the dataset marks it with {column}={flagged}"}


@pytest.mark.parametrize("caption", ["IMG 0412.JPG", "img_0412.jpg", "DSC1.png", "photos/b.jpg"])
def test_a_file_name_is_not_a_caption(caption, write_file, write_images, read_source):
    write_images("IMG 0412.JPG", "IMG_0413.JPG", "red mug.jpg")
    rows = [f"IMG 0412.JPG,{caption}", "IMG_0413.JPG,IMG_0413", "red mug.jpg,red mug", "a.jpg,a sign that says a.jpg"]
    actual = read_source(write_file("x.csv", "\n".join(["image,title", *rows])))
    assert actual.captions == {"red mug.jpg": ["red mug"], "a.jpg": ["a sign that says a.jpg"]}
    assert [reason[:26] for _, reason in actual.rejects] == ["the caption is a file name"] * 2


def test_a_google_photos_export_has_its_captions_in_description(write_file, read_source, tmp_path):
    for name, description in [("a.jpg", "two canoes"), ("b.jpg", "a red tractor"), ("c.jpg", "")]:
        write_file(f"{name}.json", json.dumps({"title": f"Holiday {name}", "description": description}))
    actual = read_source(tmp_path)
    assert actual.captions == {"a.jpg": ["two canoes"], "b.jpg": ["a red tractor"]}
    assert actual.rejects == [("c.jpg", "the caption is empty")]
