"""Generate a synthetic dataset of colored shapes with true captions."""

from __future__ import annotations

import io
import itertools
import json
import math
import random
from dataclasses import dataclass

from PIL import Image, ImageDraw

from structclip.storage import StoragePath

IMAGE_SIZE = 224
COLORS = {
    "red": (220, 30, 30),
    "green": (20, 150, 50),
    "blue": (30, 70, 220),
    "yellow": (245, 205, 0),
    "purple": (135, 45, 175),
    "black": (20, 20, 20),
}
SHAPE_KINDS = ("circle", "square", "triangle", "star")

_CORNERS: dict[str, list[tuple[float, float]]] = {
    "square": [(-1, -1), (1, -1), (1, 1), (-1, 1)],
    "triangle": [(0, -1), (1, 1), (-1, 1)],
    "star": [
        (distance * math.sin(step * math.pi / 5), -distance * math.cos(step * math.pi / 5))
        for step, distance in enumerate((1, 0.45) * 5)
    ],
}
_OVERSAMPLING = 2
# Each shape stays in its own slot of a row or column, within this many pixels of the common axis.
_MAX_AXIS_DISTANCE = 8


@dataclass(frozen=True)
class Shape:
    """A filled shape, with its center and radius in pixels."""

    color: str
    kind: str
    x: int
    y: int
    radius: int

    def __str__(self) -> str:
        return f"a {self.color} {self.kind}"


@dataclass(frozen=True)
class SyntheticScene:
    """Shapes from top to bottom if `stacked`, else from left to right.

    No two have the same color or kind, so every swap makes a caption false.
    """

    shapes: tuple[Shape, ...]
    stacked: bool
    background: tuple[int, ...]


def generate_scenes(directory: StoragePath, count: int, seed: int) -> StoragePath:
    """Write `count` images and their caption file to `directory`, and return the caption file."""
    rng = random.Random(seed)
    lines = []
    for index in range(count):
        scene = generate_scene(rng)
        name = f"images/scene-{index:05d}.png"
        _write_if_changed(directory / name, _encode_png(scene))
        lines.append(json.dumps({"file_name": name, "captions": generate_captions(scene, rng)}) + "\n")
    captions = directory / "metadata.jsonl"
    _write_if_changed(captions, "".join(lines).encode())
    return captions


def generate_scene(rng: random.Random) -> SyntheticScene:
    """Return a random scene of two or three shapes."""
    count = rng.choice((2, 2, 3))
    stacked = rng.random() < 0.5
    slot_size = IMAGE_SIZE // count
    axis_offset = rng.randint(62, IMAGE_SIZE - 62)
    shapes = []
    for index, color, kind in zip(itertools.count(), rng.sample(list(COLORS), count), rng.sample(SHAPE_KINDS, count)):
        radius = rng.randint(slot_size * 3 // 10, slot_size // 2 - 5)
        along = index * slot_size + rng.randint(radius + 4, slot_size - radius - 4)
        across = axis_offset + rng.randint(-_MAX_AXIS_DISTANCE, _MAX_AXIS_DISTANCE)
        x, y = (across, along) if stacked else (along, across)
        shapes.append(Shape(color, kind, x, y, radius))
    gray = rng.randint(205, 245)
    return SyntheticScene(tuple(shapes), stacked, tuple(gray + rng.randint(-10, 10) for _ in "rgb"))


def generate_captions(scene: SyntheticScene, rng: random.Random) -> list[str]:
    """Return up to four captions that each state a spatial relation, and one that lists the shapes."""
    before, after = ("above", "below") if scene.stacked else ("to the left of", "to the right of")
    relations = []
    for first, second in itertools.combinations(scene.shapes, 2):
        relations += [f"{first} {before} {second}", f"{second} {after} {first}"]
    *first_names, last_name = map(str, rng.sample(scene.shapes, len(scene.shapes)))
    return [*rng.sample(relations, min(len(relations), 4)), f"{', '.join(first_names)} and {last_name}"]


def render_scene(scene: SyntheticScene) -> Image.Image:
    """Return `scene` as an anti-aliased RGB image of IMAGE_SIZE x IMAGE_SIZE pixels."""
    canvas = Image.new("RGB", (IMAGE_SIZE * _OVERSAMPLING,) * 2, scene.background)
    draw = ImageDraw.Draw(canvas)
    for shape in scene.shapes:
        x, y, radius = (value * _OVERSAMPLING for value in (shape.x, shape.y, shape.radius))
        fill = COLORS[shape.color]
        if shape.kind == "circle":
            draw.circle((x, y), radius, fill=fill)
        else:
            draw.polygon([(x + dx * radius, y + dy * radius) for dx, dy in _CORNERS[shape.kind]], fill=fill)
    return canvas.reduce(_OVERSAMPLING)


def _encode_png(scene: SyntheticScene) -> bytes:
    buffer = io.BytesIO()
    render_scene(scene).save(buffer, "PNG")
    return buffer.getvalue()


def _write_if_changed(file: StoragePath, data: bytes) -> None:
    """Rewriting an unchanged file would change its mtime, and with it the dataset's fingerprint."""
    if not file.exists() or file.read_bytes() != data:
        file.write_bytes(data)
