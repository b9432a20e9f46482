import base64
import functools
import io
import json
import re
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
import torch
from fastapi.testclient import TestClient
from PIL import Image

import structclip
from structclip import SearchIndex
from structclip.errors import StructclipError
from structclip.fingerprints import compute_fingerprint
from structclip.serving.app import build_app
from structclip.serving.baseline import load_baseline
from structclip.serving.schemas import MAX_BODY_BYTES
from structclip.serving.server import bind_socket, run_server
from structclip.serving.service import Service
from structclip.sources import open_catalog

TEXTS = ["a red circle above a blue square", "a square without a circle", "<script>alert(1)</script>", ""]
COLORS = {"red.png": "red", "<b>&id=' .png": "green", "nested/blue.tiff": "blue"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("served")
    (directory / "nested").mkdir()
    for name, color in COLORS.items():
        Image.new("RGB", (900, 600), color).save(directory / name)
    return [directory / name for name in COLORS]


def build_service(address, data=None, baseline=None):
    if data is None:
        return Service(structclip.load(address, "cpu"))
    index = SearchIndex(address)
    baseline_model = load_baseline(index.model, str(address), baseline)
    return Service(index.model, index, baseline_model, functools.partial(open_catalog, str(data)))


def build_client(*arguments, service=None, **options):
    return TestClient(build_app(service or build_service(*arguments, **options)), base_url="http://localhost:8000")


@pytest.fixture(scope="module")
def client(trained, files):
    return build_client(trained, files[0].parent)


@pytest.fixture(scope="module")
def model(trained):
    return structclip.load(trained, "cpu", "grounded")


def encode_file(file):
    return base64.b64encode(file.read_bytes()).decode()


def post(client, path, **body):
    response = client.post(path, json=body)
    assert response.status_code == 200, response.text
    return next(iter(response.json().values()))


def assert_search_equals_scores(results, model, files):
    scores, rows = model.score(files, TEXTS[0])[:, 0].sort(descending=True)
    assert [result["image"] for result in results] == [str(files[row]) for row in rows]
    torch.testing.assert_close(torch.tensor([result["score"] for result in results]), scores, atol=1e-3, rtol=0)


def test_embeddings_and_scores_are_those_of_the_python_api(client, model, files):
    for actual, expected in [
        (post(client, "/embed", texts=TEXTS), model.encode_text(TEXTS)),
        (post(client, "/embed", images=[*map(encode_file, files)]), model.encode_image(files)),
        (post(client, "/score", image=encode_file(files[0]), texts=TEXTS), model.score(files[0], TEXTS)),
    ]:
        torch.testing.assert_close(torch.tensor(actual), expected)
    assert post(client, "/embed", texts=[]) == []


def test_search_locates_phrases_and_compares_with_the_starting_weights(client, model, files, tiny_clip):
    results = post(client, "/search", query=TEXTS[0], locate=True)
    assert_search_equals_scores(results, model, files)
    assert [entity["name"] for entity in results[0]["entities"]] == ["red circle", "blue square"]
    assert client.get("/health").json().items() >= {"status": "ok", "images": 3, "baseline": tiny_clip}.items()
    baseline_results = post(client, "/search", query=TEXTS[0], baseline=True)
    assert_search_equals_scores(baseline_results, structclip.load(tiny_clip), files)
    assert post(client, "/search", image=encode_file(files[2]), top=1)[0]["id"] == "nested/blue.tiff"


def test_a_baseline_with_another_image_tower_gets_its_own_index(tiny_clip, make_clip, files):
    other_clip = make_clip(embed_dim=16)
    results = post(build_client(tiny_clip, files[0].parent, baseline=other_clip), "/search", query=TEXTS[0], baseline=1)
    assert_search_equals_scores(results, structclip.load(other_clip), files)


@pytest.mark.parametrize("has_other_tower", [False, True])
def test_a_catalog_is_filtered_paged_and_reranked(tiny_clip, make_clip, files, tmp_path, has_other_tower):
    rows = [
        {"sku": sku, "image": str(file), "price": len(sku)} for sku, file in zip(["a", "bb", "bb"], files, strict=True)
    ]
    (tmp_path / "catalog.json").write_text(json.dumps([*rows, rows[0] | {"sku": "7", "price": 3}]))
    client = build_client(tiny_clip, tmp_path / "catalog.json", make_clip(embed_dim=16) if has_other_tower else None)
    assert client.get("/columns").json() == {"id": [], "sku": ["a", "bb", "7"], "price": [1, 2, 3]}
    for options in ({}, {"baseline": True}, {"scoring": "global"}):
        request = {"query": TEXTS[0], "filter": {"price": {"gt": 1}}, "top": 1, **options}
        pages = [client.post("/search", json=request | {"offset": offset}).json() for offset in (0, 1)]
        assert [page["has_more"] for page in pages] == [True, False]
        assert {page["results"][0]["columns"]["sku"] for page in pages} == {"bb", "7"}
        assert (pages[0]["results"][0]["probability"] is None) == bool(options)
    response = client.post("/rerank", json={"query": TEXTS[0], "ids": [7, "bb", "c"]}).json()
    assert response["unknown_ids"] == ["c"]
    assert response["results"] == post(client, "/search", query=TEXTS[0], filter={"id": [7, "bb"]})
    assert client.post("/search", json={"query": TEXTS[0], "min_score": 1e6}).json()["no_match"]
    for file in files[1:]:
        (result,) = post(client, "/search", image=encode_file(file), top=1)
        color = Image.open(io.BytesIO(client.get(result["thumbnail"]).content)).getpixel((0, 0))
        assert result["id"] == "bb" and color == pytest.approx(Image.open(file).getpixel((0, 0)), abs=3)


@pytest.mark.parametrize("has_other_tower", [False, True])
def test_the_server_follows_its_directory(tiny_clip, make_clip, files, tmp_path, has_other_tower):
    directory = shutil.copytree(files[0].parent, tmp_path / "photos")
    service = build_service(tiny_clip, directory, make_clip(embed_dim=16) if has_other_tower else None)
    client = build_client(service=service)

    def get_results():
        results, baseline = (post(client, "/search", image=encode_file(files[2]), baseline=b) for b in (False, True))
        assert {result["id"] for result in results} == {result["id"] for result in baseline}
        return {result["id"]: result for result in results}

    old_thumbnail = client.get(get_results()["red.png"]["thumbnail"]).content
    shutil.rmtree(directory / "nested")
    Image.open(files[2]).save(directory / "red.png")
    Image.open(files[0]).save(directory / "new.png")
    service.refresh_indexes()
    results = get_results()
    assert results.keys() == {"new.png", "red.png", files[1].name} and results["red.png"]["score"] > 0.9999
    assert client.get(results["red.png"]["thumbnail"]).content != old_thumbnail

    directory.rename(tmp_path / "unmounted")
    directory.mkdir()
    with pytest.raises(StructclipError, match="no image"):
        service.refresh_indexes()
    assert get_results() == {}
    (tmp_path / "unmounted").replace(directory)
    service.refresh_indexes()
    assert get_results() == results


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("structclip.json", '{"starting_model": "runs/first"}'),
        ("README.md", "# Structure-CLIP fine-tuned from `runs/first`"),
    ],
)
def test_the_baseline_is_the_runs_copy_and_never_a_relative_path(model, tiny_clip, tmp_path, name, content):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / name).write_text(content)
    assert load_baseline(model, str(tmp_path), None).name == f"the towers of {model.name}"
    shutil.copytree(tiny_clip.partition(":")[2], tmp_path / "starting_model" / compute_fingerprint("runs/first"))
    baseline = load_baseline(model, str(tmp_path / "model"), None)
    assert baseline.name == "runs/first"
    torch.testing.assert_close(baseline.encode_text(TEXTS), structclip.load(tiny_clip).encode_text(TEXTS))


