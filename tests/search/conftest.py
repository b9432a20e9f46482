import json

import numpy as np
import pytest
from PIL import Image

import structclip
from structclip.cli.main import main


@pytest.fixture(scope="package")
def model(tiny_clip):
    return structclip.load(tiny_clip, "cpu", "grounded")


@pytest.fixture(scope="package")
def write_image():
    def write(file, seed):
        """All BMP files have one size."""
        file.parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(seed).integers(0, 255, (4, 4, 3), np.uint8)
        Image.fromarray(pixels).resize((48, 40)).save(file)

    return write


@pytest.fixture
def image_directory(tmp_path, write_image):
    for seed, name in enumerate(["0.png", "1.png", "2.png", "it's/3.png", "it's/4.png"]):
        write_image(tmp_path / "images" / name, seed)
    return tmp_path / "images"


@pytest.fixture
def run_command(model, capsys, monkeypatch):
    """Return the JSON that a command prints, or None if it fails, and its stderr."""
    monkeypatch.setattr("structclip.search.index.load_model", lambda _: model)

    def run(command, *arguments):
        try:
            main([command, "--model", model.name, *map(str, arguments), "--json"])
        except SystemExit:
            return None, capsys.readouterr().err
        output = capsys.readouterr()
        return json.loads(output.out), output.err

    return run
