import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from structclip.datasets.synthetic import COLORS, SHAPE_KINDS, generate_scene, render_scene
from structclip.duplicates import ThumbnailIndex, compute_thumbnail_hash
from structclip.duplicates.thumbnail_hash import THUMBNAIL_HASH_BYTES
from structclip.images import decode_image


def find_matches(entries, queries):
    matches = pickle.loads(
        pickle.dumps(ThumbnailIndex(["1.jpg"] * len(entries), [compute_thumbnail_hash(image) for image in entries]))
    )
    return matches.contains(["1.jpg"] * len(queries), [compute_thumbnail_hash(image) for image in queries]).tolist()


@pytest.mark.parametrize(("size", "file_format"), [((640, 480), "JPEG"), ((224, 224), "JPEG"), ((160, 120), "WEBP")])
def test_a_resized_and_reencoded_image_matches(size, file_format, make_image, encode_image):
    images = [make_image(seed, (640, 480)) for seed in range(10)]
    copies = [decode_image(encode_image(image.resize(size), file_format, quality=75)) for image in images]
    assert find_matches(images[:5], copies) == [True] * 5 + [False] * 5


def test_color_variants_of_a_product_are_different_images():
    def draw_shoe(color):
        image = Image.new("RGB", (600, 600), "white")
        ImageDraw.Draw(image).ellipse((220, 270, 380, 330), color)
        return image

    colors = ["black", "navy", "darkgreen", "maroon", "red", "orange", "grey", "beige", "pink"]
    for color in colors:
        assert find_matches([draw_shoe(color)], [draw_shoe(other) for other in colors]) == [
            other == color for other in colors
        ]


def test_scenes_that_differ_in_one_shape_or_color_are_different_images():
    rng = random.Random(0)
    for scene in (generate_scene(rng) for _ in range(20)):
        first, *others = scene.shapes
        changed = {replace(first, kind=kind) for kind in SHAPE_KINDS} | {replace(first, color=name) for name in COLORS}
        variants = [render_scene(replace(scene, shapes=(shape, *others))) for shape in changed - {first}]
        assert not any(find_matches([render_scene(scene)], variants))


@pytest.mark.parametrize(
    ("entry_name", "query_name", "expected"),
    [
        ("val2017/000000000139.jpg", "coco\\val2014\\COCO_val2014_000000000139.jpg", True),
        ("000000000139.jpg", "COCO_train2014_000000000139.jpg", True),
        ("000000000139.jpg", "000000000140.jpg", False),
        ("Images/1000268201_693b08cb0e.jpg", "1000268201_693b08cb0e.jpg", True),
        ("1.jpg", "1.jpg", False),
        ("139.jpg", "000000000139.jpg", False),
        ("000000139.jpg", "000000139.jpg", False),
        ("400638133393.jpg", "400638133393.jpg", False),
        ("20240101_1234567890.jpg", "20240101_9999999999.jpg", False),
    ],
)
def test_names_count_only_where_they_identify_an_image(entry_name, query_name, expected, make_image):
    assert ThumbnailIndex([entry_name], [compute_thumbnail_hash(make_image(0))]).contains(
        [query_name], [compute_thumbnail_hash(make_image(1))]
    ).tolist() == [expected]


def test_the_search_equals_a_comparison_of_all_pairs():
    rng = np.random.default_rng(0)
    entries = rng.integers(0, 40, (300, THUMBNAIL_HASH_BYTES)) + rng.integers(20, 190, (300, 1))
    queries = np.repeat(entries, 3, axis=0) + rng.integers(-4, 5, (900, 1))
    queries[:, 0] += rng.integers(0, 16, 900)
    gaps = [np.abs(entries - row) for row in queries]
    expected = [bool(((gap.max(1) <= 12) & ((gap**2).mean(1) <= 9)).any()) for gap in gaps]
    matches = ThumbnailIndex([], [bytes(row.tolist()) for row in entries]).contains(
        [""] * 900, [bytes(r.tolist()) for r in queries]
    )
    assert matches.tolist() == expected
    assert 100 < sum(expected) < 800


def test_empty_sets(make_image):
    assert find_matches([], [make_image(0)]) == [False]
    assert find_matches([make_image(0)], []) == []
