"""index_v1 has a released output of `embed` and two indexes. Their paths start at /proc/self/cwd."""

import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import structclip
from structclip import SearchIndex
from structclip.search.ranking import extend_attention
from structclip.sources import open_catalog

pytestmark = pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs /proc")

QUERY = "a red circle"


@pytest.fixture(scope="module")
def model():
    return structclip.load(f"local-dir:{Path(__file__).with_name('v1')}/clip", "cpu")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("index_v1"), tmp_path / "stored"))
    for file in Path("images").iterdir():
        os.utime(file, ns=(10**18, 10**18))


def get_scores(index):
    return {Path(result.image).stem: pytest.approx(result.score, abs=1e-4) for result in index.search(QUERY)}


def test_a_global_index_scores_as_it_did_and_needs_no_embedding(model):
    index, expected = SearchIndex(model, "global_index"), {"square": 0.3416, "wide": 0.3400, "tall": 0.3275}
    assert get_scores(index) == expected
    assert index.update("/proc/self/cwd/images").unchanged_count == 3 and get_scores(index) == expected


@pytest.mark.parametrize(("name", "data"), [("index", "images"), ("embeddings", "catalog.csv")])
def test_center_crop_rows_are_searched_and_updated_without_loss(model, name, data):
    def get_grid_shapes():
        results = SearchIndex(model, name).search(QUERY, locate=True)
        return {Path(result.image).stem: [e.attention.shape for e in result.entities] for result in results}

    assert get_grid_shapes() == {"wide": [(4, 12)], "tall": [(8, 4)], "square": [(4, 4)]}
    index, file, content = SearchIndex(model, name), Path("images/wide.png"), Path("images/wide.png").read_bytes()
    file.write_bytes(content[:40])
    summary = index.update(f"/proc/self/cwd/{data}")
    assert (summary.embedded_count, summary.kept_count) == (2, 1)
    file.write_bytes(content)
    assert get_grid_shapes() == {"wide": [(4, 12)], "tall": [(2, 2)], "square": [(2, 2)]}
    assert index.update(f"/proc/self/cwd/{data}").embedded_count == 1
    fresh = SearchIndex(model, "fresh")
    fresh.update(open_catalog(data))
    assert get_scores(index) == {Path(result.image).stem: result.score for result in fresh.search(QUERY)}
    if name == "embeddings":
        assert pq.read_table(name).sort_by("id")["price"].to_pylist() == ["10", "20", "30"]


def test_a_position_in_the_towers_input_becomes_one_in_the_photograph():
    left_half = np.array([[0.5, 0], [0.5, 0]])
    assert extend_attention(left_half, (300, 100), "shortest").sum(0).nonzero()[0].tolist() == [4, 5]
    assert extend_attention(left_half, (100, 200), "longest").sum(0).tolist() == [1, 0]
