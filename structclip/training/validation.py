"""The validation metrics, whose `score` selects the best checkpoint."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from structclip.backbones.devices import to_device
from structclip.backbones.precision import autocast
from structclip.config.settings import BatchSettings, Settings
from structclip.data.collation import TextExample, collate
from structclip.data.loader import BatchLoader
from structclip.data.sampler import BatchIndices
from structclip.data.subset import DatasetSubset
from structclip.evaluation import Benchmark
from structclip.evaluation.readers.binding import build_binding_benchmark
from structclip.evaluation.readers.search import build_search_benchmark
from structclip.evaluation.runner import has_enough_items, score_benchmark
from structclip.inference.model import InferenceModel
from structclip.model.features import ImageFeatures
from structclip.model.grounding import GroundingScorer
from structclip.training.logits import (
    MASKED_LOGIT,
    BatchFeatures,
    build_contrastive_logits,
    compute_margins,
    compute_masked_mean,
)

# Fixed, so that every recipe and seed is validated on the same texts and their curves can be compared.
_VALIDATION_TEXTS = BatchSettings(
    captions=3,
    negatives=3,
    positives=1,
    kinds={
        "swap_relation": 2.0,
        "swap_attribute": 6.0,
        "swap_object": 4.0,
        "move_attribute": 3.0,
        "replace_attribute": 1.0,
        "replace_relation": 1.0,
        "replace_object": 1.0,
        "add_attribute": 1.0,
        "add_object": 1.0,
        "own": 4.0,
    },
)
_TERM_SCALES = (1.0, 0.5, 0.25)
# In points. Captions rarely test negation or sides, which need the terms, so a lower scale must win clearly.
_FULL_SCALE_BONUS = 0.5


class Validator:
    """Scores the current weights on `subset` through `model`, and so exactly as the saved model will score."""

    def __init__(self, model: InferenceModel, loader: BatchLoader, subset: DatasetSubset, settings: Settings) -> None:
        self._model, self._settings = model, settings
        texts = dataclasses.replace(_VALIDATION_TEXTS, images=len(subset))
        self._loader = BatchLoader(
            subset, texts, 0, None, loader.micro_batch_size, loader.feature_cache, loader.with_patches
        )
        self._fixed_features: BatchFeatures | None = None
        self._benchmarks: dict[str, tuple[Benchmark, np.ndarray]] = {}
        if settings.train.selection == "averaged":
            rows = np.concatenate([indices for indices, _, _ in subset.iter_shard_rows()])
            records = subset.list_records()
            row_by_image = {record.image: row for record, row in zip(records, rows, strict=True)}
            for benchmark in (build_binding_benchmark(records), build_search_benchmark(records)):
                if benchmark and has_enough_items(benchmark):
                    image_rows = np.array([row_by_image[region.source] for region in benchmark.images])  # type: ignore[index]
                    self._benchmarks[benchmark.name] = benchmark, image_rows

    def __call__(self) -> dict[str, float]:
        """Return metrics in percent. `score` is the mean of structure, retrieval, and each measured benchmark."""
        with self._inference_context():
            return self._compute_metrics(self._fixed_features or self._extract_features())

    def select_term_scale(self, scorer: GroundingScorer) -> float:
        """Lower the weight of the grounded terms if the trained cosine is the better judge of this data.

        Generated negatives don't count here, because the trained cosine can reject them by their wording. Returns
        the validation score at the selected scale.
        """
        scores, validation_scores = {}, {}
        with self._inference_context():
            features = self._fixed_features or self._extract_features()
            for scale in _TERM_SCALES:
                scorer.term_scale.fill_(scale)
                metrics = self._compute_metrics(features)
                retrieval = (metrics["image_to_text"] + metrics["text_to_image"]) / 2
                scores[scale] = fmean([retrieval, *map(metrics.__getitem__, self._benchmarks)])
                validation_scores[scale] = metrics["score"]
        scores[1.0] += _FULL_SCALE_BONUS
        scorer.term_scale.fill_(best_scale := max(_TERM_SCALES, key=scores.__getitem__))
        return validation_scores[best_scale]

    @contextlib.contextmanager
    def _inference_context(self) -> Iterator[None]:
        # Compiling the shapes of validation would take longer than running them.
        is_compiled = self._model.backbone.run_blocks.compiled
        with torch.no_grad(), torch.compiler.set_stance("force_eager") if is_compiled else contextlib.nullcontext():
            yield

    def _compute_metrics(self, features: BatchFeatures) -> dict[str, float]:
        similarities = self._model.compute_similarity(features.images, features.texts)
        scores = {
            name: score_benchmark(benchmark, self._model, features.images.select(rows))
            for name, (benchmark, rows) in self._benchmarks.items()
        }
        metrics = {name: value.item() for name, value in compute_accuracies(features, similarities).items()}
        retrieval = (metrics["image_to_text"] + metrics["text_to_image"]) / 2
        return {**metrics, **scores, "score": fmean([metrics["beats_negatives"], retrieval, *scores.values()])}

    def _extract_features(self) -> BatchFeatures:
        loader, network, precision = self._loader, self._model.network, self._settings.runtime.precision
        count, (_, caption_count, slot_count) = len(loader.subset), loader.shape
        (examples,) = loader.load_examples([BatchIndices(0, np.arange(count), np.zeros(count, int))])
        batch = collate(examples, loader.shape, loader.micro_batch_size, None)
        padding: list[list[TextExample | None]] = [[None] * slot_count] * caption_count
        slots = (slots for example in examples for slots in [*example.texts, *padding][:caption_count])
        strings = [text.text if text else "" for caption_slots in slots for text in caption_slots]
        with autocast(precision, network.device):
            texts = self._model.extract_text_features(strings)
            images = [network.encode_images(to_device(m.images, network.device)).to("cpu") for m in batch.micro_batches]
        image_ids, text_ids = map(torch.from_numpy, (batch.image_ids, batch.text_ids))
        features = BatchFeatures(
            ImageFeatures.concatenate(images), texts, image_ids, text_ids, 1 + _VALIDATION_TEXTS.positives
        )
        self._fixed_features = None if self._settings.trains_encoders else features
        return features


def compute_accuracies(batch: BatchFeatures, similarities: Tensor) -> dict[str, Tensor]:
    """Return, in percent, how often a true text beats its negatives, and the captions' Recall@1 in both directions."""
    margins, valid_mask = compute_margins(batch, similarities)
    logits = build_contrastive_logits(batch, similarities, slot_count=1)
    positives = logits.positive_logits
    best_positives = positives.masked_fill(~logits.valid_mask, MASKED_LOGIT).flatten(1).amax(1)
    finds_image = positives > logits.negative_image_logits.amax(0).view_as(positives)
    accuracies = {
        "beats_negatives": compute_masked_mean(margins > 0, valid_mask),
        "image_to_text": compute_masked_mean(
            best_positives > logits.negative_text_logits.amax(1), batch.image_ids != 0
        ),
        "text_to_image": compute_masked_mean(finds_image, logits.valid_mask),
    }
    return {name: 100 * value for name, value in accuracies.items()}
