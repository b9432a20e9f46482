"""The benchmarks that are built from captions or boxes: search, binding, spatial, negation and the held-out tests."""

import json
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pytest
from PIL import Image

from structclip.errors import StructclipError
from structclip.evaluation import evaluate, open_benchmark
from structclip.evaluation.held_out import build_held_out_benchmarks
from structclip.evaluation.readers.binding import build_binding_benchmark
from structclip.evaluation.readers.prompts import add_article
from structclip.evaluation.readers.search import build_search_benchmark
from structclip.evaluation.runner import has_enough_items, score_benchmark
from structclip.inference.embedding import extract_image_features
from structclip.reports import RunDetails, render_report
from structclip.sources import Caption, CaptionedImage


@dataclass(frozen=True)
class SolidImage:
    """An image source that has pixels and no file."""

    name: str
    color: str = "black"

    def load(self):
        return Image.new("RGB", (8, 8), self.color)


def build_records(*rows):
    """Each row is a color followed by captions. Images are named by their index."""
    return [
        CaptionedImage(SolidImage(str(index), color), tuple(map(Caption, captions)))
        for index, (color, *captions) in enumerate(rows)
    ]


def get_queries(benchmark):
    """Return the names of the positive and of the negative images, by query text."""
    return {
        benchmark.texts[query.text_index]: tuple(
            [benchmark.images[index].name for index in indices]
            for indices in (query.positive_indices, query.negative_indices)
        )
        for query in benchmark.task.queries
    }


def test_binding_folds_plurals_and_synonyms_and_pools_an_images_captions():
    records = build_records(
        ("red", "A man in a red shirt"),
        ("red", "Two girls wear red shirts"),
        ("blue", "A boy in a blue t-shirt", "A boy holds a red ball"),
        ("blue", "A boy in a blue shirt"),  # Nothing is red.
        ("blue", "A boy in a large shirt holds a red ball"),  # No other color of shirt.
        ("red", "A man in a red shirt and a man in a blue shirt"),
        ("black", "A wooden table"),
        ("black", "A metal table and a wood chair"),
    )
    benchmark = build_binding_benchmark(records)
    assert get_queries(benchmark) == {
        "a photo of a red shirt.": (["0", "1", "5"], ["2"]),
        "a photo of a wooden table.": (["6"], ["7"]),
    }
    assert [query.split for query in benchmark.task.queries] == ["color", "material"]
    assert not has_enough_items(benchmark)
    assert build_binding_benchmark(records[:2]) is None


@pytest.fixture
def binding_records():
    """The query "red car" has 3 positives and 3 negatives, and "green door" has 1 of each."""
    return build_records(
        *[(color, "A red car") for color in ("red", "red", "blue")],
        *[("blue", "A white car and a red bench")] * 3,
        ("red", "A green door"),
        ("lime", "A white door and a green bench"),
    )


def test_a_rare_binding_query_weighs_less(binding_records, make_color_model):
    benchmark, model = build_binding_benchmark(binding_records), make_color_model()
    scores = evaluate({"m": model}, [benchmark]).results["binding"].models["m"]
    red_car_auc = 100 * (1 + 1 + 0.5) / 3
    assert scores.score.value == pytest.approx((red_car_auc + 0 / 9) / (1 + 1 / 9))
    assert scores.auxiliary_metrics["frequent_colors"].value == pytest.approx(red_car_auc)
    features = extract_image_features(model, benchmark.images)
    assert score_benchmark(benchmark, model, features) == pytest.approx(scores.score.value)
    with pytest.raises(ValueError, match="2 rows for 8"):
        score_benchmark(benchmark, model, features.select(slice(2)))


def test_binding_has_controls_and_cases_with_two_images(binding_records, make_color_model):
    evaluation = evaluate({"m": make_color_model()}, [build_binding_benchmark(binding_records)])
    result = evaluation.results["binding"]
    assert (list(result.controls), list(result.shuffled)) == (["chance"], ["m"])
    assert result.controls["chance"].score.value == pytest.approx(50)
    [win], [loss] = result.wins, result.losses
    assert (win.positive.text.text, loss.positive.text.text) == ("a photo of a red car.", "a photo of a green door.")
    assert win.positive.similarities["m"] > win.negative.similarities["m"]
    assert loss.positive.similarities["m"] < loss.negative.similarities["m"]
    assert win.positive.jpeg != win.negative.jpeg


def test_binding_has_enough_items_from_30_queries():
    nouns = ["car", "door", "bench", "shirt", "ball", "truck", "bus", "boat", "hat", "chair"]
    rows = [
        ("red", text)
        for noun in nouns
        for color in ("red", "green", "white")
        for text in (f"A {color} {noun}", f"A blue {noun} and a {color} kite")
    ]
    assert has_enough_items(build_binding_benchmark(build_records(*rows)))
    assert not has_enough_items(build_binding_benchmark(build_records(*rows[:-1])))


def test_only_the_forgetting_check_uses_other_images(binding_records):
    other = SolidImage("trained on")
    benchmarks = build_held_out_benchmarks(binding_records, [other])
    assert [each.name for each in benchmarks if other in (region.source for region in each.images)] == ["forgetting"]


