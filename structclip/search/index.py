"""`SearchIndex`, which `embed`, `search` and `serve` call."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Sequence

import numpy as np

from structclip.config.settings import Scoring
from structclip.errors import StructclipError
from structclip.images import ImageFile, InvalidImageError, load_image
from structclip.inference.embedding import DEFAULT_BATCH_SIZE, Runner, run_in_process
from structclip.inference.explanation import LocatedEntity, Match
from structclip.inference.image_inputs import ImageLike
from structclip.inference.loading import load_model
from structclip.inference.model import InferenceModel
from structclip.model.features import TextFeatures
from structclip.search import DEFAULT_CANDIDATE_COUNT, ranking
from structclip.search.export import export_parquet, restore_from_parquet
from structclip.search.filters import Filter, InvalidQueryError, apply_filter
from structclip.search.metadata import REJECTS_FILE, IndexMetadata, check_writable_directory, is_embed_output
from structclip.search.ranking import Candidate, SearchResult, SearchResults
from structclip.search.rows import WHOLE_IMAGE, RowFields
from structclip.search.store import RowStore, Snapshot
from structclip.search.update import UpdateSummary, open_for_update, update_rows
from structclip.sources import Catalog, open_catalog
from structclip.storage import StoragePath

Address = str | os.PathLike[str] | StoragePath


class SearchIndex:
    """The features of one catalog's images. Only `update` writes, and each search sees the latest committed rows.

    Args:
        model: a loaded model, or anything that `structclip.load` takes.
        directory: an index or an output of `embed`, or where `update` creates one. The default is in the user's cache.
        scoring: the default of searches. An index that is created with `global` stores no patch features.
        candidate_count: the number of images that are retrieved by their cosine, and then reranked.
    """

    def __init__(
        self,
        model: InferenceModel | str | os.PathLike[str],
        directory: Address | None = None,
        *,
        scoring: Scoring = "grounded",
        candidate_count: int = DEFAULT_CANDIDATE_COUNT,
    ) -> None:
        loaded = model if isinstance(model, InferenceModel) else load_model(os.fspath(model))
        _check_integer("candidate_count", candidate_count, 1)
        self._get_model = functools.cache(loaded.with_scoring)
        self.model, self._candidate_count = self._get_model(scoring), candidate_count
        self.image_fingerprint = loaded.image_fingerprint
        self._directory = None if directory is None else StoragePath.from_uri(directory)
        self._store: RowStore | None = None

    @property
    def store(self) -> RowStore:
        """Opened on first use, so that `update` can create or rebuild it."""
        if self._store is None:
            if not self._directory or not (metadata := IndexMetadata.read(self._directory)):
                raise StructclipError(f"{self._directory or 'the cache'} has no index yet: update it with a catalog")
            metadata.check_image_tower(self.image_fingerprint, self.model.name, self._directory)
            self._store = RowStore(self._directory, metadata)
        return self._store

    @property
    def scoring(self) -> Scoring:
        """The default of searches, which is `global` if the index has no patch features."""
        return self.model.scoring if self.store.metadata.has_patches else "global"

    def __len__(self) -> int:
        """Return the number of rows that a search ranks: one for each photograph of each id."""
        return self.store.read(lambda snapshot: int(self._select_rows(snapshot, None).sum()))

    def update(
        self,
        data: Address | Catalog,
        *,
        prune: bool = False,
        replace_catalog: bool = False,
        write_parquet: bool = False,
        batch_size: int = DEFAULT_BATCH_SIZE,
        run: Runner = run_in_process,
    ) -> UpdateSummary:
        """Embed the new and changed images of `data`, and remove the rows of deleted ones.

        Args:
            data: a directory of images or a table of their paths, or the result of `open_catalog` for its options.
            prune: remove the rows that `data` no longer lists, even if they are many or a whole directory.
            replace_catalog: accept `data` although the index was built from another location.
            write_parquet: create the index as an output of `embed`. One that exists is always exported.
            batch_size: the images in a forward pass.
            run: where the image tower runs. A `ClusterRunner` uses Ray.
        """
        catalog = data if isinstance(data, Catalog) else open_catalog(StoragePath.from_uri(data))
        dim, has_patches = self.model.backbone.embedding_dim, self.model.network.uses_patches
        requested = IndexMetadata(self.image_fingerprint, dim, has_patches, self.model.name, str(catalog.location))
        directory, summary = self._directory or requested.get_cache_directory(), UpdateSummary()
        if self._directory:
            check_writable_directory(directory, write_parquet)
        if not catalog.rows and not directory.list_entries():
            summary.rejects += catalog.rejects
            summary.check_has_images(catalog.location)
        write_parquet = write_parquet or is_embed_output(directory)
        with open_for_update(directory, requested, write_parquet, replace_catalog, summary) as store:
            store.add_bucket(catalog.location)
            if write_parquet:
                summary.warnings += restore_from_parquet(store)
            model = self._get_model("grounded" if store.metadata.has_patches else "global")
            update_rows(store, catalog, model, summary, prune, batch_size, run)
            if self._store is None or self._store.directory != directory:
                self._store = store
            self._store.metadata, self._store.stale_keys = store.metadata, store.stale_keys  # views share the store
            if write_parquet:
                export_parquet(store)
                rejects = ({"name": r.name, "reason": r.reason} for r in [*summary.rejects, *summary.skipped])
                (directory / REJECTS_FILE).write_json_lines(rejects)
        summary.check_has_images(catalog.location)
        return summary

    def search(
        self,
        query: str | None = None,
        *,
        image: ImageLike | None = None,
        top: int = 10,
        offset: int = 0,
        filter: Filter | None = None,
        min_score: float | None = None,
        scoring: Scoring | None = None,
        locate: bool = False,
    ) -> SearchResults:
        """Return the `top` ids after the first `offset` that match the text `query`, or are most similar to `image`.

        Args:
            filter: conditions on the catalog's columns, such as `{"color": ["red", "blue"], "price": {"lt": 20}}`.
            min_score: omit results with a lower score.
            scoring: `grounded` or `global`. An image is always compared by its cosine.
            locate: also say where each phrase of `query` is in each result.
        """
        if (query is None) == (image is None):
            raise InvalidQueryError("give exactly one of query and image")
        _check_integer("top", top, 1)
        _check_integer("offset", offset, 0)
        model, features = self._extract_query(query, scoring, image)

        def find_results(snapshot: Snapshot) -> SearchResults:
            allowed = snapshot.rows.index[self._select_rows(snapshot, filter)]
            blocks = ranking.iter_ranked_blocks(snapshot, allowed, model, features, max(self._candidate_count, top))
            return self._build_page(blocks, offset, top, min_score, locate)

        return self.store.read(find_results)

    def rerank(
        self,
        query: str,
        ids: Iterable[str | int],
        *,
        filter: Filter | None = None,
        min_score: float | None = None,
        scoring: Scoring | None = None,
        locate: bool = False,
    ) -> SearchResults:
        """Return a result for each of `ids`, the best first, with the score that `search` gives it."""
        model, features = self._extract_query(query, scoring)
        requested = dict.fromkeys(map(str, [ids] if isinstance(ids, str) else ids))

        def find_results(snapshot: Snapshot) -> SearchResults:
            is_requested = snapshot.rows["id"].isin(list(requested)).to_numpy()
            row_ids = snapshot.rows.index[is_requested & self._select_rows(snapshot, filter)].tolist()
            blocks = [ranking.rank_rows(snapshot, row_ids, model, features)]
            results = self._build_page(blocks, 0, len(requested), min_score, locate)
            known_ids = set(snapshot.rows["id"][is_requested & self._select_rows(snapshot, None)])
            results.unknown_ids = [row_id for row_id in requested if row_id not in known_ids]
            return results

        return self.store.read(find_results)

    def get_rows(self, row_id: str | None = None) -> list[RowFields]:
        """Return the rows that a search ranks, or only those of the id `row_id`."""

        def read_rows(snapshot: Snapshot) -> list[RowFields]:
            mask = self._select_rows(snapshot, None) & (row_id is None or (snapshot.rows["id"] == row_id).to_numpy())
            return list(snapshot.get_fields(snapshot.rows.index[mask].tolist()).values())

        return self.store.read(read_rows)

    def with_model(self, model: InferenceModel) -> SearchIndex:
        """Return a view of the current rows for `model`, which has the same image tower."""
        view = SearchIndex(model, scoring=model.scoring, candidate_count=self._candidate_count)
        self.store.metadata.check_image_tower(view.image_fingerprint, model.name, self.store.directory)
        view._store = self.store
        return view

    def _extract_query(
        self, query: str | None, scoring: Scoring | None, image: ImageLike | None = None
    ) -> tuple[InferenceModel, TextFeatures]:
        """Return the model that scores the query, and its features. One without facts needs no patches."""
        if image is not None:
            return self._get_model("global"), TextFeatures(self.model.encode_image(image))
        if not isinstance(query, str):
            raise InvalidQueryError(f"query must be a string, not {type(query).__name__}")
        if scoring == "grounded" and not self.store.metadata.has_patches:
            raise InvalidQueryError("scoring=grounded needs patch features, and the index was built without them")
        features = self._get_model(scoring or self.scoring).extract_text_features(query)
        return self._get_model("grounded" if features.facts and features.facts[0] else "global"), features

    def _select_rows(self, snapshot: Snapshot, conditions: Filter | None) -> np.ndarray:
        rows, mask = snapshot.rows, np.ones(len(snapshot.rows), bool)
        if stale_keys := self.store.stale_keys:
            mask[:] = [key not in stale_keys for key in zip(rows["id"].tolist(), rows["path"].tolist(), strict=True)]
        if conditions is not None:
            mask &= apply_filter(conditions, rows["id"].tolist(), snapshot.catalog_values)
        return mask

    def _build_page(
        self, blocks: Iterable[list[Candidate]], offset: int, top: int, min_score: float | None, locate: bool
    ) -> SearchResults:
        page, results = ranking.select_page(blocks, offset, top, min_score)
        results += (SearchResult.from_candidate(*item, self._locate_entities(*item) if locate else ()) for item in page)
        return results

    def _locate_entities(self, row: RowFields, match: Match) -> Sequence[LocatedEntity]:
        resize_mode = self.model.backbone.spec.preprocess["resize_mode"]
        if row.patch_area == WHOLE_IMAGE or resize_mode == "squash" or not match.entities:
            return match.entities
        try:
            size = load_image(ImageFile(row.id, self.store.resolve_path(row.path)), min_size=64).size
        except InvalidImageError:
            return ()
        return [e._replace(attention=ranking.extend_attention(e.attention, size, resize_mode)) for e in match.entities]


def _check_integer(name: str, value: int, minimum: int) -> None:
    if not isinstance(value, int | np.integer) or value < minimum:
        raise InvalidQueryError(f"{name} must be an integer of at least {minimum}, not {value!r}")
