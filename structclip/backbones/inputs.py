"""Resize images and tokenize text for a backbone. Prepare and inference share this code."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL import Image
from torchvision.transforms import Compose

from structclip.backbones.spec import BackboneSpec, write_config_file

Tokens = tuple[int, ...]


def build_resize_transform(spec: BackboneSpec) -> Callable[[Image.Image], np.ndarray]:
    """Return open_clip's resize and crop, from an image to uint8 [height, width, 3], without normalization."""
    steps = image_transform_v2(PreprocessCfg(**spec.preprocess), is_train=False).transforms
    resize = Compose(steps[:-2])
    return lambda image: np.asarray(resize(image))


class Tokenizer:
    """open_clip's tokens. CLIP's own tokenizer gives them without padding, and from a cache of words."""

    def __init__(self, spec: BackboneSpec) -> None:
        self.open_clip = _load_tokenizer(spec)
        self.context_length: int = self.open_clip.context_length
        self._caches_words = isinstance(self.open_clip, open_clip.SimpleTokenizer) and not spec.input_spec["tokenizer"]
        self._encode_word = functools.lru_cache(maxsize=2**17)(self._encode)

    def __call__(self, texts: Sequence[str]) -> list[Tokens]:
        """Return the token ids of each text, truncated to the context."""
        if not self._caches_words:
            return [tuple(row) for row in self.open_clip(list(texts)).tolist()]
        start, end = self.open_clip.sot_token_id, self.open_clip.eot_token_id
        return [(start, *self._encode_text(text)[: self.context_length - 2], end) for text in texts]

    def is_truncated(self, text: str) -> bool:
        """Return whether `text` is longer than the context."""
        if self._caches_words:
            return len(self._encode_text(text)) > self.context_length - 2
        longer = self.open_clip([text, text + " more"])
        return bool((longer[0] == longer[1]).all())

    def _encode_text(self, text: str) -> list[int]:
        # Cleaning leaves such text alone, and no token spans a space.
        if text.isascii() and text.isprintable() and "&" not in text:
            return list(itertools.chain.from_iterable(map(self._encode_word, text.split())))
        return self._encode(text)

    def _encode(self, text: str) -> list[int]:
        return self.open_clip.encode(text, add_special_tokens=False)


def save_input_files(spec: BackboneSpec, tokenizer: Tokenizer, directory: Path) -> None:
    """Write all of open_clip's directory layout except the weights."""
    write_config_file(directory, spec.model_config, spec.preprocess)
    if hasattr(tokenizer.open_clip, "save_pretrained"):
        tokenizer.open_clip.save_pretrained(directory)


def embed_tokenizer(spec: BackboneSpec) -> BackboneSpec:
    """Return `spec` with the content of its tokenizer's files, for a process that can't see its directory."""
    if not spec.architecture.startswith("local-dir:"):
        return spec
    with tempfile.TemporaryDirectory() as directory:
        save_input_files(spec, Tokenizer(spec), Path(directory))
        files = {file.name: file.read_bytes() for file in Path(directory).iterdir() if file.is_file()}
    return dataclasses.replace(spec, tokenizer_files=files)


def _load_tokenizer(spec: BackboneSpec) -> Any:
    options = {}
    if (spec.input_spec["tokenizer"].get("hf_tokenizer_name") or "").startswith("timm/"):
        from transformers import PreTrainedConfig

        # These repositories have no config.json. transformers would request it, which fails through some mirrors.
        options["config"] = PreTrainedConfig()
    if spec.tokenizer_files is None:
        return open_clip.get_tokenizer(spec.architecture, **options)
    with tempfile.TemporaryDirectory() as directory:
        for name, content in spec.tokenizer_files.items():
            Path(directory, name).write_bytes(content)
        return open_clip.get_tokenizer(f"local-dir:{directory}", **options)
