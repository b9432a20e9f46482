"""Prepare beside SceneGraphParser: its text work on one core, and the whole command with open_clip's preprocessing."""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from threadpoolctl import threadpool_limits

from benchmarks.step import measure_seconds
from benchmarks.training import run_structclip
from structclip.backbones.spec import BackboneSpec
from structclip.config.settings import PrepareSettings
from structclip.shards.texts import CaptionPreprocessor
from structclip.sources import CaptionedImage, open_source

_IMAGES_PER_ROUND = 256
IMAGE_COUNTS = {(640, 480): 8000, (4000, 3000): 1500}
_DISTINCT_IMAGES, _TILE_SIZE = 20, (320, 240)
# The peer writes nothing, and uses every core.
_PEER = """
import json, multiprocessing, sys
import open_clip, sng_parser, torch
from PIL import Image
torch.set_num_threads(1)
parser, transform = sng_parser.Parser("spacy", model="en_core_web_sm"), open_clip.image_transform(224, is_train=False)
tokenizer = open_clip.get_tokenizer("ViT-B-32")
def process(line):
    row = json.loads(line)
    transform(Image.open(row["image"])), tokenizer(row["captions"]), [parser.parse(text) for text in row["captions"]]
with multiprocessing.get_context("fork").Pool() as pool:
    pool.map(process, open(sys.argv[1]).readlines())
"""


def compare_with_scene_graph_parser(data: Path, repeats: int) -> list[tuple[float, float]]:
    """Captions/s. Ours makes graphs, the default kinds of negative, positives and tokens. No caption is timed twice."""
    import sng_parser

    peer, ours = (
        sng_parser.Parser("spacy", model="en_core_web_sm"),
        CaptionPreprocessor(BackboneSpec.from_name("openai"), PrepareSettings()),
    )
    images = [record.captions for record in open_source(str(data)).read() if isinstance(record, CaptionedImage)]
    rounds = []
    with threadpool_limits(1):
        for start in range(0, (repeats + 1) * _IMAGES_PER_ROUND, _IMAGES_PER_ROUND):
            selected = images[start : start + _IMAGES_PER_ROUND]
            texts = [caption.text for captions in selected for caption in captions]
            started_at = time.process_time()
            for text in texts:
                peer.parse(text)
            peer_finished_at = time.process_time()
            ours(selected)
            rounds.append(
                (len(texts) / (peer_finished_at - started_at), len(texts) / (time.process_time() - peer_finished_at))
            )
    return rounds[1:]


def compare_whole_command(data: Path, size: tuple[int, int], repeats: int) -> list[tuple[float, float]]:
    """Images/s, start-up included, on JPEG mosaics of `size` that are made of the photographs in `data`."""
    records = [record for record in open_source(str(data)).read() if isinstance(record, CaptionedImage)]
    generator, count = random.Random(0), IMAGE_COUNTS[size]
    with tempfile.TemporaryDirectory() as temp_directory:
        file, rows = Path(temp_directory, "captions.jsonl"), []
        for index, record in enumerate(records[:count]):
            path = file.with_name(f"{index}.jpg")
            if index < _DISTINCT_IMAGES:
                mosaic = Image.new("RGB", size)
                for left in range(0, size[0], _TILE_SIZE[0]):
                    for top in range(0, size[1], _TILE_SIZE[1]):
                        tile = Image.open(generator.choice(records).image.location.path)
                        mosaic.paste(tile.resize(_TILE_SIZE), (left, top))
                mosaic.save(path, quality=90)
            else:
                os.link(file.with_name(f"{index % _DISTINCT_IMAGES}.jpg"), path)
            rows.append({"image": str(path), "captions": [caption.text for caption in record.captions]})
        file.write_text("\n".join(map(json.dumps, rows)))

        def run_ours() -> None:
            run_structclip("prepare", "--data", file, "--out", tempfile.mkdtemp(dir=temp_directory))

        def run_peer() -> None:
            subprocess.run([sys.executable, "-c", _PEER, file], check=True, capture_output=True)

        return [(count / measure_seconds(run_peer), count / measure_seconds(run_ours)) for _ in range(repeats)]