def test_a_run_gets_the_benchmarks_that_its_data_supports(binding_records, make_color_model):
    benchmarks = build_held_out_benchmarks(binding_records)
    names = ["held_out_retrieval", "held_out_search", "held_out_binding", "held_out_swaps", "forgetting"]
    assert [benchmark.name for benchmark in benchmarks] == names
    assert [benchmark.name for benchmark in build_held_out_benchmarks(binding_records[:2])] == names[::4]
    assert build_held_out_benchmarks([]) == []

    evaluation = evaluate({"before": make_color_model(), "after": make_color_model()}, benchmarks, language_model=None)
    forgetting = evaluation.results["forgetting"]
    before, after = (scores.score for scores in forgetting.models.values())
    change = forgetting.differences["after"].score
    assert (before.low, before.high, after.value) == (100, 100, 100)
    assert (change.low, change.high) == pytest.approx((after.low - 100, 0))
    assert evaluation.results["forgetting"].shuffled["before"].score.value < 100
    assert "Too few test items" in render_report(evaluation, RunDetails())
    json.dumps(evaluation.to_json(), allow_nan=False)
    with pytest.raises(StructclipError, match="forgetting compares models"):
        evaluate({"after": make_color_model()}, benchmarks)


CATEGORIES = ["cup", "apple", "red vase"]


@pytest.fixture
def write_instances(tmp_path, write_image):
    """Return a function that writes 100 x 100 images' boxes, each as (category, x, y, width, height[, iscrowd])."""

    def write_instances_file(boxes_by_image):
        content = {"images": [], "annotations": []}
        content["categories"] = [{"id": index, "name": name} for index, name in enumerate(CATEGORIES)]
        for index, boxes in enumerate(boxes_by_image):
            write_image(tmp_path / f"val2017/{index}.png", "red" if any(box[0] == 2 for box in boxes) else "blue")
            content["images"].append({"id": index, "file_name": f"{index}.png", "width": 100, "height": 100})
            content["annotations"] += [
                {"image_id": index, "category_id": box[0], "bbox": box[1:5], "iscrowd": sum(box[5:])} for box in boxes
            ]
        file = tmp_path / "annotations/instances_val2017.json"
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(content))
        return str(file)

    return write_instances_file


def get_items(benchmark):
    task = benchmark.task
    return sorted(
        (benchmark.images[image].name, benchmark.texts[caption], benchmark.texts[negative])
        for image, (caption, negative) in zip(task.image_indices, task.text_indices, strict=True)
    )


def test_spatial_asks_each_pair_in_both_orders(write_instances, score_data, tmp_path):
    cup, apple = (0, 0, 0, 40, 40), (1, 40, 10, 40, 40)
    file = write_instances([[cup, apple], [cup, cup, apple], [cup, (*apple, 1)], [cup, (1, 50, 0, 10, 30)]])
    assert get_items(open_benchmark("spatial", file)) == [
        ("0.png", "a photo of a cup to the left of an apple", "a photo of a cup to the right of an apple"),
        ("0.png", "a photo of an apple to the right of a cup", "a photo of an apple to the left of a cup"),
    ]
    result = score_data("spatial", tmp_path)
    assert (result["splits"], result["controls"]["chance"]["score"]) == ({"left_right": 0}, 50)


@pytest.mark.parametrize("seed", range(3))
def test_spatial_and_negation_equal_a_plain_implementation(write_instances, score_data, seed):
    generator = np.random.default_rng(seed)
    images = [
        [(int(category), *generator.integers(8, 50, 4).tolist()) for category in generator.integers(3, size=3)]
        for _ in range(80)
    ]
    file, phrases = write_instances(images), ["a cup", "an apple", "a red vase"]

    expected_items = []
    for index, boxes in enumerate(images):
        single = [box for box in boxes if sum(other[0] == box[0] for other in boxes) == 1 and box[3] * box[4] > 300]
        for a, b in permutations(single, 2):
            for axis, before, after in ((1, "to the left of", "to the right of"), (2, "above", "below")):
                texts = [f"a photo of {phrases[a[0]]} {relation} {phrases[b[0]]}" for relation in (before, after)]
                if a[axis] + a[axis + 2] <= b[axis]:
                    expected_items.append((f"{index}.png", *texts))
                if b[axis] + b[axis + 2] <= a[axis]:
                    expected_items.append((f"{index}.png", *reversed(texts)))
    assert get_items(open_benchmark("spatial", file)) == sorted(expected_items)

    expected_queries, aucs = {}, []
    visible = [{box[0] for box in boxes if box[3] * box[4] > 200} for boxes in images]
    annotated = [{box[0] for box in boxes} for boxes in images]
    for x, y in permutations(range(3), 2):
        positives = [index for index in range(80) if x in visible[index] and y not in annotated[index]]
        negatives = [index for index in range(80) if {x, y} <= visible[index]]
        if min(len(positives), len(negatives)) >= 5:
            names = tuple([f"{index}.png" for index in side] for side in (positives, negatives))
            expected_queries[f"a photo of {phrases[x]} without {phrases[y]}."] = names
            # The color model prefers the red images if the query has the red vase, and otherwise ties all images.
            scores = [int(2 in (x, y) and 2 in categories) for categories in annotated]
            aucs.append(np.mean([50 + 50 * (scores[p] - scores[n]) for p in positives for n in negatives]))
    assert get_queries(open_benchmark("negation", file)) == expected_queries
    assert score_data("negation", file)["score"] == pytest.approx(np.mean(aucs))


