"""One training step, ours beside open_clip's, on random weights and synthetic captions. Runs on a bare GPU box.

python -m benchmarks.step --images 512 --peak-tflops 989
"""

from __future__ import annotations

import argparse
import random
import time
from collections.abc import Callable, Sequence
from statistics import median

import numpy as np
import open_clip
import torch
from tokenizers import BertWordPieceTokenizer
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.flop_counter import FlopCounterMode

from structclip.backbones.clip import ClipBackbone
from structclip.backbones.spec import BackboneSpec
from structclip.config.settings import (
    BatchSettings,
    GroundingSettings,
    KeeSettings,
    RuntimeSettings,
    Settings,
    TrainSettings,
)
from structclip.data.collation import TextExample, TrainingExample, collate
from structclip.inputs.images import ImageInputs
from structclip.inputs.text_packing import TextPacker
from structclip.inputs.triple_packing import TriplePacker
from structclip.model.kee import KnowledgeEncoder
from structclip.model.structure_clip import StructureClip
from structclip.training.losses import build_loss
from structclip.training.train_step import GradCacheTrainStep

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def measure_seconds(work: Callable[[], object]) -> float:
    """On a GPU, the mean of several calls: in training, too, the host runs ahead of it."""
    calls = 10 if DEVICE.type == "cuda" else 1
    start = time.perf_counter()
    for _ in range(calls):
        work()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


class OpenClipStep:
    """open_clip's model with NegCLIP's loss, at its best: compiled, our precision and optimizer, inputs in memory.

    `clip` must have been created with `force_custom_text`, the text tower that accepts fewer than 77 tokens.
    """

    def __init__(self, clip, precision: str, lock_image: bool) -> None:
        if lock_image:
            clip.lock_image_tower()
        self._clip = clip.to(DEVICE).train()
        self._bf16 = precision == "bf16"
        for module in clip.modules():
            if hasattr(module, "use_sdpa"):
                # Its unfused attention is the faster one for bf16 on a CPU.
                module.use_sdpa = not (self._bf16 and DEVICE.type == "cpu")
        self._optimizer = torch.optim.AdamW([p for p in clip.parameters() if p.requires_grad], 5e-6, fused=True)
        # On a CPU, each of the shapes of bucketed text would take minutes to compile.
        self._forward = torch.compile(clip, dynamic=DEVICE.type == "cpu" or None)

    def __call__(self, images: torch.Tensor, captions_then_negatives: torch.Tensor) -> None:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=self._bf16):
            image_features, text_features, scale = self._forward(images, captions_then_negatives)
            logits = scale * image_features @ text_features.T
            labels = torch.arange(len(images), device=DEVICE)
            loss = (F.cross_entropy(logits, labels) + F.cross_entropy(logits[:, : len(images)].T, labels)) / 2
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()


def pad_to_longest(sequences: Sequence[Sequence[int]]) -> torch.Tensor:
    """Shortened text, as open_clip's `variable_text` collates it."""
    return pad_sequence([torch.tensor(tokens) for tokens in sequences], batch_first=True).to(DEVICE)


def generate_example(generator: random.Random, size: int) -> TrainingExample:
    """As long as a COCO caption, with three triples and two words swapped. Unlike real ones, none share a start."""
    words = [generator.randrange(1000, 40000) for _ in range(generator.randint(8, 15))]
    swapped, (first, second) = list(words), generator.sample(range(len(words)), 2)
    swapped[first], swapped[second] = words[second], words[first]
    texts = [TextExample((49406, *tokens, 49407), [("word", "word", "word")] * 3) for tokens in (words, swapped)]
    pixels = np.frombuffer(generator.randbytes(size * size * 3), np.uint8).reshape(size, size, 3)
    return TrainingExample(generator.getrandbits(62), ImageInputs(pixels), [[*texts]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", default="ViT-B-32-quickgelu")
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peak-tflops", type=float, help="the device's dense peak at this precision")
    options = parser.parse_args()

    count, kee = options.images, KeeSettings(layers=6, width=768, output="normalised")
    batch_settings = BatchSettings(images=count, captions=1, negatives=1, positives=0)
    settings = Settings(
        kee=kee,
        grounding=GroundingSettings(enabled=False),
        batch=batch_settings,
        train=TrainSettings(lock_image=False),
        runtime=RuntimeSettings(chunk_images=count),
    )
    clip = open_clip.create_model(options.architecture).eval()
    spec = BackboneSpec(
        options.architecture, None, open_clip.get_model_config(options.architecture), clip.visual.preprocess_cfg
    )
    network = StructureClip(ClipBackbone(spec, clip), KnowledgeEncoder(kee, torch.randn(5, 768), clip.embed_dim))
    ours = GradCacheTrainStep(network.to(DEVICE), build_loss(settings), settings, compiled=DEVICE.type == "cuda")
    peer = OpenClipStep(open_clip.create_model(options.architecture, force_custom_text=True), ours.precision, False)

    generator, size = random.Random(0), clip.visual.image_size[0]
    examples = [generate_example(generator, size) for _ in range(count)]
    pieces = BertWordPieceTokenizer({word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "word"])})
    batch = collate(examples, (count, 1, 2), count, TextPacker(True, 77, TriplePacker(pieces.to_str(), 6)))
    tokens = [example.texts[0][slot].tokens for slot in (0, 1) for example in examples]
    inputs = (
        torch.randn(count, 3, size, size, device=DEVICE),
        pad_to_longest(tokens),
    )

    rounds = [
        (measure_seconds(lambda: peer(*inputs)), measure_seconds(lambda: ours(batch)))
        for _ in range(options.repeats + 2)
    ][2:]
    theirs, own = (median(times) for times in zip(*rounds, strict=True))
    print(f"{DEVICE.type}, {ours.precision}")
    print(f"open_clip {count / theirs:.1f} pairs/s, structclip {count / own:.1f}: {theirs / own:.2f}x")
    network.backbone.run_blocks.compiled = False
    with FlopCounterMode(display=False) as counter:
        ours.compute_gradients(batch)
    tflops = counter.get_total_flops() / own / 1e12
    print(
        f"{tflops:.2f} TFLOP/s" + (f", {tflops / options.peak_tflops:.0%} of the peak" if options.peak_tflops else "")
    )


if __name__ == "__main__":
    main()
