"""The facts of a training batch, encoded as JSON bytes so that they travel through Arrow and between ranks."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from structclip.data.collation import TrainingExample
from structclip.inputs.facts import EntityPhrase, Fact, Facts, extract_facts

if TYPE_CHECKING:
    from structclip.graphs import Parser


class BatchFacts(NamedTuple):
    """Padding rows have no facts."""

    images: list[Facts]  # for each image, those of its captions
    texts: list[Facts] | None  # for each text slot in row-major order; None in a step that embeds no text

    def encode(self) -> np.ndarray:
        return np.frombuffer(json.dumps(self).encode(), np.uint8)

    @classmethod
    def decode(cls, encoded_batches: Sequence[np.ndarray]) -> BatchFacts:
        """Decode and concatenate the local batches of one step."""
        images: list[Facts] = []
        texts: list[Facts] = []
        for encoded in encoded_batches:
            image_rows, text_rows = json.loads(encoded.tobytes())
            images += map(_decode_facts, image_rows)
            texts += map(_decode_facts, text_rows or ())
        return cls(images, texts or None)


def build_batch_facts(
    examples: Sequence[TrainingExample], shape: tuple[int, int, int], parser: Parser, with_texts: bool
) -> BatchFacts:
    """Parse the captions of `examples` and, if `with_texts`, their sampled texts. `shape` is that of `text_ids`."""
    image_count, caption_count, slot_count = shape
    texts_by_slot = {
        (row * caption_count + caption) * slot_count + slot: text.text
        for row, example in enumerate(examples if with_texts else ())
        for caption, slots in enumerate(example.texts)
        for slot, text in enumerate(slots)
        if text
    }
    distinct = list(
        dict.fromkeys([*(text for example in examples for text in example.captions), *texts_by_slot.values()])
    )
    facts = dict(zip(distinct, map(extract_facts, parser.parse(distinct)), strict=True))
    images = [tuple(dict.fromkeys(fact for text in example.captions for fact in facts[text])) for example in examples]
    images += [()] * (image_count - len(images))
    if not with_texts:
        return BatchFacts(images, None)
    slots = range(image_count * caption_count * slot_count)
    return BatchFacts(images, [facts[texts_by_slot[slot]] if slot in texts_by_slot else () for slot in slots])


def _decode_facts(rows: list[Any]) -> Facts:
    return tuple(
        Fact(kind, _decode_entity(head), name, tail and _decode_entity(tail), negated)
        for kind, head, name, tail, negated in rows
    )


def _decode_entity(row: list[Any]) -> EntityPhrase:
    return EntityPhrase(row[0], tuple(row[1]))
