"""Measure the recall, false-match rate and speed of DuplicateIndex.

Usage: python benchmarks/duplicates.py DIRECTORY [--count N] [--seed N]
"""

import argparse
import io
import random
import time

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from structclip.datasets.synthetic import generate_scene, render_scene
from structclip.duplicates import DuplicateIndex, compute_perceptual_hash
from structclip.images import list_images, load_image
from structclip.storage import StoragePath

WORDS = "sale new spring summer offer free shoes coats today only best price gift shop now open daily fresh".split()  # noqa: SIM905


def reencode_image(image, quality=75):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer).convert("RGB")


def crop_image(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((width * left, height * top, width * (1 - right), height * (1 - bottom)))


def add_watermark(image, position, anchor, height_fraction, opacity):
    overlay = Image.new("RGBA", image.size)
    font = ImageFont.load_default(max(8, min(image.size) * height_fraction))
    xy = (image.width * position[0], image.height * position[1])
    ImageDraw.Draw(overlay).text(xy, "example.com", (255, 255, 255, opacity), font, anchor)
    return Image.alpha_composite(image.convert("RGBA"), overlay).convert("RGB")


def add_banner(image):
    copy = image.copy()
    ImageDraw.Draw(copy).rectangle((copy.width * 0.6, copy.height * 0.86, copy.width, copy.height), "black")
    return add_watermark(copy, (0.97, 0.97), "rd", 0.07, 255)


TRANSFORMS = {
    "JPEG at quality 30": lambda image: reencode_image(image, 30),
    "half the size": lambda image: image.reduce(2),
    "squashed to 96 x 160": lambda image: image.resize((96, 160)),
    "padded to a square, white": lambda image: ImageOps.pad(image, (max(image.size),) * 2, color="white"),
    "padded to a square, black": lambda image: ImageOps.pad(image, (256, 256), color="black"),
    "5% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.05),
    "cropped by 5% on one side": lambda image: crop_image(image, 0.05, 0, 0, 0),
    "cropped by 5% on two sides": lambda image: crop_image(image, 0, 0, 0.05, 0.05),
    "cropped by 2.5% on every side": lambda image: crop_image(image, *[0.025] * 4),
    "cropped by 5% on every side": lambda image: crop_image(image, *[0.05] * 4),
    "mirrored": ImageOps.mirror,
    "watermark in a corner": lambda image: add_watermark(image, (0.97, 0.97), "rd", 0.08, 255),
    "translucent watermark in the centre": lambda image: add_watermark(image, (0.5, 0.5), "mm", 0.16, 128),
    "opaque label in a corner": add_banner,
}


def draw_text_card(rng, index):
    """Draw one of three templates: a few words, a numbered label in small type, or a framed paragraph."""
    image = Image.new("RGB", (400, 300), "white")
    draw = ImageDraw.Draw(image)
    if index % 3 == 0:
        draw.text((200, 150), " ".join(rng.sample(WORDS, 4)), "black", ImageFont.load_default(24), "mm")
    elif index % 3 == 1:
        draw.text((20, 140), f"Card number {index}", "black", ImageFont.load_default(12))
    else:
        draw.rectangle((0, 0, 399, 299), outline="navy", width=12)
        lines = ["Special offer", *(" ".join(rng.sample(WORDS, 3)) for _ in range(2))]
        draw.multiline_text((40, 90), "\n".join(lines), "black", ImageFont.load_default(28))
    return reencode_image(image, 90)


def draw_product(rng, images):
    """Draw a centred cut-out of one of `images`, or a shape of one colour, on white."""
    image = Image.new("RGB", (400, 300), "white")
    width, height = rng.randint(80, 220), rng.randint(80, 220)
    mask = Image.new("L", (width, height))
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, width, height), rng.choice([0, 20, 110]), 255)
    content = images.pop().resize(mask.size) if rng.random() < 0.5 else tuple(rng.randrange(230) for _ in "rgb")
    image.paste(content, (200 - width // 2, 150 - height // 2), mask)
    return reencode_image(image, 90)


def generate_collections(directory, count, seed):
    rng = random.Random(seed)
    files = list_images(StoragePath.from_uri(directory))
    images = [load_image(file) for file in rng.sample(files, count)]
    textures = list(images)
    cards = (draw_text_card(rng, index) for index in rng.sample(range(10 * count), count))
    return {
        "images": images,
        "text cards": list({hash(card.tobytes()): card for card in cards}.values()),
        "products on white": [draw_product(rng, textures) for _ in range(count)],
        "synthetic scenes": [render_scene(generate_scene(rng)) for _ in range(count)],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--count", type=int, default=1000, help="images in each collection; half are indexed")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    half = arguments.count // 2
    for name, images in generate_collections(arguments.directory, arguments.count, arguments.seed).items():
        start = time.process_time()
        hashes = [compute_perceptual_hash(image) for image in images]
        milliseconds = (time.process_time() - start) * 1000 / len(images)
        index = DuplicateIndex(hashes[:half])
        false_count = np.sum(index.find_matches(hashes[half:]) >= 0)
        print(f"{name}: {false_count} of {len(hashes) - half} distinct images match; {milliseconds:.1f} ms a hash")
        originals = images[: half if name == "images" else half // 5]
        for transform_name, transform in TRANSFORMS.items() if name != "synthetic scenes" else ():
            matches = index.find_matches(
                [compute_perceptual_hash(reencode_image(transform(image))) for image in originals]
            )
            print(f"  {transform_name}: {np.mean(matches == np.arange(len(originals))):.1%}")
        if name == "images":
            entries, queries = (
                (part * 100_000)[:size] for part, size in ((hashes[:half], 5000), (hashes[half:], 100_000))
            )
            start = time.process_time()
            DuplicateIndex(entries).find_matches(queries)
            print(f"  100,000 queries against 5,000 entries, both repeated: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    main()
