"""The results of an evaluation. Scores are in percent."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from structclip.graphs import Triple

if TYPE_CHECKING:
    from structclip.inference.explanation import Explanation


@dataclass(frozen=True)
class Estimate:
    """A metric and the bounds of its 95% interval."""

    value: float
    low: float
    high: float
    items: int

    def to_json(self) -> dict[str, Any]:
        return {"score": self.value, "interval": [self.low, self.high], "items": self.items}


@dataclass(frozen=True)
class Scores:
    """All metrics of one model or control on one benchmark, or their differences from the baseline's."""

    score: Estimate
    splits: dict[str, Estimate]
    auxiliary_metrics: dict[str, Estimate]

    def to_json(self) -> dict[str, Any]:
        return {
            **self.score.to_json(),
            "splits": {name: split.value for name, split in self.splits.items()},
            "split_intervals": {name: [split.low, split.high] for name, split in self.splits.items()},
            "split_items": {name: split.items for name, split in self.splits.items()},
            **{name: metric.to_json() for name, metric in self.auxiliary_metrics.items()},
        }


@dataclass(frozen=True)
class CaseText:
    """A text and its scene graph."""

    text: str
    objects: tuple[str, ...]
    triples: tuple[Triple, ...]


@dataclass(frozen=True)
class CasePair:
    """A JPEG thumbnail, a text, their similarity by model label and, if the last model is grounded, its terms."""

    jpeg: bytes = field(repr=False)
    text: CaseText
    similarities: dict[str, float]
    explanation: Explanation | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Case:
    """A case study: `positive` should score above `negative`. The two pairs share their image or their text."""

    split: str
    positive: CasePair
    negative: CasePair


@dataclass(frozen=True)
class BenchmarkResult:
    """The results on one benchmark.

    `models`, `differences` (each later model minus the first) and their counterparts with shuffled images are keyed by
    model label. `test_image_count` counts the files that the intervals resample, and `image_count` also their crops.
    """

    description: str
    image_count: int
    test_image_count: int
    missing_count: int
    models: dict[str, Scores]
    differences: dict[str, Scores]
    controls: dict[str, Scores]
    shuffled: dict[str, Scores]
    warning: str = ""
    tolerance: float = 0.0
    shuffled_differences: dict[str, Scores] = field(default_factory=dict)
    wins: list[Case] = field(default_factory=list)
    losses: list[Case] = field(default_factory=list)

    @property
    def baseline_label(self) -> str:
        return next(iter(self.models))

    @property
    def last_label(self) -> str:
        return next(reversed(self.models))

    def to_json(self) -> dict[str, Any]:
        return {
            "rule": self.description,
            "warning": self.warning or None,
            "images": self.image_count,
            "missing": self.missing_count,
            "subset": self.missing_count > 0,
            "baseline": self.baseline_label,
            "models": _serialize_scores(self.models),
            "differences": _serialize_scores(self.differences),
            "controls": {**_serialize_scores(self.controls), "shuffled_images": _serialize_scores(self.shuffled)},
        }


@dataclass(frozen=True)
class Evaluation:
    """Results by benchmark name, and the name of the language model that served as a control, if any."""

    results: dict[str, BenchmarkResult]
    language_model: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return one JSON object for each benchmark, by name."""
        serialized = {name: result.to_json() for name, result in self.results.items()}
        for result in serialized.values():
            if "language_model" in result["controls"]:
                result["controls"]["language_model"]["model"] = self.language_model
        return serialized

    def to_metrics(self) -> dict[str, float]:
        """Return flat MLflow metrics: `model/benchmark/split`, `model/benchmark/score` and each control's score."""
        metrics = {}
        for benchmark, result in self.results.items():
            for label, scores in result.models.items():
                for split, estimate in {**scores.splits, **scores.auxiliary_metrics, "score": scores.score}.items():
                    metrics[_build_metric_name(label, benchmark, split)] = estimate.value
            for label, scores in result.shuffled.items():
                metrics[_build_metric_name(label, benchmark, "shuffled_images")] = scores.score.value
            for control, scores in result.controls.items():
                metrics[_build_metric_name("control", benchmark, control)] = scores.score.value
        return metrics


def _serialize_scores(scores_by_name: dict[str, Scores]) -> dict[str, Any]:
    return {name: scores.to_json() for name, scores in scores_by_name.items()}


def _build_metric_name(*parts: str) -> str:
    """Fit MLflow's character set and limit of 250 characters. A long label is a path, so its end is kept."""
    return "/".join(re.sub(r"[^\w\- ]", "_", part.replace("++", "_pp"))[-80:] for part in parts)
