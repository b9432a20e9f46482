import json

import pytest
import torch

from structclip import SearchIndex
from structclip.errors import StructclipError
from structclip.inference.explanation import Match, Term
from structclip.model.features import ImageFeatures
from structclip.search.ranking import select_page
from structclip.search.rows import RowFields, build_rows
from structclip.search.store import MIN_APPROXIMATE_ROWS

QUERY = "a red circle to the left of a blue square"
COLORS = ["red", "blue", "it's \"); --"]
ROW_COUNT = 45


@pytest.fixture(scope="module")
def catalog(tmp_path_factory, write_image):
    """Each image is there three times, so that ties cross the boundaries of pages and of candidates."""
    directory, lines = tmp_path_factory.mktemp("catalog"), []
    for row in range(ROW_COUNT):
        write_image(directory / f"{row}.png", row // 3)
        values = {"color": COLORS[row % 3], "price": str(row) if row else None, "new": row < 2, "a.`b": ["x", row]}
        lines.append(json.dumps({"id": row, "image": f"{row}.png", **values}))
    (directory / "catalog.jsonl").write_text("\n".join(lines))
    return directory / "catalog.jsonl"


@pytest.fixture(scope="module")
def index(model, catalog):
    index = SearchIndex(model, catalog.with_name("index"), candidate_count=8)
    index.update(catalog)
    return index


def get_ids(results):
    return [int(result.id) for result in results]


@pytest.mark.parametrize("query", [QUERY, "a circle without a square", "it's \"); --", ""])
def test_the_best_candidates_by_cosine_are_reranked(model, image_directory, query, capfd):
    index, files = SearchIndex(model, candidate_count=3), sorted(image_directory.rglob("*.png"))
    index.update(image_directory)
    results = index.search(query, top=2, locate=True)
    images, text = model.extract_image_features(files), model.extract_text_features(query)
    matches = model.match(images, text)
    candidates = (images.embeddings @ text.embeddings[0]).topk(3).indices.tolist()
    best = sorted(candidates, key=lambda row: -matches[row].score)[:2]
    assert [result.image for result in results] == [str(files[row]) for row in best]
    for result, row in zip(results, best, strict=True):
        assert result.score == pytest.approx(matches[row].score, abs=1e-3)
        expected = [pytest.approx(entity.to_json(), abs=1e-3) for entity in matches[row].entities]
        assert [entity.to_json() for entity in result.entities] == expected
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("options", [{}, {"scoring": "global"}, {"filter": {"color": {"ne": "red"}}}])
def test_pages_neither_repeat_nor_skip_a_result(index, options):
    def read_pages(top):
        pages = [index.search(QUERY, top=top, offset=offset, **options) for offset in range(0, ROW_COUNT + top, top)]
        assert [page.has_more for page in pages] == [*map(bool, pages[1:]), False]
        return [row for page in pages for row in get_ids(page)]

    ids = read_pages(7)
    assert ids == read_pages(5) and sorted(ids) == [
        row for row in range(ROW_COUNT) if row % 3 or "filter" not in options
    ]


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"color": COLORS[2], "price": {"lt": 10}}, [2, 5, 8]),
        ({"color": ["red", "blue"], "price": {"gte": 4, "lte": 7.5}}, [4, 6, 7]),
        ({"price": 7}, [7]),
        ({"price": None}, [0]),
        ({"new": True}, [0, 1]),
        ({"id": ["3", 40]}, [3, 40]),
        ({"a.`b": 11}, [11]),
        ({"color": {"contains": "BLU"}, "id": {"gt": 40}}, [43]),
        ({"color": "' OR ''='"}, []),
        ({"color": []}, []),
    ],
)
def test_a_filter_applies_before_the_candidates_are_chosen(index, conditions, expected):
    results = index.search(QUERY, top=8, filter=conditions)
    assert sorted(get_ids(results)) == expected and (expected or results.no_match)
    assert all(result.columns["color"] == COLORS[int(result.id) % 3] for result in results)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"filter": "color = 'red'"}, "must be an object"),
        ({"filter": {"colour": "red"}}, "no column 'colour'.*'color'"),
        ({"filter": {"price": {"<": 3}}}, "not one of the operators"),
        ({"filter": {"price": {"lt": [3]}}}, "one value"),
        ({"offset": -1}, "offset"),
        ({"scoring": "other"}, "global or grounded"),
        ({"image": b""}, "exactly one"),
    ],
)
def test_a_bad_argument_is_named(index, arguments, expected):
    with pytest.raises(StructclipError, match=expected):
        index.search(QUERY, **arguments)


@pytest.mark.parametrize(
    ("probabilities", "candidate_count", "expected"),
    [([0.6], 20, False), ([0.6], 500, True), ([0.95, 0.6], 500, False), ([0.95, 0.01], 20, True), ([], 500, False)],
)
def test_a_match_needs_more_certainty_among_more_candidates(probabilities, candidate_count, expected):
    def build_match(values):
        return Match(0.0, [Term("presence", "", 0, p) for p in values], [])

    matches = [build_match([0.0])] * (candidate_count - 1) + [build_match(probabilities)]
    block = [(RowFields(str(row), "", ""), match) for row, match in enumerate(matches)]
    assert [select_page([block], offset, 5, None)[1].no_match for offset in (0, 15)] == [expected] * 2


