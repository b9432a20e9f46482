"""Text is read as it was written, or refused with the cause."""

import json

import pytest

from structclip.errors import StructclipError
from structclip.sources.text import decode_text

LEGACY_CAPTIONS = {
    "cp1251": "рыжая кошка спит на крыше",
    "cp932": "赤い猫が屋根の上で寝ている",
    "gbk": "一只红色的猫在屋顶上睡觉",
    "euc-kr": "빨간 고양이가 지붕 위에서 잔다",
    "cp1250": "černá kočka spí na střeše",
    "mac-roman": "ein großer Bär überquert die Straße",
    "utf-16-le": "a red cat",
}
FORMATS = {
    "x.csv": lambda caption: f"image,caption\na.jpg,{caption}\n",
    "x.jsonl": lambda caption: json.dumps({"image": "a.jpg", "caption": caption}, ensure_ascii=False) + "\n{}\n",
    "x.json": lambda caption: json.dumps({"a.jpg": caption}, ensure_ascii=False),
    "a.txt": str,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize(
    "text",
    ["a café", "20°C", "a man\u2019s hat", "£5 “sale”, ½ off", "a cup on a table in a " * 20_000 + "café"],
    ids=len,
)
def test_unicode_and_windows_1252_need_no_option(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("encoding", LEGACY_CAPTIONS)
def test_another_encoding_is_refused_until_it_is_named(encoding, name, write_file, read_source, tmp_path):
    write_file("a.jpg", "x")
    write_file(name, FORMATS[name](LEGACY_CAPTIONS[encoding]).encode(encoding))
    try:
        actual = read_source(tmp_path)
        assert not actual.captions and "--encoding" in actual.rejects[0][1]
    except StructclipError as error:
        assert name in str(error) and "--encoding" in str(error)
    assert read_source(tmp_path, encoding=encoding).captions == {"a.jpg": [LEGACY_CAPTIONS[encoding]]}


@pytest.mark.parametrize("encoding", [None, "cp1252"])
@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("x.csv", "image,caption\na.jpg,a café\na.jpg,crème\na.jpg,20?C\n", 4),
        ("x.json", '{"a.jpg": ["a café", "crème", "20?C"]}', 1),
    ],
)
def test_a_stray_byte_in_utf_8_is_located(name, content, line, encoding, write_file, read_source):
    with pytest.raises(StructclipError, match=f"{name} is partly UTF-8, but not in line {line}"):
        read_source(write_file(name, content.encode().replace(b"?", b"\xb0")), encoding=encoding)


def test_the_option_does_not_apply_to_utf_8_files(write_file, write_tar, read_source):
    caption = LEGACY_CAPTIONS["cp1251"]
    file = write_tar("x.tar", {"a.jpg": "a", "a.txt": caption.encode("cp1251"), "b.jpg": "b", "b.txt": caption})
    assert list(read_source(file, encoding="cp1251").captions.values()) == [[caption], [caption]]


@pytest.mark.parametrize(("encoding", "message"), [("klingon", "is unknown"), ("ascii", "not valid ascii")])
def test_a_wrong_encoding_is_an_error(encoding, message, write_file, read_source):
    with pytest.raises(StructclipError, match=message):
        read_source(write_file("x.csv", b"image,caption\na.jpg,caf\xe9\n"), encoding=encoding)
