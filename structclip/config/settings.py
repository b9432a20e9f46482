"""Every setting, with the default recipe's values. Plain dataclasses, so that the training step needs only torch.

A new setting that affects the weights also needs its value for older runs, in `format_1.yaml`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

Scoring = Literal["global", "grounded"]

DEFAULT_LANGUAGE_MODEL = "distilbert/distilgpt2"


def _bounded(default: float | None, **bounds: float) -> Any:
    """Return a numeric field whose `bounds` pydantic checks when a recipe is loaded."""
    return field(default=default, metadata=bounds)


class _Section:
    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}


@dataclass(frozen=True)
class PrepareSettings(_Section):
    rewrites_per_kind: int = _bounded(2, ge=1, le=16)
    random_swaps: bool = False
    custom_negatives: list[str] = field(default_factory=list, hash=False)
    jpeg_quality: int | None = _bounded(92, ge=1, le=100)
    images_per_shard: int = _bounded(256, ge=1)
    max_rejected: float = _bounded(0.05, ge=0, le=1)
    seed: int = _bounded(0, ge=0)


@dataclass(frozen=True)
class KeeSettings(_Section):
    weight: float = _bounded(0.2, ge=0)
    layers: int = _bounded(2, ge=1)
    width: int = _bounded(256, ge=64, multiple_of=64)
    triple: Literal["translation", "sum", "concatenation"] = "translation"
    max_triples: int = _bounded(12, ge=1, le=32)
    output: Literal["from_zero", "normalised"] = "from_zero"
    words: str = "google-bert/bert-base-uncased"


@dataclass(frozen=True)
class GroundingSettings(_Section):
    enabled: bool = True
    head: bool = True
    presence: bool = True
    binding: bool = True
    position: bool = True
    side: bool = True
    count: bool = True
    negation: bool = True
    learning_rate: float = _bounded(3e-3, gt=0)


@dataclass(frozen=True)
class LoraSettings(_Section):
    image_rank: int = _bounded(0, ge=0, le=1024)
    text_rank: int = _bounded(0, ge=0, le=1024)
    alpha: float = _bounded(16.0, gt=0)
    learning_rate: float = _bounded(4e-4, gt=0)

    @property
    def enabled(self) -> bool:
        return self.image_rank > 0 or self.text_rank > 0


@dataclass(frozen=True)
class BatchSettings(_Section):
    images: int = _bounded(96, ge=2)
    captions: int = _bounded(1, ge=1)
    negatives: int = _bounded(3, ge=0)
    positives: int = _bounded(1, ge=0)
    spread_captions: bool = True
    kinds: dict[str, float] = field(
        default_factory=lambda: {
            "swap_relation": 2.0,
            "swap_attribute": 6.0,
            "swap_object": 4.0,
            "move_attribute": 3.0,
            "replace_attribute": 1.0,
            "replace_relation": 1.0,
            "replace_object": 1.0,
            "add_attribute": 1.0,
            "add_object": 1.0,
            "negation": 1.0,
            "own": 4.0,
        }
    )


@dataclass(frozen=True)
class LossSettings(_Section):
    margin: float = _bounded(0.03, ge=0)
    hinge_weight: float = _bounded(40.0, ge=0)
    contrast_negatives: bool = False
    sigmoid: bool = True
    custom: str | None = None


@dataclass(frozen=True)
class TrainSettings(_Section):
    epochs: int | None = _bounded(None, ge=1)
    max_steps: int | None = _bounded(None, ge=1)
    learning_rate: float = _bounded(4e-5, gt=0)
    kee_learning_rate: float = _bounded(3e-4, gt=0)
    weight_decay: float = _bounded(0.1, ge=0)
    max_gradient_norm: float | None = _bounded(None, gt=0)
    warmup: float = _bounded(0.05, ge=0, lt=1)
    lock_image: bool = True
    lock_text: bool = False
    lock_kee: bool = False
    average: float = _bounded(0.6, gt=0, le=1)
    average_steps: int = _bounded(120, ge=1)
    held_out: float = _bounded(0.05, gt=0, le=0.25)
    min_held_out: int = _bounded(200, ge=2)
    validations: int = _bounded(4, ge=1)
    selection: Literal["averaged", "trained"] = "averaged"
    seed: int = _bounded(0, ge=0)


@dataclass(frozen=True)
class RuntimeSettings(_Section):
    """Settings that don't affect the weights beyond rounding, and may change when a run resumes."""

    precision: Literal["auto", "bf16", "fp32"] = "auto"
    chunk_images: int = _bounded(96, ge=1)
    checkpoint_activations: bool = False
    compile: Literal["auto"] | bool = "auto"
    checkpoint_seconds: float = _bounded(300, ge=0)
    max_failures: int = _bounded(5, ge=0)
    language_model: str | None = DEFAULT_LANGUAGE_MODEL


@dataclass(frozen=True)
class Settings(_Section):
    clip: str = "openai"
    prepare: PrepareSettings = PrepareSettings()
    kee: KeeSettings = KeeSettings()
    grounding: GroundingSettings = GroundingSettings()
    lora: LoraSettings = LoraSettings()
    batch: BatchSettings = field(default_factory=BatchSettings)
    loss: LossSettings = LossSettings()
    train: TrainSettings = TrainSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @property
    def trains_encoders(self) -> bool:
        """Whether training changes an image or a text embedding."""
        return not (self.train.lock_image and self.train.lock_text and (self.train.lock_kee or self.kee.weight == 0))
