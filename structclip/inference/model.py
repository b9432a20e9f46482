"""A model as users call it: strings and images in; embeddings and scores out."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable
from typing import Any, get_args

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from structclip.backbones.base import Backbone
from structclip.backbones.devices import to_device
from structclip.backbones.precision import autocast
from structclip.config.settings import GroundingSettings, Scoring
from structclip.errors import StructclipError
from structclip.graphs import Parser
from structclip.inference.explanation import Explanation, Match, match_images
from structclip.inference.image_inputs import ImageLike, is_image_collection, load_image_input
from structclip.inputs.facts import parse_facts
from structclip.inputs.images import ImageInputs
from structclip.inputs.text_packing import TextPacker
from structclip.inputs.triple_packing import TriplePacker
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.grounding import build_scorer
from structclip.model.structure_clip import StructureClip
from structclip.storage import map_concurrently

_IMAGE_BATCH_SIZE = 32
_TEXT_BATCH_SIZE = 256
# Up to this ratio of aspect ratios, a center crop loses at most a fifth of a patch at each end.
_MAX_CROPPED_RATIO = 1.06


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

    @functools.cached_property
    def _fact_parser(self) -> Parser:
        """A parser of format 1 or 2 finds no sides, counts or alternatives, so it gives only KEE's triples."""
        return self.parser if self.parser.format_version > 2 else Parser()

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
        """Return all that `compute_similarity` needs of `images`, on the CPU. An iterator is read a batch at a time.

        The embeddings are those of the tower's usual crop, and the patches cover the whole image.
        """
        _check_batch_size(batch_size)
        inputs: Iterable[tuple[int | None, Any]] = (
            enumerate(images) if is_image_collection(images) else [(None, images)]
        )
        views = map_concurrently(lambda item: self._preprocess(item[1], item[0]), inputs, torch.get_num_threads())
        batches = []
        while batch := list(itertools.islice(views, batch_size)):
            features = self._encode_pixels([crop for crop, _ in batch], precision)
            whole_views = {row: whole for row, (_, whole) in enumerate(batch) if whole is not None}
            if whole_views and features.patches is not None:
                features.patches[list(whole_views)] = self._encode_pixels(list(whole_views.values()), precision).patches  # type: ignore[assignment]
            batches.append(features)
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

    def match(self, images: ImageFeatures, text: TextFeatures) -> list[Match]:
        """Return how well each of `images` matches the one `text`: its score, its facts and where its entities are."""
        return match_images(self.network.grounding, images, text)

    def explain(self, image: ImageLike, captions: str | Iterable[str]) -> list[Explanation]:
        """Return, for each caption, the terms of its grounded score and where its entities are in `image`."""
        if self.network.grounding is None:
            raise StructclipError(f"{self.name} is scored globally, which has no terms to explain")
        texts, decoded = [captions] if isinstance(captions, str) else list(captions), load_image_input(image)
        images, features = self.extract_image_features(decoded), self.extract_text_features(texts)
        matches = (self.match(images, features.select(slice(row, row + 1)))[0] for row in range(len(texts)))
        return [Explanation.from_match(match, text, decoded) for match, text in zip(matches, texts, strict=True)]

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

    def _preprocess(self, image: ImageLike, index: int | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the tower's usual input and, if the patches of that would miss a part, the whole image squashed."""
        decoded = load_image_input(image, index)
        crop = self.backbone.preprocess(decoded)
        height, width = crop.shape[:2]
        ratio = (decoded.width / decoded.height) / (width / height)
        is_whole = (
            self.backbone.spec.preprocess.get("resize_mode") == "squash" or max(ratio, 1 / ratio) <= _MAX_CROPPED_RATIO
        )
        if is_whole or not self.network.uses_patches:
            return crop, None
        return crop, np.asarray(decoded.resize((width, height), Image.Resampling.BICUBIC))

    def _encode_pixels(self, pixels: list[np.ndarray], precision: str) -> ImageFeatures:
        with autocast(precision, self.network.device):
            return self.network.encode_images(to_device(ImageInputs(np.stack(pixels)), self.network.device)).to("cpu")

    def _extract_text_batch(self, texts: list[str]) -> TextFeatures:
        network, facts, graphs = self.network, None, None
        if network.grounding:
            affirmative_graphs, facts = parse_facts(self._fact_parser, texts)
            # The cosine of "a man without a hat" favors hats, so it is taken of "a man", and a term penalizes the hat.
            if network.grounding.settings.negation:
                texts = [graph.caption for graph in affirmative_graphs]
                graphs = affirmative_graphs if self._fact_parser is self.parser else None
        triples = [graph.triples for graph in graphs or self.parser.parse(texts)] if network.kee else []
        packed = to_device(self.text_packer(self.backbone.tokenizer(texts), triples), network.device)
        return TextFeatures(network.encode_texts(packed).embeddings.cpu(), facts)


def _check_batch_size(batch_size: int) -> None:
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise StructclipError(f"batch_size must be a positive integer, not {batch_size!r}")