def test_a_score_is_the_same_in_search_and_rerank_and_with_any_limit(index):
    ranked = index.search(QUERY, top=ROW_COUNT)
    scores = {result.id: pytest.approx(result.score, abs=1e-4) for result in ranked}
    reranked = index.rerank(QUERY, [44, "9", "unknown", 9, 3, 20], filter={"id": {"ne": 3}})
    assert get_ids(reranked) == [row for row in get_ids(ranked) if row in (9, 20, 44)]
    assert reranked.unknown_ids == ["unknown"] and all(result.score == scores[result.id] for result in reranked)
    assert index.search(QUERY, top=ROW_COUNT, min_score=ranked[8].score - 1e-5) == ranked[:9]
    assert index.search(QUERY, min_score=1e6).no_match and index.rerank(QUERY, []).no_match


def test_the_command_has_the_options_of_the_index(index, catalog, run_command):
    options = ["--top", 2, "--offset", 1, "--filter", '{"color": "red"}', "--candidates", 8, "--min-score", -1e6]
    output, _ = run_command("search", catalog.with_name("index"), QUERY, *options)
    expected = index.search(QUERY, top=2, offset=1, filter={"color": "red"})
    assert [(item["id"], item["columns"]) for item in output["results"]] == [(r.id, r.columns) for r in expected]
    assert output["no_match"] == expected.no_match
    assert "--filter is not JSON" in run_command("search", catalog, QUERY, "--filter", "color=red")[1]


def test_a_global_index_takes_an_image_query_and_can_be_searched_alone(model, run_command, image_directory, tmp_path):
    def search(*arguments):
        return run_command("search", *arguments, "--top", 9)[0]["results"]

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
    with pytest.raises(StructclipError, match="needs patch features"):
        SearchIndex(model, tmp_path / "index").search("a circle", scoring="grounded")


def test_a_search_survives_an_update_that_deletes_its_files(model, image_directory, tmp_path, write_image):
    writer, reader = SearchIndex(model, tmp_path / "index"), SearchIndex(model, tmp_path / "index")
    writer.update(image_directory)
    seeds = [20]

    def update_and_read(snapshot):
        if seeds:
            write_image(image_directory / "0.png", seeds.pop())
            writer.update(image_directory)
        return snapshot.read_features(snapshot.rows.index.tolist())

    assert len(reader.store.read(update_and_read)) == 5
    assert reader.search(image=image_directory / "0.png")[0].score == pytest.approx(1, abs=1e-5)


def test_a_tower_that_squashes_its_images_is_indexed_and_located(transformers_siglip, image_directory):
    index, file = SearchIndex(transformers_siglip), image_directory / "1.png"
    assert index.update(image_directory).embedded_count == index.update(image_directory).unchanged_count == 5
    assert index.search(image=file)[0].id == "1.png"
    (result,) = index.rerank(QUERY, ["1.png"], locate=True)
    images = index.model.extract_image_features(sorted(image_directory.rglob("*.png")))
    match = index.model.match(images, index.model.extract_text_features(QUERY))[1]
    assert len(result.entities) == 2
    assert [e.to_json() for e in result.entities] == [pytest.approx(e.to_json(), abs=1e-3) for e in match.entities]


def test_a_large_index_is_approximate_and_still_pages_filters_and_follows_changes(model, image_directory, tmp_path):
    index = SearchIndex(model, tmp_path / "index", candidate_count=100)
    index.update(image_directory)
    vectors = torch.randn(MIN_APPROXIMATE_ROWS + 500, 32, generator=torch.Generator().manual_seed(0))
    fields = [
        RowFields(str(row), f"/lost/{row}", "", "", json.dumps({"lot": row % 999})) for row in range(len(vectors))
    ]
    index.store.add_rows(build_rows(fields, ImageFeatures(vectors := torch.nn.functional.normalize(vectors))))
    (image_directory / "0.png").rename(image_directory / "moved.png")
    assert index.update(image_directory).kept_count == len(vectors) and list(tmp_path.glob("index/*/_indices/*"))

    index = SearchIndex(model, tmp_path / "index", candidate_count=100)
    assert index.search(image=image_directory / "moved.png")[0].id == "moved.png"
    assert sorted(get_ids(index.search(QUERY, top=50, filter={"lot": 5}))) == list(range(5, len(vectors), 999))
    assert len({r.id for offset in range(0, 450, 90) for r in index.search(QUERY, top=90, offset=offset)}) == 450
    exact = (vectors @ model.encode_text(QUERY)[0]).topk(10).indices.tolist()
    assert len({*map(str, exact)} & {result.id for result in index.search(QUERY, scoring="global")}) >= 9
    assert len(index.search(QUERY, offset=len(index) - 3, scoring="global")) == 3

    for file in tmp_path.glob("index/*/_indices/*/*"):
        file.write_bytes(b"")
    assert "is corrupt" in index.update(image_directory).warnings[0]
