"""The search page in Chromium, on drawn scenes. The model is random, so the test of marks edits its responses."""

import functools
import json
import os
import random
import shutil
import socket
import threading
import time

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from structclip import SearchIndex
from structclip.datasets.synthetic import generate_scene, render_scene
from structclip.serving.app import build_app
from structclip.serving.service import Service
from structclip.sources import open_catalog

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

QUERY = "a red circle and a blue square without a star"
SCENE_COUNT, PAGE_SIZE = 30, 12
PHONE = {"width": 360, "height": 640}
expect.set_options(timeout=30_000)


def get_name(index):
    return f"2024/Summer holiday in Portugal/<b>the scene with the number {index:02d}.png"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, lines = tmp_path_factory.mktemp("scenes"), []
    (directory / get_name(0)).parent.mkdir(parents=True)
    for index in range(SCENE_COUNT):
        render_scene(generate_scene(random.Random(index))).resize((300, 150)).save(directory / get_name(index))
        lines.append(json.dumps({"image": get_name(index), "season": ["summer", "winter"][index % 2], "price": index}))
    (directory / "catalog.jsonl").write_text("\n".join(lines))
    return directory


@pytest.fixture(scope="module")
def url(tiny_clip, directory):
    index, stopped = SearchIndex(tiny_clip), threading.Event()
    read_catalog = functools.partial(open_catalog, str(directory / "catalog.jsonl"))
    service = Service(index.model, index, index.model.with_scoring("global"), read_catalog)
    server = uvicorn.Server(uvicorn.Config(build_app(service), log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as patch:
        patch.setattr("structclip.serving.service.POLL_SECONDS", 1)
        threads = [threading.Thread(target=server.run, args=([listener],))]
        threads.append(threading.Thread(target=service.refresh_until, args=(stopped,)))
        for thread in threads:
            thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        server.should_exit = True
        stopped.set()
        for thread in threads:
            thread.join()


@pytest.fixture(scope="module")
def browser():
    flags = "gpu quic background-networking component-update sync"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[f"--disable-{flag}" for flag in flags.split()])


@pytest.fixture
def page(browser, url):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        yield page
        assert not errors


def submit_query(page, query=QUERY):
    page.get_by_label("Query").fill(query)
    page.keyboard.press("Enter")


def get_ids(page, count=PAGE_SIZE):
    expect(tiles := page.locator("#model .tile")).to_have_count(count)
    return tiles.evaluate_all("tiles => tiles.map((tile) => tile.title)")


def edit_responses(page, edit):
    def fulfill(route):
        edit(content := route.fetch().json())
        route.fulfill(json=content)

    page.route("**/search", fulfill)


def test_every_search_survives_reload_back_and_a_new_tab(page, directory):
    submit_query(page)
    text_ids = get_ids(page)
    page.locator("#file").set_input_files(directory / get_name(7))
    expect(page.get_by_role("status")).to_contain_text("your image")
    image_ids = get_ids(page)
    assert image_ids[0] == get_name(7)
    page.reload()
    (tab := page.context.new_page()).goto(page.url)
    for view in (tab, page):
        assert get_ids(view) == image_ids
        expect(view.get_by_label("Query")).to_have_value("")
        expect(view.locator("#query-image")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Query")).to_have_value(QUERY)
    assert get_ids(page) == text_ids
    page.go_back()
    expect(page.get_by_label("Query")).to_have_value("")
    assert get_ids(page, 0) == []


def test_a_result_opens_whole_by_keyboard_on_a_phone_and_finds_similar_ones(page):
    page.set_viewport_size(PHONE)
    submit_query(page)
    first_id = get_ids(page)[0]
    caption = page.locator("#model .id").first
    assert caption.inner_text() == first_id.rpartition("/")[2]
    assert caption.evaluate("element => element.scrollWidth <= element.clientWidth")
    for _ in range(8):  # past By image, Filter, the comparison and the two phrases
        if not page.locator(".tile:focus").count():
            page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(dialog := page.get_by_role("dialog", name=first_id)).to_be_visible()
    for text in ("season", "“red circle”", "% likely"):
        expect(dialog).to_contain_text(text)
    expect(dialog.locator(".frame")).to_have_css("aspect-ratio", "2 / 1")
    assert dialog.locator("img").bounding_box()["width"] > 0.8 * PHONE["width"]
    page.keyboard.press("Escape")
    expect(page.locator("#model .tile").first).to_be_focused()
    page.locator("#model .tile").last.scroll_into_view_if_needed()
    for heading in ("This model", "Plain CLIP"):
        expect(page.get_by_role("heading", name=heading)).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text(f"the image {first_id}")
    page.reload()
    assert get_ids(page)[0] == first_id


def test_only_what_was_found_is_marked_and_no_match_is_stated(page):
    def find_entities(content):
        content["no_match"] = len(content["results"][0]["entities"]) == 1
        for row, result in enumerate(content["results"]):
            for entity in result["entities"]:
                entity["found"] = entity["negated"] or row == 0 or (row == 1 and entity["name"] == "blue square")
                entity["attention"] = [[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 0]]

    edit_responses(page, find_entities)
    submit_query(page)
    expect(page.locator("#model .label")).to_have_text(["red circle", "blue square", "blue square"])
    page.get_by_role("button", name="red circle", exact=True).click()
    expect(page.locator("#model .label")).to_have_text(["red circle"])
    expect(page.locator("#model .frame").first).to_have_css("aspect-ratio", "2 / 1")
    image, box, label = (page.locator(f"#model {name}").first.bounding_box() for name in ("img", ".box", ".label"))
    assert (box["x"] - image["x"]) / image["width"] == pytest.approx(0.75, abs=0.01)
    assert (box["y"] - image["y"]) / image["height"] == pytest.approx(0.25, abs=0.01)
    assert label["y"] >= box["y"] + box["height"] - 1
    submit_query(page, "a submarine")
    expect(page.get_by_role("status")).to_contain_text("No match for “a submarine”")
    assert get_ids(page) and not page.locator(".box").count()


def test_filters_more_results_and_the_comparison_are_kept_in_the_address(page):
    submit_query(page)
    first_ids = get_ids(page)
    page.get_by_label("Compare with plain CLIP").uncheck()
    for count in (2 * PAGE_SIZE, SCENE_COUNT):
        page.get_by_role("button", name="More results").click()
        ids = get_ids(page, count)
    page.reload()
    assert get_ids(page, SCENE_COUNT) == ids and ids[:PAGE_SIZE] == first_ids
    for name in ("#more", "#baseline"):
        expect(page.locator(name)).to_be_hidden()
    for column, operator, value in [("season", "is", "winter"), ("price", "is at most", "10")]:
        page.get_by_role("button", name="Filter", exact=True).click()
        page.get_by_label("Column").select_option(column)
        page.get_by_label("Comparison").select_option(label=operator)
        page.get_by_label("Value").fill(value)
        page.keyboard.press("Enter")
    page.reload()
    assert sorted(get_ids(page, 5)) == [get_name(index) for index in range(1, 10, 2)]
    page.get_by_label("Remove the filter season is winter").click()
    assert len(get_ids(page, 11)) == 11


def test_a_failed_search_clears_the_results_and_says_why(page, directory):
    submit_query(page)
    get_ids(page)
    page.locator("#file").set_input_files(directory / "catalog.jsonl")
    expect(page.get_by_role("status")).to_contain_text("not an image")
    assert get_ids(page, 0) == []
    submit_query(page)
    get_ids(page)
    page.context.set_offline(True)
    submit_query(page, "a star")
    expect(page.get_by_role("status")).to_contain_text("The server can't be reached")
    assert get_ids(page, 0) == []


def test_text_that_is_typed_before_the_server_answers_stays(page):
    held = []
    page.route("**/health", lambda route: held.append(route))
    with page.expect_request("**/health"):
        page.reload()
    page.get_by_label("Query").fill("a red")
    held[0].continue_()
    expect(page.get_by_role("status")).to_contain_text(f"{SCENE_COUNT} images")
    expect(page.get_by_label("Query")).to_have_value("a red")


def test_a_deleted_photograph_disappears_without_a_restart(page, directory, url):
    submit_query(page)
    first_id, *other_ids = get_ids(page)
    moved, deadline = (directory / first_id).rename(directory / "moved"), time.monotonic() + 60
    while page.request.get(f"{url}health").json()["images"] == SCENE_COUNT and time.monotonic() < deadline:
        time.sleep(0.2)
    page.reload()
    assert get_ids(page)[:-1] == other_ids
    moved.rename(directory / first_id)
