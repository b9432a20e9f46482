"""The validation metrics, whose `score` selects the best checkpoint."""

from __future__ import annotations

import dataclasses

import numpy as np
import torch
from torch import Tensor

from structclip.config.settings import BatchSettings
from structclip.data.loader import BatchLoader
from structclip.data.sampler import BatchIndices
from structclip.data.subset import DatasetSubset
from structclip.evaluation import build_binding_benchmark, has_enough_items, score_benchmark
from structclip.inference.model import InferenceModel
from structclip.training.logits import (
    MASKED_LOGIT,
    BatchFeatures,
    build_contrastive_logits,
    compute_margins,
    compute_masked_mean,
)
from structclip.training.train_step import GradCacheTrainStep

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


class Validator:
    """Scores the current weights on `subset`. All ranks must call it together."""

    def __init__(
        self,
        model: InferenceModel,
        train_step: GradCacheTrainStep,
        loader: BatchLoader,
        subset: DatasetSubset,
        with_binding: bool,
    ) -> None:
        self._model, self._train_step = model, train_step
        settings = dataclasses.replace(_VALIDATION_TEXTS, images=len(subset))
        self._loader = dataclasses.replace(loader, subset=subset, settings=settings, seed=0)
        self._image_ids = {}
        self._binding = None
        self._fixed_features: BatchFeatures | None = None
        if with_binding:
            records = subset.list_records()
            self._image_ids = dict(zip((record.image for record in records), subset.images["id"].tolist(), strict=True))
            binding = build_binding_benchmark(records)
            self._binding = binding if binding and has_enough_items(binding) else None

    @torch.no_grad()
    def __call__(self) -> dict[str, float]:
        """Return metrics in percent. `score` is the mean of structure, retrieval and, if it is measured, binding."""
        features = self._fixed_features or self._extract_features()
        similarities = self._model.network.compute_similarity(features.images, features.texts)
        metrics = {name: value.item() for name, value in compute_accuracies(features, similarities).items()}
        components = [metrics["beats_negatives"], (metrics["image_to_text"] + metrics["text_to_image"]) / 2]
        if self._binding:
            rows = {image_id: row for row, image_id in enumerate(features.image_ids.tolist())}
            indices = np.array([rows[self._image_ids[region.source]] for region in self._binding.images])  # type: ignore[index]
            metrics["binding"] = score_benchmark(self._binding, self._model, features.images.select(indices))
            components.append(metrics["binding"])
        return {**metrics, "score": sum(components) / len(components)}

    def _extract_features(self) -> BatchFeatures:
        count = len(self._loader.subset)
        (batch,) = self._loader.load_batches([BatchIndices(0, np.arange(count), np.zeros(count, int))])
        features = self._train_step.extract_features(batch, 1 + _VALIDATION_TEXTS.positives)
        if all(name.startswith("grounding.") for name in self._train_step.parameters):
            self._fixed_features = features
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
