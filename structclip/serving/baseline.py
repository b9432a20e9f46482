"""The plain CLIP whose results the page shows beside the model's."""

from __future__ import annotations

import logging
import re

import open_clip

from structclip.credentials import redact_uri
from structclip.errors import StructclipError
from structclip.fingerprints import compute_fingerprint
from structclip.inference.loading import load_model
from structclip.inference.model import InferenceModel
from structclip.inference.serialization import DESCRIPTION_FILE
from structclip.storage import StoragePath

logger = logging.getLogger(__name__)

_MODEL_PATHS = (".", "model", "artifacts/model")
_CARD_TITLE = re.compile(r"^# Structure-CLIP fine-tuned from `(.+)`$", re.MULTILINE)


def load_baseline(model: InferenceModel, address: str, requested: str | None) -> InferenceModel:
    """Return the model `requested`, or else the pretrained weights that `model`, loaded from `address`, began as.

    If those are unknown or unavailable, return the towers of `model` alone. The result is scored globally.
    """
    if requested:
        return load_model(requested, scoring="global")
    name, source = _find_starting_model(StoragePath.from_uri(address))
    if source:
        try:
            baseline = load_model(source, scoring="global")
            baseline.name = redact_uri(name)
            if baseline.image_fingerprint == model.image_fingerprint:  # a locked tower, which takes memory only once
                baseline.backbone.module.visual = model.backbone.module.visual
            return baseline
        except StructclipError as error:
            logger.warning("The page can't show the starting weights' results (%s): see --baseline.", error)
    towers = model.without_kee()
    if name or model.network.kee:
        towers.name = f"the towers of {model.name}"
    return towers


def _find_starting_model(directory: StoragePath) -> tuple[str, StoragePath | str | None]:
    """Return the name of the starting model, or "" if it is unknown, and where that model can be loaded from."""
    if not (name := next(filter(None, (_read_starting_name(directory / path) for path in _MODEL_PATHS)), "")):
        return "", None
    for run in (directory, directory.parent):
        if (copy := run / "starting_model" / compute_fingerprint(name)).exists():
            earlier_name, earlier_source = _find_starting_model(copy)  # the run may have continued from another
            return (earlier_name, earlier_source) if earlier_source else (name, copy)
    # A relative path would mean another model in another working directory.
    architecture, _, weights = name.partition(":")
    is_published = name == "openai" or architecture == "hf-hub" or open_clip.get_pretrained_cfg(architecture, weights)
    return name, name if is_published or (weights.startswith("/") and "://" not in name) else None


def _read_starting_name(directory: StoragePath) -> str | None:
    description, card = directory / DESCRIPTION_FILE, directory / "README.md"
    if description.get_info().is_file and (name := description.read_json().get("starting_model")):
        return name
    # A model of format 1 or 2 names it only in its card.
    match = _CARD_TITLE.search(card.read_bytes().decode(errors="replace")) if card.get_info().is_file else None
    return match[1] if match else None
