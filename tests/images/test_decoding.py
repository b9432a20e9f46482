import errno
import io
import pickle
import struct
import subprocess
import sys
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps
from pyarrow import fs

from structclip.images import ImageFile, InvalidImageError, decode_image, list_images
from structclip.images.decoding import normalize_to_srgb
from structclip.storage import StoragePath

pillow_heif.register_heif_opener()

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def make_solid_image(mode, color):
    return Image.new(mode, (8, 8), color)


def build_png_header(width, height):
    def build_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    return (
        b"\x89PNG\r\n\x1a\n"
        + build_chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        + build_chunk(b"IDAT")
    )


@pytest.mark.parametrize("options", [{}, {"icc_profile": SRGB}, {"icc_profile": b"junk"}, {"exif": b"Exif\0\0junk"}])
def test_an_ordinary_jpeg_gives_pillows_pixels(options, make_image, encode_image):
    data = encode_image(make_image(0), **options)
    assert decode_image(data).tobytes() == Image.open(io.BytesIO(data)).convert("RGB").tobytes()


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(orientation, file_format, make_image, encode_image):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode_image(make_image(0), file_format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    assert upright.size == ((48, 32) if orientation < 5 else (32, 48))
    assert (
        decode_image(data) == normalize_to_srgb(decode_image(data)) == normalize_to_srgb(Image.open(io.BytesIO(data)))
    )
    assert np.array_equal(decode_image(data), upright)


@pytest.mark.parametrize(
    ("image", "file_format", "options", "expected"),
    [
        (make_solid_image("L", 90), "JPEG", {}, (90, 90, 90)),
        (make_solid_image("1", 1), "PNG", {}, (255, 255, 255)),
        (make_solid_image("CMYK", (0, 255, 255, 0)), "JPEG", {}, (255, 0, 0)),
        (make_solid_image("I;16", 128 * 257), "PNG", {}, (128, 128, 128)),
        (make_solid_image("I;16", 200), "PNG", {}, (1, 1, 1)),
        (make_solid_image("I;16", 200), "PNG", {"transparency": 200}, (255, 255, 255)),
        (make_solid_image("I;16B", 128 * 257), "TIFF", {}, (128, 128, 128)),
        (make_solid_image("F", 0.5), "TIFF", {}, (128, 128, 128)),
        (make_solid_image("RGBA", (0, 0, 0, 0)), "PNG", {}, (255, 255, 255)),
        (make_solid_image("RGBA", (255, 0, 0, 128)), "WEBP", {"lossless": True}, (255, 127, 127)),
        (make_solid_image("LA", (0, 128)), "PNG", {}, (127, 127, 127)),
        (make_solid_image("RGB", (1, 2, 3)), "PNG", {"transparency": (1, 2, 3)}, (255, 255, 255)),
        (make_solid_image("P", 0), "GIF", {"transparency": 0}, (255, 255, 255)),
        (make_solid_image("RGB", (20, 40, 200)), "AVIF", {}, (20, 40, 200)),
        (make_solid_image("RGB", (20, 40, 200)), "HEIF", {"quality": -1, "chroma": 444}, (20, 40, 200)),
        (Image.new("RGB", (1, 1), (9, 8, 7)), "BMP", {}, (9, 8, 7)),
    ],
)
def test_colors_are_those_that_a_viewer_shows(image, file_format, options, expected, encode_image):
    normalized = decode_image(encode_image(image, file_format, **options))
    assert (normalized.mode, normalized.size) == ("RGB", image.size)
    assert normalized.getpixel((0, 0)) == pytest.approx(expected, abs=2)
    assert normalize_to_srgb(normalized) == normalized


def test_a_color_profile_is_applied_once(encode_image):
    red_for_blue = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    profile = red_for_blue.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    normalized = normalize_to_srgb(
        decode_image(encode_image(make_solid_image("RGB", (255, 0, 0)), "PNG", icc_profile=profile))
    )
    assert normalized.getpixel((0, 0)) == pytest.approx((0, 0, 255), abs=2)


def test_the_callers_image_is_not_modified(make_image):
    image = make_image(0)
    image.info["icc_profile"] = SRGB
    normalize_to_srgb(image)
    assert image.info == {"icc_profile": SRGB}


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (build_png_header(9000, 9000), "more than 80 million pixels"),
        (build_png_header(100_000, 100_000), "more than 80 million pixels"),
        (build_png_header(1, 5000), "more than 100 times"),
        (build_png_header(10, 10), "broken image"),
    ],
)
def test_invalid_images_are_rejected_with_a_reason(data, reason):
    for check in (decode_image, lambda data: decode_image(data, min_size=1)):
        with pytest.raises(InvalidImageError, match=reason):
            check(data)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF"])
