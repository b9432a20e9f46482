import numpy as np
import pytest
from PIL import Image

import structclip


@pytest.fixture(scope="package")
def model(tiny_clip):
    return structclip.load(tiny_clip, "cpu", "grounded")


@pytest.fixture
def write_image():
    def write(file, seed):
        file.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 255, (4, 4, 3), np.uint8)
        Image.fromarray(pixels).resize((40 + seed, 40)).save(file)

    return write


@pytest.fixture
def image_directory(tmp_path, write_image):
    for seed, name in enumerate(["0.png", "1.png", "2.png", "it's/3.png", "it's/4.png"]):
        write_image(tmp_path / "images" / name, seed)
    return tmp_path / "images"
