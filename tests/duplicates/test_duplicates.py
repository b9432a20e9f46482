import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from benchmarks.duplicates import TRANSFORMS, reencode_image
from structclip.datasets.synthetic import COLORS, SHAPE_KINDS, generate_scene, render_scene
from structclip.duplicates import DuplicateIndex, compute_perceptual_hash
from structclip.duplicates.borders import find_content_box


def make_texture(seed, size=(224, 168), scales=(3, 6, 12, 24)):
    """Return random colors whose amplitude falls with their frequency, as in a natural image."""
    rng = np.random.default_rng(seed)
    pixels = np.full((size[1], size[0], 3), 120.0)
    for scale in scales:
        noise = Image.fromarray(rng.integers(0, 256, (scale, scale, 3), dtype=np.uint8))
        pixels += (np.asarray(noise.resize(size, Image.Resampling.BICUBIC)) - 128.0) * 2.5 / scale
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def draw_card(text):
    image = Image.new("RGB", (320, 240), "white")
    ImageDraw.Draw(image).text((30, 110), text, "black", ImageFont.load_default(16))
    return image


def draw_product(color, box=(110, 130, 190, 160)):
    image = Image.new("RGB", (300, 300), "white")
    ImageDraw.Draw(image).ellipse(box, color)
    return image


def find_matches(entries, queries):
    index = pickle.loads(pickle.dumps(DuplicateIndex([compute_perceptual_hash(image) for image in entries])))
    return index.find_matches([compute_perceptual_hash(image) for image in queries]).tolist()


@pytest.mark.parametrize("name", [name for name in TRANSFORMS if "opaque" not in name])
def test_a_copy_matches_its_original_in_both_directions(name):
    originals = [make_texture(seed) for seed in range(6)]
    copies = [reencode_image(TRANSFORMS[name](image)) for image in originals]
    assert find_matches(originals[:4], copies) == find_matches(copies[:4], originals) == [0, 1, 2, 3, -1, -1]


def test_images_with_the_same_layout_and_other_details_are_distinct():
    layout = make_texture(0, scales=(3,))
    images = [Image.blend(layout, make_texture(seed, scales=(12, 24)), 0.4) for seed in range(1, 13)]
    assert find_matches(images[:6], images[6:]) == [-1] * 6


def test_text_cards_that_differ_in_one_digit_or_word_are_distinct():
    entries = [draw_card(f"Order number {number}") for number in range(100, 110)] + [draw_card("a red mug on sale")]
    queries = [draw_card(f"Order number {number}") for number in range(180, 190)] + [draw_card("a red rug on sale")]
    assert find_matches(entries, queries) == [-1] * 11
    assert find_matches(entries, [reencode_image(card, 90) for card in entries]) == list(range(11))


def test_products_that_differ_in_color_or_size_are_distinct():
    colors = ["black", "navy", "darkgreen", "maroon", "red", "orange", "grey", "tan", "pink"]
    for index, color in enumerate(colors):
        others = [draw_product(other) for other in colors if other != color]
        assert find_matches([draw_product(color)], [*others, draw_product(color, (90, 120, 210, 165))]) == [-1] * 9
        assert find_matches(map(draw_product, colors), [reencode_image(draw_product(color), 90)]) == [index]


def test_scenes_that_differ_in_one_shape_or_color_or_in_order_are_distinct():
    rng = random.Random(0)
    for scene in (generate_scene(rng) for _ in range(6)):
        first, second, *others = scene.shapes
        changed = {replace(first, kind=kind) for kind in SHAPE_KINDS} | {replace(first, color=name) for name in COLORS}
        variants = [(shape, second) for shape in changed - {first}]
        variants.append(
            (
                replace(first, color=second.color, kind=second.kind),
                replace(second, color=first.color, kind=first.kind),
            )
        )
        queries = [render_scene(replace(scene, shapes=(*pair, *others))) for pair in variants]
        assert set(find_matches([render_scene(scene)], queries)) == {-1}


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (64, 64), (1500, 700)])
def test_plain_images_of_any_size(size):
    images = [Image.new("RGB", size, color) for color in ("white", "black", "red")]
    assert find_matches(images[:2], images) == [0, 1, -1]
    assert len(compute_perceptual_hash(images[0])) == 1844


def test_empty_inputs_and_several_blocks():
    hashes = [compute_perceptual_hash(make_texture(seed)) for seed in range(2)]
    mirrored = compute_perceptual_hash(TRANSFORMS["mirrored"](make_texture(1)))
    assert DuplicateIndex([]).find_matches(hashes).tolist() == [-1, -1]
    assert DuplicateIndex(hashes).find_matches([]).tolist() == []
    assert DuplicateIndex(hashes[1:]).find_matches([*hashes, mirrored] * 100).tolist() == [-1, 0, 0] * 100


def test_nested_borders_are_removed():
    image = Image.new("RGB", (300, 300), "black")
    image.paste("white", (0, 40, 300, 260))
    image.paste(make_texture(0, (100, 80)), (60, 110))
    assert find_content_box(image, 5) == (60, 110, 160, 190)


def test_the_stored_hash_does_not_change():
    pixels = np.fromfunction(lambda y, x, band: (x * x + 3 * x * y + 40 * band) // 50 % 256, (90, 120, 3), dtype=int)
    value = compute_perceptual_hash(Image.fromarray(pixels.astype(np.uint8)))
    phashes = np.frombuffer(value[:32], "<u8")
    expected_phashes = np.array([0x810E193256B5AEFD, 0xD649660370FC787C, 0x810E195254AEF6BF, 0xD7486661F8F87870], "<u8")
    assert np.bitwise_count(phashes ^ expected_phashes).max() <= 2
    assert list(value[32:1832:200]) == pytest.approx([1, 5, 9, 12, 17, 21, 24, 29, 128], abs=1)
    assert np.frombuffer(value[1832:], "<f2") == pytest.approx([0.042, 0.0, 1.0, 1.0, 1.333, 0.053], abs=0.01)
