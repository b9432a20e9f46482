"""Load the model that an address names, or build one for training."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import safe_open

from structclip.backbones.devices import get_default_device
from structclip.backbones.registry import load_backbone
from structclip.config.settings import Scoring, Settings
from structclip.errors import StructclipError
from structclip.graphs import Parser
from structclip.inference.addresses import locate_model
from structclip.inference.model import InferenceModel
from structclip.inference.serialization import read_model
from structclip.inputs.triple_packing import TriplePacker
from structclip.model.grounding import GroundingScorer, build_scorer
from structclip.model.kee import KnowledgeEncoder
from structclip.model.structure_clip import StructureClip
from structclip.model.word_vectors import WordEncoder
from structclip.storage import StoragePath


def load_model(address: str | StoragePath, device: str | None = None, scoring: Scoring | None = None) -> InferenceModel:
    """Load the model at any `address` that `structclip.load` takes onto `device` (by default a GPU, if usable).

    `scoring` defaults to `grounded` for a model that was trained with grounding, and otherwise to `global`.
    """
    source = locate_model(address)
    if source.model_directory:
        model = read_model(source.model_directory, source.name)
    else:
        model = InferenceModel(source.name, StructureClip(load_backbone(source.spec), None))
    model.network.to(device or get_default_device())
    return model if scoring is None else model.with_scoring(scoring)


def build_model(settings: Settings, parser: Parser | None = None, address: StoragePath | None = None) -> InferenceModel:
    """Return the model at `address`, by default `settings.clip`, on the CPU and with the parts that `settings` add.

    A new KEE, scorer or adapter is the same for a given seed. A model that has a KEE or a scorer keeps it, and its own
    parser in place of `parser`; `settings` must then come from `inherit_settings`.
    """
    loaded = load_model(address or settings.clip, "cpu")
    backbone, kee, triple_packer = loaded.backbone, loaded.network.kee, None
    if kee or loaded.network.grounding:
        parser, triple_packer = loaded.parser, loaded.text_packer.triples
    scorer = _prepare_scorer(loaded, settings)
    if kee is None and settings.kee.weight > 0:
        word_embeddings, tokenizer_json = _load_word_embeddings(settings.kee.words)
        with _use_seed(settings.train.seed):
            kee = KnowledgeEncoder(settings.kee, word_embeddings, backbone.embedding_dim).eval()
        triple_packer = TriplePacker(tokenizer_json, settings.kee.max_triples)
    if settings.lora.enabled:  # after the scorer, whose copy of the text tower gets no adapters
        from structclip.backbones.lora import add_adapters

        with _use_seed(settings.train.seed):
            add_adapters(backbone.module, settings.lora)
    return InferenceModel(settings.clip, StructureClip(backbone, kee, scorer), triple_packer, parser)


def _prepare_scorer(loaded: InferenceModel, settings: Settings) -> GroundingScorer | None:
    """Return the scorer of `loaded` or a new one, with word vectors that training doesn't change."""
    backbone, scorer, trains_text = loaded.backbone, loaded.network.grounding, not settings.train.lock_text
    if scorer:
        scorer.settings = settings.grounding
        if trains_text and scorer.word_encoder.backbone.module is backbone.module:
            scorer.word_encoder = WordEncoder.from_copy(backbone)
    elif settings.grounding.enabled:
        with _use_seed(settings.train.seed):
            scorer = build_scorer(backbone, settings.grounding, copy_text_tower=trains_text)
    if scorer is None and not settings.trains_encoders:
        raise StructclipError(
            f"nothing is left to train: {settings.clip} has no patch features, and both towers are locked"
        )
    return scorer


@contextmanager
def _use_seed(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def _load_word_embeddings(name: str) -> tuple[torch.Tensor, str]:
    """Return BERT's word embeddings and its tokenizer's JSON, without reading its layers."""
    from transformers.utils import cached_file

    try:
        weights, tokenizer = (str(cached_file(name, file)) for file in ("model.safetensors", "tokenizer.json"))
    except OSError as error:
        raise StructclipError(f"kee.words: cannot load {name}: {error}") from error
    with safe_open(weights, "pt") as tensors:
        key = next(key for key in tensors.keys() if key.endswith("word_embeddings.weight"))  # noqa: SIM118
        return tensors.get_tensor(key).float(), Path(tokenizer).read_text(encoding="utf-8")
