import json

import pytest
import torch

from structclip.cli.main import main
from structclip.images import ImageFile
from structclip.model.features import ImageFeatures
from structclip.search.catalog import CatalogImage, list_catalog
from structclip.search.index import ImageIndex
from structclip.search.indexing import update_index
from structclip.search.metadata import StoreMetadata
from structclip.search.rows import build_rows
from structclip.search.searcher import Searcher
from structclip.storage import StoragePath

QUERIES = ["a red circle to the left of a blue square", "a circle without a square", "it's \"); --", ""]


@pytest.mark.parametrize("query", QUERIES)
def test_the_best_candidates_by_cosine_are_reranked(model, image_directory, query):
    catalog = list_catalog(StoragePath.from_uri(image_directory))
    results = Searcher(model, update_index(model, catalog), candidate_count=3).search_text(query, 2, locate=True)
    files = [image_directory / image.id for image in catalog.images]
    candidates = (model.encode_image(files) @ model.extract_text_features(query).embeddings[0]).topk(3).indices
    scores, best = model.score(files, query)[candidates, 0].topk(2)
    assert [result.path for result in results] == [str(files[row]) for row in candidates[best]]
    assert [result.score for result in results] == pytest.approx(scores.tolist(), abs=1e-5)
    for result in results:
        expected = model.explain(result.path, query)[0].entities
        assert [e.to_json() for e in result.entities] == [pytest.approx(e.to_json(), abs=1e-3) for e in expected]


def test_a_named_index_takes_an_image_query_and_can_be_searched_alone(model, image_directory, tmp_path, capsys):
    def search(*arguments):
        main(["search", "--model", model.name, *map(str, arguments), "--top", "9", "--json"])
        return json.loads(capsys.readouterr().out)["results"]

    query = image_directory / "it's/3.png"
    best = search(image_directory, "--image", query, "--index", tmp_path / "index", "--scoring", "global")[0]
    assert best == {"image": str(query), "score": pytest.approx(1, abs=1e-5)}
    query.unlink()
    assert len(search(tmp_path / "index", "a circle")) == 5
    assert len(search(image_directory, "a circle", "--index", tmp_path / "index")) == 4
    assert {result["id"] for result in search(tmp_path / "index", "a circle")} == {
        "0.png",
        "1.png",
        "2.png",
        "it's/4.png",
    }


def test_a_large_index_is_approximate_and_follows_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("structclip.search.index.MIN_APPROXIMATE_ROWS", 1000)
    vectors = torch.nn.functional.normalize(torch.randn(1200, 64, generator=torch.Generator().manual_seed(0)))
    images = [CatalogImage(str(row), ImageFile(str(row))) for row in range(len(vectors))]
    index = ImageIndex.open(StoragePath.from_uri(tmp_path), StoreMetadata("tower", 64, False, "model", "source"))
    for rows in (slice(0, 1100), slice(1100, None)):
        index.append(build_rows(images[rows], ImageFeatures(vectors[rows])))
        index.optimize()
    assert list((tmp_path / "images.lance/_indices").iterdir())
    index.remove(["7"])
    index.prewarm()
    for row in (0, 7, 1150):
        nearest_id = index.find_nearest(vectors[row].numpy(), 10, with_patches=False)["id"][0].as_py()
        assert (nearest_id == str(row)) == (index.find_path(str(row)) is not None) == (row != 7)
