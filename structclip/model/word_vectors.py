"""Vectors for nouns, attributes and relations, from a text tower that is not trained."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from structclip.backbones.base import Backbone
from structclip.backbones.devices import to_device
from structclip.inputs.fact_packing import PackedFacts
from structclip.inputs.text_packing import TextPacker

# Each template with its neutral word. A word's vector is the difference between the two embeddings, which removes
# what all prompts of that template have in common.
_NOUN_PROMPT = ("a photo of a {}.", "object")
_ATTRIBUTE_PROMPT = ("a photo of a {} object.", "")
_RELATION_PROMPT = ("a photo of something {}.", "")
_PACKED_BATCH_SIZE, _PADDED_BATCH_SIZE = 512, 64
MAX_CACHED_PROMPTS = 2**15


class WordVectors(NamedTuple):
    """Each is float32 [words, dim], in the order of the word lists of a `PackedFacts`."""

    nouns: Tensor
    attributes: Tensor
    relations: Tensor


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

    def encode(self, facts: PackedFacts, device: torch.device) -> WordVectors:
        """Return the vectors of the words of `facts` on `device`."""
        word_lists = (facts.nouns, facts.attributes, facts.relation_words)
        templates = (_NOUN_PROMPT, _ATTRIBUTE_PROMPT, _RELATION_PROMPT)
        prompt_lists = [
            [template.format(word) for word in (neutral_word, *words)]
            for (template, neutral_word), words in zip(templates, word_lists, strict=True)
        ]
        embeddings = self._embed([prompt for prompts in prompt_lists for prompt in prompts], device)
        groups = to_device(embeddings.numpy(), device).split([len(prompts) for prompts in prompt_lists])
        return WordVectors(*(group[1:] - group[0] for group in groups))

    def get_cache(self) -> dict[str, Tensor]:
        """Return the cached embeddings by prompt, the oldest first.

        An embedding's rounding depends on the batch that it was computed in, so an exact resume needs this state.
        """
        return dict(self._cache)

    def set_cache(self, embeddings: Mapping[str, Tensor]) -> None:
        self._cache = dict(embeddings)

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
