"""Retrieve images by their global embeddings, and rerank them with the model's scoring."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import NamedTuple

from structclip.inference.explanation import LocatedEntity, locate_entities
from structclip.inference.image_inputs import ImageLike
from structclip.inference.model import InferenceModel
from structclip.model.features import TextFeatures
from structclip.search.index import ImageIndex
from structclip.search.rows import read_features

logger = logging.getLogger(__name__)

DEFAULT_CANDIDATE_COUNT = 100


class SearchResult(NamedTuple):
    id: str
    path: str
    score: float
    entities: Sequence[LocatedEntity] = ()


class Searcher:
    """Searches `index`, which has the image tower of `model`. Results are sorted by score, the best first."""

    def __init__(
        self, model: InferenceModel, index: ImageIndex, candidate_count: int = DEFAULT_CANDIDATE_COUNT
    ) -> None:
        if model.scoring == "grounded" and not index.metadata.has_patches:
            logger.warning("%s was built with --scoring global, so it is searched globally.", index.directory)
            model = model.with_scoring("global")
        self.model, self.index, self._candidate_count = model, index, candidate_count
        self._global_model = model.with_scoring("global")

    def search_text(self, query: str, top: int, locate: bool = False) -> list[SearchResult]:
        """Return the `top` matches of `query`. With `locate`, grounded results say where its entities are."""
        return self.search_features(self.model.extract_text_features(query), top, locate)

    def search_image(self, image: ImageLike, top: int) -> list[SearchResult]:
        """Return the `top` images with the highest cosine to `image`."""
        return self.search_features(TextFeatures(self._global_model.encode_image(image)), top)

    def search_features(self, query: TextFeatures, top: int, locate: bool = False) -> list[SearchResult]:
        """Return the `top` matches of one `query`. One without facts is ranked by its cosine."""
        scorer = self.model.network.grounding if query.facts and query.facts[0] else None
        count = max(top, self._candidate_count)
        rows = self.index.find_nearest(query.embeddings[0].numpy(), count, with_patches=scorer is not None)
        if not len(rows):
            return []
        candidates = read_features(rows)
        similarities = (self.model if scorer else self._global_model).compute_similarity(candidates, query)
        scores, best = similarities[:, 0].topk(min(top, len(rows)))
        entities: Sequence[Sequence[LocatedEntity]] = [()] * len(best)
        if locate and scorer:
            entities = locate_entities(scorer, candidates.select(best), query)
        ids, paths = (rows[name].take(best.numpy()).to_pylist() for name in ("id", "path"))
        return [SearchResult(*values) for values in zip(ids, paths, scores.tolist(), entities, strict=True)]
