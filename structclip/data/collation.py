"""Collate examples into one worker's batch. Its fields are NumPy arrays here, and tensors on the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from structclip.fingerprints import compute_content_id
from structclip.inputs.facts import Label
from structclip.inputs.images import ImageInputs
from structclip.inputs.text_packing import PackedTexts, TextPacker


class TextExample(NamedTuple):
    tokens: tuple[int, ...]
    triples: Sequence[Sequence[str]]
    text: str = ""


class TrainingExample(NamedTuple):
    image_id: int
    image: ImageInputs
    texts: list[list[TextExample | None]]  # for each caption, its slots: itself, its positives, its negatives
    labels: Sequence[Label] = ()  # of all captions, also those that this step did not sample


class MicroBatch(NamedTuple):
    """The images of one forward pass, with all slots of their texts in row-major order."""

    images: ImageInputs
    texts: PackedTexts | None  # None if no encoder is trained


class Batch(NamedTuple):
    """The ids have the same shape on every worker. An id of 0 marks padding."""

    micro_batches: list[MicroBatch]
    image_ids: Any  # [images]
    text_ids: Any  # [images, captions, slots]
    labels: list[Any] | None = None  # for the grounding head, the `PhraseLabels` of each group of images


def collate(
    examples: Sequence[TrainingExample],
    shape: tuple[int, int, int],
    micro_batch_size: int,
    pack_texts: TextPacker | None,
) -> Batch:
    """Return `examples` as micro-batches of at most `micro_batch_size` images. `shape` is that of `text_ids`."""
    _, caption_count, slot_count = shape
    image_ids, text_ids = np.zeros(shape[0], np.int64), np.zeros(shape, np.int64)
    micro_batches = []
    for start in range(0, len(examples), micro_batch_size):
        selected = examples[start : start + micro_batch_size]
        texts: list[TextExample] = []
        for row, example in enumerate(selected, start):
            image_ids[row] = example.image_id
            first_caption = example.texts[0][0]
            assert first_caption
            # Padding repeats tokens that are present anyway, which costs nothing in a prefix tree.
            slots = [TextExample(first_caption.tokens, ())] * (caption_count * slot_count)
            for caption, caption_slots in enumerate(example.texts):
                for slot, text in enumerate(caption_slots):
                    if text:
                        slots[caption * slot_count + slot] = text
                        text_ids[row, caption, slot] = compute_content_id(np.array(text.tokens, np.int32).tobytes())
            texts += slots
        columns = zip(*(example.image for example in selected), strict=True)
        images = ImageInputs(*(None if column[0] is None else np.stack(column) for column in columns))
        packed = pack_texts([text.tokens for text in texts], [text.triples for text in texts]) if pack_texts else None
        micro_batches.append(MicroBatch(images, packed))
    return Batch(micro_batches, image_ids, text_ids)
