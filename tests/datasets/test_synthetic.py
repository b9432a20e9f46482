import re

import numpy as np

from structclip.datasets.synthetic import COLORS, generate_scenes
from structclip.images import decode_image
from structclip.sources import open_source
from structclip.storage import StoragePath

FILL_RATIOS = {"square": 1, "circle": 0.785, "triangle": 0.5, "star": 0.385}
RELATION_PATTERN = re.compile(r"a (\w+) \w+ (above|below|to the left of|to the right of) a (\w+) \w+")


def detect_shapes(image):
    """Return each color's shape and box, from the pixels alone."""
    detected = {}
    for color, value in COLORS.items():
        rows, columns = np.nonzero((np.asarray(image) == value).all(-1))
        if len(rows):
            fill_ratio = len(rows) / ((np.ptp(rows) + 1) * (np.ptp(columns) + 1))
            shape = min(FILL_RATIOS, key=lambda name: abs(FILL_RATIOS[name] - fill_ratio))
            detected[color] = (shape, rows, columns)
    return detected


def test_every_caption_is_true_of_the_pixels_and_every_swap_false(tmp_path, read_source):
    records = read_source(generate_scenes(StoragePath.from_uri(tmp_path), 60, seed=1)).records
    assert len({record.image.read() for record in records}) == 60
    for record in records:
        detected = detect_shapes(decode_image(record.image.read()))
        assert len({shape for shape, _, _ in detected.values()}) == len(detected) in (2, 3)
        assert 3 <= len(set(record.captions)) <= 5
        for caption in record.captions:
            assert all(detected[color][0] == shape for color, shape in re.findall(r"\ba (\w+) (\w+)", caption.text))
            if match := RELATION_PATTERN.fullmatch(caption.text):
                first, relation, second = match.groups()
                if relation in ("below", "to the right of"):
                    first, second = second, first
                axis = 1 if relation in ("above", "below") else 2
                assert detected[first][axis].max() < detected[second][axis].min()


def test_a_seed_gives_the_same_bytes_and_regenerating_changes_nothing(tmp_path):
    def generate_files(directory, seed):
        captions = generate_scenes(StoragePath.from_uri(tmp_path / directory), 5, seed)
        return [file.read_bytes() for file in captions.parent.list_files(recursive=True)], open_source(str(captions))

    files, source = generate_files("a", 0)
    fingerprint = source.compute_fingerprint()
    assert generate_files("b", 0)[0] == files != generate_files("c", 1)[0]
    assert generate_files("a", 0)[1].compute_fingerprint() == fingerprint