def test_unusable_instances_are_an_error(write_instances, tmp_path):
    file = write_instances([[(0, 0, 0, 40, 40)]])
    for name, message in (("spatial", "found no item"), ("negation", "found no query")):
        with pytest.raises(StructclipError, match=message):
            open_benchmark(name, file)
    with pytest.raises(StructclipError, match=r"annotations\.0 has image_id 0 and category_id 9"):
        open_benchmark("spatial", write_instances([[(9, 0, 0, 40, 40)]]))
    (tmp_path / "captions.json").write_text('{"images": [], "annotations": [{"image_id": 1, "caption": "a cup"}]}')
    with pytest.raises(StructclipError, match="not in the format of COCO instances"):
        open_benchmark("negation", str(tmp_path / "captions.json"))


def get_search_queries(benchmark):
    """Return the family and the indices of the relevant images, by query text."""
    assert list(benchmark.texts) == [query.text for query in benchmark.task.queries]
    return {query.text: (query.family, sorted(query.relevant_images or ())) for query in benchmark.task.queries}


def test_search_queries_from_boxes(write_instances, score_data, tmp_path):
    left_cup, right_apple, tiny_apple = (0, 0, 0, 40, 40), (1, 60, 0, 40, 40), (1, 0, 0, 5, 5)
    vase, vase_crowd = (2, 30, 30, 40, 40), (2, 30, 30, 40, 40, 1)
    images = [[left_cup, right_apple]] * 5 + [[left_cup, left_cup]] * 3 + [[left_cup, tiny_apple]]
    benchmark = open_benchmark("search", write_instances([*images, *[[vase, vase]] * 15, [vase, vase_crowd]]))
    both = [0, 1, 2, 3, 4]
    assert get_search_queries(benchmark) == {
        "a cup": ("object", list(range(9))),
        "an apple": ("object", both),
        "a red vase": ("object", list(range(9, 25))),
        "an apple and a cup": ("and", both),
        "an apple or a cup": ("or", list(range(9))),
        "a cup without an apple": ("without", [5, 6, 7]),
        "a cup to the left of an apple": ("left_of", both),
        "a cup on the left": ("side", [*both, 8]),
        "an apple on the right": ("side", both),
        "two cups": ("count", [5, 6, 7]),
        "two red vases": ("count", list(range(9, 24))),
        **{f"a {color} red vase": ("color", []) for color in ("red", "blue", "yellow", "white")},
    }
    result = score_data("search", tmp_path)
    assert set(result["splits"]) == {"object", "and", "or", "without", "left_of", "side", "count"}
    assert result["score"] == pytest.approx(np.mean(list(result["splits"].values())))
    assert (result["items"], result["color_object_in_top5"]["items"]) == (11, 4)
    with pytest.raises(StructclipError, match="search found no query"):
        open_benchmark("search", write_instances(images[:2]))


def test_search_queries_from_captions():
    records = build_records(
        *[("red", "A man rides a brown horse")] * 3,
        *[("red", "A girl is riding a horse", "Two buses")] * 3,
        *[("red", "A street without a horse")] * 2,
    )
    riders = list(range(6))
    assert get_search_queries(build_search_benchmark(records)) == {
        "a person": ("object", riders),
        "a horse": ("object", riders),
        "buses": ("object", [3, 4, 5]),
        "a horse and a person": ("and", riders),
        "a brown horse": ("color", [0, 1, 2]),
        "two buses": ("count", [3, 4, 5]),
        "a person riding a horse": ("relation", riders),
    }
    assert build_search_benchmark(records[:3]) is None


def test_search_queries_from_product_columns(tmp_path, write_image):
    rows = ["Red,Jeans"] * 3 + [",Jeans"] + ["Orange,Umbrella"] * 3 + ["Red,"]
    for index in range(len(rows)):
        write_image(tmp_path / f"{index}.png", "red")
    lines = [f"{index}.png,Model {index},{row}" for index, row in enumerate(rows)]
    (tmp_path / "products.csv").write_text("\n".join(["image,title,Colour,Product Type", *lines]))
    assert get_search_queries(open_benchmark("search", str(tmp_path / "products.csv"))) == {
        "jeans": ("object", [0, 1, 2, 3]),
        "an umbrella": ("object", [4, 5, 6]),
        "red jeans": ("color", [0, 1, 2]),
        "an orange umbrella": ("color", [4, 5, 6]),
    }


@pytest.mark.parametrize("phrase", ["an apple", "a uniform", "an SUV", "a bus", "a wine glass", "skis", "red hair"])
def test_a_noun_phrase_gets_the_article_that_it_takes(phrase):
    assert add_article(phrase.removeprefix("a ").removeprefix("an ")) == phrase
