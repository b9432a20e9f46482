"""Retrieve rows by their global embeddings, and rerank them with the model's scoring."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from structclip.inference.explanation import LocatedEntity, Match
from structclip.inference.model import InferenceModel
from structclip.model.features import TextFeatures
from structclip.search.rows import RowFields
from structclip.search.store import Snapshot

_ROWS_PER_READ = 128
# Each candidate is a chance of a false match, so their mean odds count. Chosen on dev data.
_MATCH_ODDS = 0.01

Candidate = tuple[RowFields, Match]


@dataclass(frozen=True)
class SearchResult:
    """An id with its best photograph. `image` is that file's path, and `columns` has its cells in the catalog.

    `probability` is that the photograph shows the query, or None for a cosine. `entities` say where its phrases are.
    """

    id: str
    image: str
    score: float
    probability: float | None
    is_match: bool
    columns: dict[str, Any]
    entities: Sequence[LocatedEntity] = field(default=(), repr=False)
    content_hash: str = field(default="", repr=False)

    @classmethod
    def from_candidate(cls, row: RowFields, match: Match, entities: Sequence[LocatedEntity]) -> SearchResult:
        columns = json.loads(row.columns or "{}")
        return cls(
            row.id, row.path, match.score, match.probability, match.is_match, columns, entities, row.content_hash
        )


class SearchResults(list[SearchResult]):
    """One page of results, the best first."""

    no_match = False
    """Whether no candidate shows the query. The results are then only the nearest images."""
    has_more = False
    unknown_ids: Sequence[str] = ()
    """The ids given to `rerank` that the index doesn't have."""


def rank_rows(
    snapshot: Snapshot, row_ids: Sequence[int], model: InferenceModel, query: TextFeatures
) -> list[Candidate]:
    """Return the match of each of `row_ids` to the one `query`, sorted by score."""
    matches: list[Match] = []
    for start in range(0, len(row_ids), _ROWS_PER_READ):
        matches += model.match(snapshot.read_features(row_ids[start : start + _ROWS_PER_READ], model), query)
    candidates = zip(snapshot.get_fields(row_ids).values(), matches, strict=True)
    return sorted(candidates, key=lambda candidate: (-candidate[1].score, candidate[0].key))


def iter_ranked_blocks(
    snapshot: Snapshot, allowed: pd.Index, model: InferenceModel, query: TextFeatures, block_size: int
) -> Iterator[list[Candidate]]:
    """Yield all row ids of `allowed` in blocks of falling cosine and doubling size, each reranked by itself.

    The order doesn't depend on how much of it is read, so pages never overlap.
    """
    seen: set[int] = set()
    while True:
        count = max(block_size, len(seen))
        nearest = snapshot.find_nearest(query.embeddings[0].numpy(), len(seen) + count, allowed)
        if not (row_ids := [row_id for row_id in nearest if row_id not in seen][:count]):
            return
        seen.update(row_ids)
        yield rank_rows(snapshot, row_ids, model, query)


def select_page(
    blocks: Iterable[list[Candidate]], offset: int, top: int, min_score: float | None
) -> tuple[list[Candidate], SearchResults]:
    """Return the best row of each id on the page, and empty results with its flags."""
    best: dict[str, Candidate] = {}
    results = SearchResults()
    results.no_match = True
    for block in blocks:
        if not (passed := [(row, match) for row, match in block if min_score is None or match.score >= min_score]):
            break
        if not best:
            results.no_match = sum(_compute_odds(match) for _, match in passed) < _MATCH_ODDS * len(block)
        for row, match in passed:
            best.setdefault(row.id, (row, match))
        if len(best) > offset + top:
            results.has_more = True
            break
    return list(best.values())[offset : offset + top], results


def _compute_odds(match: Match) -> float:
    """Return the odds of the most probable noun that is asked for, or 0 unless `match.is_match`."""
    probability = max((term.probability for term in match.terms if term.role == "presence"), default=1)
    return match.is_match * probability / max(1 - probability, 1e-9)


def extend_attention(attention: np.ndarray, image_size: tuple[int, int], resize_mode: str) -> np.ndarray:
    """Resample a grid over the tower's input, which is a center crop or is padded, to one over the whole image."""
    scale = (max if resize_mode == "shortest" else min)(np.divide(attention.shape[::-1], image_size))
    center, extent = np.array(attention.shape[::-1]) / 2, scale * np.array(image_size)
    box, size = (*(center - extent / 2), *(center + extent / 2)), np.ceil(2 * extent).astype(int).tolist()
    resampled = np.array(Image.fromarray(attention.astype(np.float32)).transform(size, Image.Transform.EXTENT, box))
    return resampled / max(resampled.sum(), np.finfo(np.float32).tiny)
