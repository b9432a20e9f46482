"""A model as users hold it: strings and images in; embeddings and scores out."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from structclip.backbones.base import Backbone
from structclip.backbones.devices import to_device
from structclip.backbones.precision import autocast
from structclip.config.settings import GroundingSettings, Scoring
from structclip.errors import StructclipError
from structclip.graphs import Parser, SceneGraph
from structclip.inference.explanation import Explanation, explain_score
from structclip.inference.image_inputs import ImageLike, is_image_collection, load_image_input
from structclip.inputs.facts import extract_facts
from structclip.inputs.images import ImageInputs
from structclip.inputs.text_packing import TextPacker
from structclip.inputs.triple_packing import TriplePacker
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.grounding import build_scorer
from structclip.model.structure_clip import StructureClip

_IMAGE_BATCH_SIZE = 32
_TEXT_BATCH_SIZE = 256
# Stands for a caption that only negates, such as "no people".
_NEUTRAL_CAPTION = "a photo."


class InferenceModel:
    """Embeddings are unit-length float32 tensors on the CPU, with one row for each input."""

    def __init__(
        self, name: str, network: StructureClip, triple_packer: TriplePacker | None = None, parser: Parser | None = None
    ) -> None:
        self.name = name
        self.network = network
        self._triple_packer = triple_packer
        self._parser = parser

    @property
    def backbone(self) -> Backbone:
        return self.network.backbone

    @functools.cached_property
    def text_packer(self) -> TextPacker:
        return TextPacker(self.backbone.shares_prefixes, self.backbone.tokenizer.context_length, self._triple_packer)

    @functools.cached_property
    def parser(self) -> Parser:
        """The parser that the model was trained with, or else the installed one."""
        return self._parser or Parser()

    @property
    def scoring(self) -> Scoring:
        """`global` if `score` is the cosine, or `grounded` if it also has the terms of the scene graph."""
        return "grounded" if self.network.grounding else "global"

    @property
    def image_fingerprint(self) -> str:
        """Equal for two models exactly when their image towers and preprocessing are."""
        return self.backbone.compute_image_fingerprint()

    def encode_image(self, images: ImageLike | Iterable[ImageLike], batch_size: int = _IMAGE_BATCH_SIZE) -> Tensor:
        """Return the embeddings [images, dim] of paths, S3 URIs, files' bytes, PIL images or uint8 arrays."""
        return self.with_scoring("global").extract_image_features(images, batch_size).embeddings

    def encode_text(self, captions: str | Iterable[str], batch_size: int = _TEXT_BATCH_SIZE) -> Tensor:
        """Return the embeddings [captions, dim]."""
        return self.with_scoring("global").extract_text_features(captions, batch_size).embeddings

    def score(
        self, images: ImageLike | Iterable[ImageLike], captions: str | Iterable[str], batch_size: int | None = None
    ) -> Tensor:
        """Return the similarities [images, captions], or [captions] for one image that is not in a list.

        `batch_size` applies to both the images and the captions.
        """
        sizes = (_IMAGE_BATCH_SIZE, _TEXT_BATCH_SIZE) if batch_size is None else (batch_size, batch_size)
        scores = self.compute_similarity(
            self.extract_image_features(images, sizes[0]), self.extract_text_features(captions, sizes[1])
        )
        return scores if is_image_collection(images) else scores[0]

    @torch.no_grad()
    def extract_image_features(
        self, images: ImageLike | Iterable[ImageLike], batch_size: int = _IMAGE_BATCH_SIZE, precision: str = "fp32"
    ) -> ImageFeatures:
        """Return all that `compute_similarity` needs of `images`, on the CPU. An iterator is read a batch at a time."""
        _check_batch_size(batch_size)
        inputs = enumerate(images) if is_image_collection(images) else [(None, images)]
        pixels = (self.backbone.preprocess(load_image_input(image, index)) for index, image in inputs)
        batches = []
        while batch := list(itertools.islice(pixels, batch_size)):
            on_device = to_device(ImageInputs(np.stack(batch)), self.network.device)
            with autocast(precision, self.network.device):
                batches.append(self.network.encode_images(on_device).to("cpu"))
        return ImageFeatures.concatenate(batches or [ImageFeatures(torch.empty(0, self.backbone.embedding_dim))])

    @torch.no_grad()
    def extract_text_features(self, captions: str | Iterable[str], batch_size: int = _TEXT_BATCH_SIZE) -> TextFeatures:
        """Return all that `compute_similarity` needs of `captions`, on the CPU."""
        _check_batch_size(batch_size)
        texts = [captions] if isinstance(captions, str) else list(captions)
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise StructclipError(f"captions[{index}] must be a string, not {type(text).__name__}")
        if not texts:
            return TextFeatures(torch.empty(0, self.backbone.embedding_dim))
        # Sorted, so that captions with a common prefix are in the same batch.
        distinct = sorted(set(texts), key=lambda text: (text.lower(), text))
        batches = []
        for start in range(0, len(distinct), batch_size):
            batches.append(self._extract_text_batch(distinct[start : start + batch_size]))
        rows = {text: row for row, text in enumerate(distinct)}
        return TextFeatures.concatenate(batches).select(np.array([rows[text] for text in texts]))

    @torch.no_grad()
    def compute_similarity(self, images: ImageFeatures, texts: TextFeatures, paired: bool = False) -> Tensor:
        """Return the scores [images, texts] on the CPU, or with `paired` those of image i with text i."""
        device = self.network.device
        on_device = ImageFeatures(images.embeddings.to(device), images.patches)  # the patches move a block at a time
        return self.network.compute_similarity(on_device, texts.to(device), paired).cpu()

    def explain(self, image: ImageLike, captions: str | Iterable[str]) -> list[Explanation]:
        """Return, for each caption, the terms of its grounded score and where its entities are in `image`."""
        if self.network.grounding is None:
            raise StructclipError(f"{self.name} is scored globally, which has no terms to explain")
        texts, decoded = [captions] if isinstance(captions, str) else list(captions), load_image_input(image)
        image_features, text_features = self.extract_image_features(decoded), self.extract_text_features(texts)
        pixels = self.backbone.preprocess(decoded)
        return [
            explain_score(
                self.network.grounding, image_features, text_features.select(slice(row, row + 1)), text, pixels
            )
            for row, text in enumerate(texts)
        ]

    def with_scoring(self, scoring: Scoring) -> InferenceModel:
        """Return a model with this one's weights and the given `scoring`.

        A model that was trained without grounding gets the untrained terms. If its backbone has no patch features, a
        warning says so and the result scores globally.
        """
        if scoring not in get_args(Scoring):
            raise StructclipError(f"scoring must be global or grounded, not {scoring!r}")
        if scoring == self.scoring:
            return self
        scorer = build_scorer(self.backbone, GroundingSettings(head=False)) if scoring == "grounded" else None
        network = StructureClip(self.backbone, self.network.kee, scorer and scorer.to(self.network.device))
        parser = self.parser if self.network.kee else self._parser
        return InferenceModel(self.name, network, self._triple_packer, parser)

    def without_kee(self) -> InferenceModel:
        """Return CLIP's towers alone, scored globally and sharing this model's weights."""
        return InferenceModel(self.name, StructureClip(self.backbone, None))

    def _extract_text_batch(self, texts: list[str]) -> TextFeatures:
        network, facts = self.network, None
        graphs = self.parser.parse(texts) if network.kee or network.grounding else []
        if network.grounding:
            facts = [extract_facts(graph) for graph in graphs]
            if network.grounding.settings.negation:
                graphs = self._remove_negation(graphs)
                texts = [graph.caption for graph in graphs]
        triples = [graph.triples for graph in graphs] if network.kee else []
        packed = to_device(self.text_packer(self.backbone.tokenizer(texts), triples), network.device)
        return TextFeatures(network.encode_texts(packed).embeddings.cpu(), facts)

    def _remove_negation(self, graphs: Sequence[SceneGraph]) -> list[SceneGraph]:
        """The cosine of "a man without a hat" favors hats, so it is taken of "a man", and a term penalizes the hat."""
        captions = [graph.affirmative_caption or _NEUTRAL_CAPTION for graph in graphs if graph.negated_spans]
        affirmative_graphs = iter(self.parser.parse(captions))
        return [next(affirmative_graphs) if graph.negated_spans else graph for graph in graphs]


def _check_batch_size(batch_size: int) -> None:
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise StructclipError(f"batch_size must be a positive integer, not {batch_size!r}")