def test_only_images_of_the_index_are_served(client, files):
    for result in post(client, "/search", query="a circle"):
        thumbnail = Image.open(io.BytesIO(client.get(result["thumbnail"]).content))
        assert (thumbnail.format, thumbnail.width) == ("JPEG", 512)
        assert thumbnail.getpixel((9, 9)) == pytest.approx(Image.open(result["image"]).getpixel((9, 9)), abs=3)
    unindexed = shutil.copy(files[0], files[0].with_name(".unindexed.png"))
    for image_id in (unindexed.name, str(files[0]), "nested/../red.png", "' OR id != '", ""):
        assert client.get("/thumbnail", params={"id": image_id}).status_code == 404
    assert client.get("/thumbnail", params={"id": "red.png", "image": str(unindexed)}).status_code == 404


@pytest.mark.parametrize(
    ("path", "body", "expected"),
    [
        ("/embed", "{}", "exactly one of texts and images"),
        ("/embed", "{", "JSON"),
        ("/embed", '{"texts": ["\\ud800"]}', "texts.0"),
        ("/embed", '{"texts": [], "\\ud800": 1}', "body"),
        ("/embed", f'{{"texts": ["{"a" * 2001}"]}}', "at most 2000 characters"),
        ("/embed", str({"texts": ["a"] * 257}).replace("'", '"'), "at most 256 items"),
        ("/embed", '{"images": ["dGV4dA=="]}', "images[0]: not an image"),
        ("/score", '{"image": "/data/a.png", "texts": ["a"]}', ""),
        ("/search", '{"query": "a", "top": 101}', "top"),
        ("/search", '{"image": ""}', "empty"),
        ("/search", "{}", "exactly one of query and image"),
        ("/search", '{"query": "a", "filter": "id = 1"}', "filter"),
        ("/search", '{"query": "a", "filter": {"\\ud800": 1}}', "no column"),
        ("/search", '{"query": "a", "offset": -1}', "offset"),
        ("/rerank", '{"query": "a", "ids": [[]]}', "ids"),
        ("/thumbnail", '{"image": "dGV4dA=="}', "not an image"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_request_gets_a_short_reason(client, path, body, expected):
    response = client.post(path, content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 422 and expected in response.json()["detail"] and len(response.text) < 200


def test_large_bodies_and_other_sites_are_refused(client):
    assert client.post("/embed", content=bytes(MAX_BODY_BYTES + 1)).status_code == 413
    assert client.post("/embed", content='{"texts": []}', headers={"Content-Type": "text/plain"}).status_code == 422
    statuses = [client.get("/", headers={"Host": host}).status_code for host in ("other.test", "[::1]:80", "127.0.0.1")]
    assert statuses == [400, 200, 200]


def test_the_page_loads_nothing_from_outside(client):
    for path in ("/", "/page.js", "/results.js", "/filters.js", "/page.css"):
        response = client.get(path)
        assert response.headers["Content-Security-Policy"].startswith("default-src 'self'")
        assert not re.search("https?:|innerHTML", response.text)
    assert client.get("/docs").status_code == 404
    assert {"/embed", "/score", "/search", "/health"} <= client.get("/openapi.json").json()["paths"].keys()


def test_without_images_search_says_what_is_missing(tiny_clip):
    response = build_client(tiny_clip).post("/search", json={"query": "a circle"})
    assert response.status_code == 404 and "--images" in response.json()["detail"]


def test_the_server_answers_on_its_socket_and_stops_on_a_signal(tiny_clip):
    service = build_service(tiny_clip)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def post_and_stop(url):
        try:
            return [
                requests.post(url, json=body, timeout=60).status_code for body in ({"images": [""]}, {"texts": [""]})
            ]
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with bind_socket("127.0.0.1", 0) as listener, ThreadPoolExecutor(1) as client_thread:
        listener.listen()
        statuses = client_thread.submit(post_and_stop, f"http://127.0.0.1:{listener.getsockname()[1]}/embed")
        run_server(service, listener, "127.0.0.1")
    for number, handler in handlers.items():
        signal.signal(number, handler)
    assert statuses.result() == [422, 200]


def test_a_used_port_is_one_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(StructclipError, match="--port"):
        bind_socket(*listener.getsockname())
