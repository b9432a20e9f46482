"""Sample the captions, positives and negatives of an image for one step, differently in each epoch."""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from structclip.config.settings import BatchSettings
from structclip.shards.schema import CAPTION, POSITIVE


def sample_texts(
    caption_indices: Sequence[int], kinds: Sequence[str], settings: BatchSettings, seed: str, caption_group: int
) -> list[list[int | None]]:
    """Return the slots of each caption in `caption_group`: itself, its positives, then its negatives.

    `caption_indices` and `kinds` describe each of the image's texts, and the result holds indices into them. None
    pads a slot for which the caption has no text. `seed` identifies the run, the epoch and the image.
    """
    texts_by_caption = defaultdict(list)
    for index, caption in enumerate(caption_indices):
        texts_by_caption[caption].append(index)
    order = random.Random(seed).sample(sorted(texts_by_caption), len(texts_by_caption))
    generator = random.Random(f"{seed}/{caption_group}")

    sampled = []
    for caption in order[caption_group * settings.captions : (caption_group + 1) * settings.captions]:
        texts = texts_by_caption[caption]
        positives = [text for text in texts if kinds[text] == POSITIVE]
        generator.shuffle(positives)
        # A kind's weight is divided among its negatives. The smallest exponential keys are a weighted sample.
        kind_counts = Counter(kinds[text] for text in texts)
        negatives = sorted(
            (text for text in texts if settings.kinds.get(kinds[text])),
            key=lambda text: generator.expovariate(settings.kinds[kinds[text]] / kind_counts[kinds[text]]),
        )
        original = next(text for text in texts if kinds[text] == CAPTION)
        sampled.append(
            [original, *_pad_slots(positives, settings.positives), *_pad_slots(negatives, settings.negatives)]
        )
    return sampled


def _pad_slots(texts: list[int], slot_count: int) -> list[int | None]:
    return [*texts, *[None] * slot_count][:slot_count]
