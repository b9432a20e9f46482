"""Fixtures that write small datasets. tests/images and tests/datasets import them too."""

import io
import tarfile
from collections import namedtuple

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from structclip.sources import CaptionedImage, Columns, RejectedRecord, open_source

ReadResult = namedtuple("ReadResult", "captions rejects skips splits records")


@pytest.fixture(scope="session")
def make_image():
    """Return a function that makes an image of smooth random colors, which differs for each seed."""

    def generate_image(seed, size=(48, 32)):
        coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
        return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)

    return generate_image


@pytest.fixture(scope="session")
def encode_image():
    def encode_to_bytes(image, file_format="JPEG", **options):
        buffer = io.BytesIO()
        image.save(buffer, file_format, **options)
        return buffer.getvalue()

    return encode_to_bytes


@pytest.fixture(scope="session")
def make_jpeg(make_image, encode_image):
    return lambda seed: encode_image(make_image(seed))


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, content):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return write_content


@pytest.fixture
def write_images(write_file, make_jpeg):
    return lambda *names: [write_file(name, make_jpeg(seed)) for seed, name in enumerate(names)]


@pytest.fixture
def write_parquet(write_file):
    def write_columns(name, **columns):
        buffer = io.BytesIO()
        pq.write_table(pa.table(columns), buffer, row_group_size=2)
        return write_file(name, buffer.getvalue())

    return write_columns


@pytest.fixture
def write_tar(write_file):
    """Return a function that takes the members as a dict, or as a list of pairs if names repeat."""

    def write_members(name, members):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz" if name.endswith("gz") else "w") as archive:
            for member, content in members.items() if isinstance(members, dict) else members:
                data = content if isinstance(content, bytes) else content.encode()
                header = tarfile.TarInfo(member)
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))
        return write_file(name, buffer.getvalue())

    return write_members


@pytest.fixture
def write_workbook(write_file):
    def write_sheets(name, hidden=(), **sheets):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            sheet.sheet_state = "hidden" if title in hidden else "visible"
            for row in rows:
                sheet.append(row)
        buffer = io.BytesIO()
        workbook.save(buffer)
        return write_file(name, buffer.getvalue())

    return write_sheets


@pytest.fixture(scope="session")
def read_source():
    def read_records(data, images=None, exclude=(), encoding=None, **columns):
        source = open_source(str(data), images and str(images), Columns(**columns), exclude=exclude, encoding=encoding)
        records = list(source.read())
        usable = [record for record in records if isinstance(record, CaptionedImage)]
        unused = [record for record in records if isinstance(record, RejectedRecord)]
        assert len({record.image.name for record in usable}) == len(usable)
        return ReadResult(
            {record.image.name: [caption.text for caption in record.captions] for record in usable},
            [(record.name, record.reason) for record in unused if record.kind != "skipped"],
            {record.name: record.reason for record in unused if record.kind == "skipped"},
            {record.image.name: record.split for record in usable},
            usable,
        )

    return read_records