def test_a_truncated_image_is_invalid(file_format, make_image, encode_image):
    data = encode_image(make_image(0, (200, 200)), file_format)
    for check in (decode_image, lambda data: decode_image(data, min_size=1)):
        with pytest.raises(InvalidImageError):
            check(data[: len(data) * 3 // 4])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "GIF"]), st.dictionaries(st.integers(0, 200), st.integers(0, 255)))
def test_corruption_gives_an_image_or_a_reason(make_image, encode_image, file_format, corruption):
    data = bytearray(encode_image(make_image(0), file_format))
    for index, value in corruption.items():
        data[index] = value
    try:
        assert decode_image(bytes(data)).mode == "RGB"
    except InvalidImageError as error:
        assert str(error)


def test_listing_and_reading(write_images, write_file, tmp_path):
    first, *_ = write_images("a.JPG", "deep/b.webp", "._a.JPG", ".git/c.jpg", "__MACOSX/d.jpg")
    write_file("notes.txt", "x")
    images = list_images(StoragePath.from_uri(tmp_path))
    assert [image.name for image in images] == ["a.JPG", "deep/b.webp"]
    assert pickle.loads(pickle.dumps(images[0])).read() == first.read_bytes()


def test_missing_and_oversized_files_are_invalid(write_file, tmp_path):
    with write_file("large.jpg", b"").open("ab") as file:
        file.truncate(100_000_001)
    for name, reason in [("large.jpg", "larger than 100 MB"), ("missing.jpg", "not found"), ("", "not found")]:
        with pytest.raises(InvalidImageError, match=reason):
            ImageFile(name, StoragePath.from_uri(tmp_path / name)).read()


def test_a_storage_outage_is_not_an_invalid_image(write_images, tmp_path):
    class FailingDisk(fs.LocalFileSystem):
        def open_input_file(self, path):
            raise OSError(errno.EIO, "Input/output error")

    (file,) = write_images("a.jpg")
    with pytest.raises(OSError, match="Input/output"):
        ImageFile("a.jpg", replace(StoragePath.from_uri(file), filesystem=FailingDisk())).read()


def test_a_rotated_heic_file_is_listed_and_decoded_upright(make_image, encode_image, write_file, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_file("a.HEIC", encode_image(make_image(0), "HEIF", exif=exif.tobytes(), quality=-1, chroma=444))
    (file,) = list_images(StoragePath.from_uri(tmp_path))
    expected = make_image(0).transpose(Image.Transpose.ROTATE_270)
    assert np.asarray(decode_image(file.read()), dtype=int) == pytest.approx(np.asarray(expected, dtype=int), abs=4)


@pytest.mark.parametrize(
    ("min_size", "expected"), [(None, (800, 480)), (40, (100, 60)), (41, (200, 120)), (300, (800, 480))]
)
def test_a_large_jpeg_is_decoded_at_one_and_a_half_times_min_size(min_size, expected, make_image, encode_image):
    assert decode_image(encode_image(make_image(0).resize((800, 480))), min_size).size == expected


def test_a_200_megapixel_jpeg_is_decoded_at_a_reduced_scale(encode_image):
    data = encode_image(Image.new("L", (16320, 12240), 90))
    assert decode_image(data, 224).size == (2040, 1530)
    image = decode_image(data)
    assert (image.size, image.getpixel((5000, 5000))) == ((8160, 6120), (90, 90, 90))


def test_decoding_in_threads_leaves_other_warnings_on(make_jpeg):
    data = make_jpeg(0)
    decode_image(data)
    expected = list(warnings.filters)
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(decode_image, [data] * 500))
    assert warnings.filters == expected


def test_pillow_heif_is_needed_only_for_heic_files(make_image, encode_image, write_file):
    files = [write_file(name, encode_image(make_image(0), name)) for name in ("JPEG", "HEIF")]
    script = """
import sys
from structclip.images import InvalidImageError, decode_image
jpeg, heic = (open(path, "rb").read() for path in sys.argv[1:])
print(decode_image(jpeg).size, "pillow_heif" in sys.modules)
sys.modules["pillow_heif"] = None
try:
    decode_image(heic)
except InvalidImageError as error:
    print(error)
del sys.modules["pillow_heif"]
print(decode_image(heic).size)
"""
    result = subprocess.run([sys.executable, "-c", script, *files], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == [
        "(48, 32) False",
        "a HEIC image needs the package pillow-heif: pip install pillow-heif",
        "(48, 32)",
    ]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "CMYK", "1"])
def test_converting_in_strips_changes_no_pixel(mode, monkeypatch):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (23, 10, 4), np.uint8)).convert(mode)
    expected = normalize_to_srgb(image)
    monkeypatch.setattr("structclip.images.decoding._STRIP_PIXEL_COUNT", 50)
    assert normalize_to_srgb(image) == expected and normalize_to_srgb(image, 3) == expected.reduce(3)


def test_a_very_large_image_is_reduced_only_on_request(monkeypatch):
    monkeypatch.setattr("structclip.images.decoding._LARGE_PIXEL_COUNT", 100)
    Image.new("RGBA", (90, 60)).save(file := io.BytesIO(), "PNG")
    assert [decode_image(file.getvalue(), 10, reduce).size for reduce in (False, True)] == [(90, 60), (23, 15)]
