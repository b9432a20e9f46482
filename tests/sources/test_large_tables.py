"""Tables of every size take one path, which gives stored runs the fingerprints and the order that they had."""

import os
import tracemalloc
import zlib

import pytest

from structclip.errors import StructclipError
from structclip.sources import CaptionedImage, open_source, table_store
from structclip.sources.inspection import inspect_sources


@pytest.fixture
def large_table(write_file, make_jpeg, monkeypatch):
    monkeypatch.setattr(table_store, "_LARGE_TABLE_BYTES", 1000)
    for number in range(20):
        write_file(f"{number}.jpg", make_jpeg(0))
    return write_file("x.csv", "image,caption\n" + "".join(f"{row % 20}.jpg,row {row}\n" for row in range(100)))


def test_the_fingerprint_and_the_order_are_those_of_stored_runs(write_file):
    for name in ("a", "b", "c"):
        os.utime(write_file(f"img/{name}.jpg", name), ns=(1, 1))
    rows = ["c,a café,,no", "gone,x,,", "a,,test,", ",x,,", "b,two,other,", "a,one,train,", "c,three,,", "gone,y,val,"]
    source = open_source(str(write_file("x.csv", "\n".join(["image,caption,split,negative", *rows]))))
    assert source.compute_fingerprint() == "d97f2bdb8f583cf2e1400b69d657d6c21bc576c0155e18a38911f1d41df513ba"
    assert [(getattr(record, "image", record).name, record.split) for record in source.readers[0].read()] == [
        *[("x.csv line 5", None), ("x.csv line 4", "test"), ("x.csv line 6", None), ("gone", "val")],
        *[("img/c.jpg", None), ("img/a.jpg", "test")],
    ]


def test_a_large_table_is_shuffled_by_image_name(large_table):
    records = list(open_source(str(large_table)).read())
    expected = sorted((f"{number}.jpg" for number in range(20)), key=lambda name: zlib.crc32(name.encode()))
    assert [record.image.name for record in records] == expected
    assert {len(record.captions) for record in records} == {5}


def test_a_preview_reads_the_first_rows_and_says_so(large_table, monkeypatch):
    monkeypatch.setattr(table_store, "_PREVIEW_ROW_COUNT", 3)
    inspection = inspect_sources([open_source(str(large_table.parent), is_preview=True)], 200)
    assert (len(inspection.records), inspection.skips, inspection.is_complete) == (3, [], False)


def test_memory_does_not_grow_with_the_rows(write_file, tmp_path):
    for number in range(1000):
        write_file(f"{number}.jpg", "x")
    file = write_file("x.csv", "image,caption\n" + "".join(f"{row % 1000}.jpg,{'x' * 1500}\n" for row in range(4000)))
    tracemalloc.start()
    count = sum(isinstance(record, CaptionedImage) for record in open_source(str(tmp_path)).read())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1000 and peak < file.stat().st_size / 4


def test_a_full_temporary_disk_has_a_clear_error(large_table, monkeypatch):
    monkeypatch.setattr(table_store, "_SCHEMA", table_store._SCHEMA + "PRAGMA max_page_count = 4")
    with pytest.raises(StructclipError, match=r"disk is full.*set TMPDIR"):
        open_source(str(large_table))
