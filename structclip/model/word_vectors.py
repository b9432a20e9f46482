"""Vectors for nouns, attributes and counts, from a text tower that is not trained."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from structclip.backbones.base import Backbone
from structclip.backbones.devices import to_device
from structclip.inputs.fact_packing import Words
from structclip.inputs.facts import NUMBER_WORDS
from structclip.inputs.text_packing import TextPacker

# A word's vector is the difference between its prompt's embedding and that of the neutral prompt, which removes what
# all prompts have in common.
_NOUN_PROMPT, _ATTRIBUTE_PROMPT, _COUNT_PROMPT = "a photo of a {}.", "a photo of a {} object.", "a photo of {} {}."
_NEUTRAL_PROMPT = "a photo of a object."
_PACKED_BATCH_SIZE, _PADDED_BATCH_SIZE = 512, 64
MAX_CACHED_PROMPTS = 2**15


class WordVectors(NamedTuple):
    """Each is float32, in the order of a field of `Words`."""

    nouns: Tensor  # [words, dim]
    attributes: Tensor  # [words, dim]
    counted_nouns: Tensor  # [words * len(NUMBER_WORDS), dim]


class WordEncoder:
    """Embeds words through `backbone`'s text tower, and caches up to `MAX_CACHED_PROMPTS` embeddings on the CPU."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self._cache: dict[str, Tensor] = {}

    @classmethod
    def from_shared(cls, backbone: Backbone) -> WordEncoder:
        """Return an encoder that shares the text tower of `backbone`, but not its compilation."""
        return cls(type(backbone)(backbone.spec, backbone.module))

    @classmethod
    def from_copy(cls, backbone: Backbone) -> WordEncoder:
        """Return an encoder with its own copy of the text tower, which later training of `backbone` doesn't change."""
        module = copy.deepcopy(backbone.module, {id(backbone.module.visual): nn.Identity()})
        return cls(type(backbone)(backbone.spec, module.requires_grad_(False)))

    def encode(self, words: Words, device: torch.device) -> WordVectors:
        """Return the vectors of `words` on `device`."""
        prompts = [_NEUTRAL_PROMPT, *map(_NOUN_PROMPT.format, words.nouns)]
        prompts += map(_ATTRIBUTE_PROMPT.format, words.attributes)
        prompts += [_COUNT_PROMPT.format(number, noun) for noun in words.counted_nouns for number in NUMBER_WORDS]
        embeddings = to_device(self._embed(prompts, device).numpy(), device)
        bounds = [len(words.nouns), len(words.nouns) + len(words.attributes)]
        return WordVectors(*(embeddings[1:] - embeddings[0]).tensor_split(bounds))

    @torch.no_grad()
    def _embed(self, prompts: Sequence[str], device: torch.device) -> Tensor:
        # The cache is replaced and never modified, so that several threads can score at once.
        cache = self._cache
        if missing := sorted(set(prompts).difference(cache)):
            backbone, cache = self.backbone, dict(cache)
            pack_texts = TextPacker(backbone.shares_prefixes, backbone.tokenizer.context_length, None)
            batch_size = _PACKED_BATCH_SIZE if backbone.shares_prefixes else _PADDED_BATCH_SIZE
            backbone.module.to(device)
            for start in range(0, len(missing), batch_size):
                batch = missing[start : start + batch_size]
                tokens = to_device(pack_texts(backbone.tokenizer(batch), []).tokens, device)
                cache.update(zip(batch, backbone.encode_texts(tokens).cpu(), strict=True))
            is_full = len(cache) > MAX_CACHED_PROMPTS
            self._cache = dict(list(cache.items())[-MAX_CACHED_PROMPTS:]) if is_full else cache
        return torch.stack([cache[prompt] for prompt in prompts])
