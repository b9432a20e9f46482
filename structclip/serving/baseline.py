"""The plain CLIP whose results the page shows beside the model's."""

from __future__ import annotations

import logging
import re

import open_clip

from structclip.credentials import redact_uri
from structclip.errors import StructclipError
from structclip.fingerprints import compute_fingerprint
from structclip.images import ImageFile
from structclip.inference.loading import load_model
from structclip.inference.model import InferenceModel
from structclip.search.catalog import Catalog, CatalogImage
from structclip.search.index import ImageIndex
from structclip.search.indexing import update_index
from structclip.search.searcher import Searcher
from structclip.serving.image_paths import PathResolver
from structclip.storage import StoragePath

logger = logging.getLogger(__name__)

_CARD_PATHS = ("README.md", "model/README.md", "artifacts/model/README.md")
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
            return baseline
        except StructclipError as error:
            logger.warning("The page can't show the starting weights' results (%s): see --baseline.", error)
    towers = model.without_kee()
    if name or model.network.kee:
        towers.name = f"the towers of {model.name}"
    return towers


def build_baseline_searcher(baseline: InferenceModel, index: ImageIndex, resolver: PathResolver) -> Searcher:
    """Return a searcher of the images of `index`. A `baseline` with another image tower gets an index of its own."""
    if baseline.image_fingerprint != index.metadata.image_fingerprint:
        logger.info("%s has another image tower, and so its own index; --baseline none skips it.", baseline.name)
        images = [
            CatalogImage(image_id, ImageFile(image_id, resolver.resolve(path), None, size_and_mtime))
            for image_id, (path, size_and_mtime) in index.read_versions().items()
        ]
        index = update_index(baseline, Catalog(index.directory, images))
    return Searcher(baseline, index)


def _find_starting_model(directory: StoragePath) -> tuple[str, StoragePath | str | None]:
    """Return the name that the model card gives, or "" without a card, and where that model can be loaded from."""
    cards = (directory / path for path in _CARD_PATHS)
    texts = (card.read_bytes().decode(errors="replace") for card in cards if card.get_info().is_file)
    if not (name := next((match[1] for text in texts if (match := _CARD_TITLE.search(text))), "")):
        return "", None
    for run in (directory, directory.parent):
        if (copy := run / "starting_model" / compute_fingerprint(name)).exists():
            earlier_name, earlier_source = _find_starting_model(copy)  # the run may have continued from another
            return (earlier_name, earlier_source) if earlier_source else (name, copy)
    # A relative path would mean another model in another working directory.
    architecture, _, weights = name.partition(":")
    is_published = name == "openai" or architecture == "hf-hub" or open_clip.get_pretrained_cfg(architecture, weights)
    return name, name if is_published or (weights.startswith("/") and "://" not in name) else None
