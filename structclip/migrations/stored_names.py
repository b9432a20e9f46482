"""The tensors and settings that earlier formats stored under another name, or that no longer exist."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

_Value = TypeVar("_Value")

_FORMAT_1_KEE_MODULES = {"entry": "input_projection", "exit": "output_projection", "words": "word_embeddings"}
# Format 2 had a relation term, and trained the weights of its terms.
_REMOVED_SCORER_MODULES = ("caption_log_gains", "query_log_gains", "initial_weights", "head.relation_mlp.")
_REMOVED_GROUNDING_SETTINGS = ("relation", "weight_learning_rate", "hinge_weight", "joint", "text_interval")


def migrate_tensors(tensors: Mapping[str, _Value], version: int, prefix: str = "") -> dict[str, _Value]:
    """Return the `tensors` of a model or checkpoint of format `version`. `prefix` completes their names in a model."""
    migrated = {}
    for key, tensor in tensors.items():
        part, _, name = (prefix + key).partition(".")
        if version == 1 and part == "kee":
            module, separator, remainder = name.partition(".")
            key = f"kee.{_FORMAT_1_KEE_MODULES.get(module, module)}{separator}{remainder}".removeprefix(prefix)
        if not (version == 2 and part == "grounding" and name.startswith(_REMOVED_SCORER_MODULES)):
            migrated[key] = tensor
    return migrated


def migrate_settings(values: Mapping[str, _Value], prefix: str = "") -> dict[str, _Value]:
    """Return stored `values` without the settings that no longer exist. `prefix` completes their keys."""
    removed = [f"grounding.{name}" for name in _REMOVED_GROUNDING_SETTINGS]
    return {key: value for key, value in values.items() if prefix + key not in removed}
