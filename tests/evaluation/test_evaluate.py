import json
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from itertools import permutations

import pytest
from click.testing import CliRunner

import structclip
from structclip.cli.evaluate import evaluate_command
from structclip.errors import StructclipError
from structclip.evaluation import evaluate, open_benchmark, runner
from structclip.evaluation.language_model import compute_mean_log_probs
from structclip.evaluation.registry import BENCHMARKS
from structclip.inference.embedding import extract_image_features
from structclip.model.features import ImageFeatures

ITEMS = [
    ("red", "a blue book and a red dress", "a red book and a blue dress"),
    ("green", "a green hat and a blue book", "a blue hat and a green book"),
    ("blue", "a blue hat", "a red hat"),
    ("red", "a green book and a red dress", "a red book and a green dress"),
]


@pytest.fixture
def data(tmp_path, write_image):
    for color, *_ in ITEMS:
        write_image(tmp_path / f"val2017/{color}.jpg", color)
    rows = [{"filename": f"{color}.jpg", "caption": true, "negative_caption": false} for color, true, false in ITEMS]
    (tmp_path / "swap_att.json").write_text(json.dumps(dict(enumerate(rows))))
    (tmp_path / "captions.csv").write_text("image,caption\nval2017/red.jpg,red\nval2017/blue.jpg,blue\n")
    return tmp_path


@pytest.fixture
def sugarcrepe(data):
    return open_benchmark("sugarcrepe", str(data))


@pytest.fixture
def models(make_color_model):
    return {"before": make_color_model(), "after": make_color_model(reverse_words=True)}


def test_an_image_is_embedded_once_for_each_image_tower(data, sugarcrepe, models, make_color_model):
    calls = []

    def extract_and_record(model, regions):
        calls.append(len(regions))
        return extract_image_features(model, pickle.loads(pickle.dumps(regions)))

    benchmarks = [sugarcrepe, open_benchmark("retrieval", str(data / "captions.csv"))]
    results = evaluate(
        {**models, "other": make_color_model(image_fingerprint="x")}, benchmarks, extract_and_record, None
    ).to_json()
    assert calls == [3, 3]
    assert results["retrieval"]["models"]["after"]["score"] == 100


def test_later_models_are_compared_with_the_first_deterministically(sugarcrepe, models):
    evaluation = evaluate(models, [sugarcrepe], language_model=None)
    result = evaluation.to_json()["sugarcrepe"]
    assert [scores["score"] for scores in result["models"].values()] == [50, 75]
    assert (list(result["differences"]), result["differences"]["after"]["score"]) == (["after"], 25)
    assert evaluate(models, [sugarcrepe], language_model=None) == evaluation


def test_cases_are_the_flipped_items_one_per_image(sugarcrepe, models):
    result = evaluate(models, [sugarcrepe], language_model=None).results["sugarcrepe"]
    [win], [loss] = result.wins, result.losses
    assert (win.positive.text.text, loss.positive.text.text) == (ITEMS[0][1], ITEMS[1][1])
    assert ("dress", "is", "red") in win.positive.text.triples
    assert ("dress", "is", "blue") in win.negative.text.triples
    assert win.positive.similarities["after"] > win.negative.similarities["after"]
    assert win.positive.similarities["before"] < win.negative.similarities["before"]


def test_the_language_model_picks_the_likelier_caption(sugarcrepe, models, make_language_model):
    name = make_language_model()
    control = evaluate(models, [sugarcrepe], language_model=name).to_json()["sugarcrepe"]["controls"]["language_model"]
    log_probs = compute_mean_log_probs(sugarcrepe.texts, name)
    assert control["score"] == 25 * sum(log_probs[true] > log_probs[false] for _, true, false in ITEMS)
    assert control["model"] == name


def test_mlflow_accepts_the_metric_names(sugarcrepe, make_color_model):
    from mlflow.utils.validation import _validate_metric_name

    models = {label: make_color_model() for label in ("clip", "../runs/a:b@1", "ViT:" + "x/" * 200)}
    metrics = evaluate(models, [sugarcrepe, replace(sugarcrepe, name="sugarcrepe++")], language_model=None).to_metrics()
    assert metrics["clip/sugarcrepe/swap_att"] == metrics["clip/sugarcrepe_pp/score"] == 50
    for name in metrics:
        _validate_metric_name(name)


def test_a_diverged_model_gets_no_score(sugarcrepe, models):
    def extract_nan_features(model, regions):
        return ImageFeatures(extract_image_features(model, regions).embeddings * float("nan"))

    with pytest.raises(StructclipError, match="not finite"):
        evaluate(models, [sugarcrepe], extract_nan_features, None)


def test_benchmarks_with_equal_names_are_rejected(sugarcrepe, models):
    with pytest.raises(StructclipError, match="distinct names"):
        evaluate(models, [sugarcrepe, sugarcrepe])


def test_opening_a_benchmark_loads_no_torch(data):
    code = "import sys, structclip.reports, structclip.evaluation as e; e.open_benchmark('sugarcrepe', sys.argv[1])"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules", data], check=True)


def invoke_eval(data, *options):
    return CliRunner().invoke(
        evaluate_command, ["--benchmark", "sugarcrepe", "--data", str(data), *options], catch_exceptions=False
    )


def test_the_command_prints_only_json_and_writes_its_report(data, tiny_clip, make_clip, make_language_model):
    other = make_clip(embed_dim=16)
    options = ["--language-model", make_language_model(), "--json", "--report", str(data / "new/report.html")]
    output = json.loads(invoke_eval(data, "--model", tiny_clip, "--model", other, *options).stdout)
    assert output["splits"] == {"swap_att": output["score"]} == output["models"][other]["splits"]
    assert set(output["controls"]) == {"language_model", "shorter_caption", "chance", "shuffled_images"}
    assert list(output["differences"]) == [other]
    assert "Model comparison" in (data / "new/report.html").read_text()


def test_the_command_prints_a_table(data, tiny_clip):
    (data / "val2017/blue.jpg").unlink()
    output = invoke_eval(data, "--model", tiny_clip, "--language-model", "none", "--allow-missing").stdout
    assert all(part in output for part in ("swap att", "blind: shorter caption", "Subset: 1 of"))
    assert "text only" not in output


def test_the_command_uses_the_default_language_model(data, tiny_clip, monkeypatch):
    names = []
    monkeypatch.setattr(runner, "check_language_model", names.append)
    monkeypatch.setattr(runner, "compute_mean_log_probs", lambda texts, name: dict.fromkeys(texts, -1.0))
    output = json.loads(invoke_eval(data, "--model", tiny_clip, "--json").stdout)
    assert names == [output["controls"]["language_model"]["model"]] == ["distilbert/distilgpt2"]
    with pytest.raises(StructclipError, match="given twice"):
        invoke_eval(data, "--model", "a", "--model", "a")


@pytest.mark.parametrize("scoring", ["global", "grounded"])
def test_the_scoring_option_decides_which_caption_wins(data, tiny_clip, scoring):
    """The table's captions are those that `scoring` prefers, among pairs that the other scoring orders otherwise."""
    nouns = ("hat", "book", "dress and a cup", "hat without a cup", "cat on a bed")
    texts = [f"a {color} {noun}" for color in ("red", "blue", "green") for noun in nouns]
    indices = range(len(texts))
    models = (structclip.load(tiny_clip, scoring=name) for name in ("global", "grounded"))
    cosines, grounded = (model.score(data / "val2017/red.jpg", texts).tolist() for model in models)
    pairs = [(a, b) for a, b in permutations(indices, 2) if cosines[a] > cosines[b] and grounded[a] < grounded[b]]
    rows = [f"val2017/red.jpg,{texts[a]},{texts[b]}" for a, b in pairs]
    (data / "table.csv").write_text("\n".join(["image,caption,negative", *rows]))
    options = ["--benchmark", "table", "--model", tiny_clip, "--scoring", scoring, "--language-model", "none", "--json"]
    output = json.loads(invoke_eval(data / "table.csv", *options).stdout)
    assert (output["score"], output["items"]) == (100 * (scoring == "global"), len(pairs))


def test_a_table_counts_the_captions_without_a_negative(data, score_data):
    (data / "table.csv").write_text("image,caption,negative\nval2017/red.jpg,red,blue\nval2017/blue.jpg,blue,\n")
    result = score_data("table", data / "table.csv")
    assert (result["score"], result["warning"]) == (100, "1 of 2 captions have no negative, and are not scored.")
    with pytest.raises(StructclipError, match="columns image, caption and negative"):
        open_benchmark("table", str(data / "captions.csv"))


PLUGIN = """
from structclip.evaluation import BenchmarkReader, CaptionSelectionItem, ImageRegion, build_caption_selection_benchmark
from structclip.images import list_images

class NotGreen(BenchmarkReader):
    def read(self, options):
        files = list_images(options.resolve_data_path())
        items = [CaptionSelectionItem(ImageRegion(file), (file.name[:-4],), "green", "all") for file in files]
        return build_caption_selection_benchmark("not_green", "The name must win.", items, macro_average=False)
"""


def test_a_users_own_benchmark_plugs_in(data, score_data, monkeypatch):
    (data / "color_benchmarks.py").write_text(PLUGIN)
    monkeypatch.chdir(data)
    assert score_data("color_benchmarks:NotGreen", "val2017")["score"] == pytest.approx(200 / 3)
    with pytest.raises(StructclipError, match=r"--benchmark: .* not a subclass of .*BenchmarkReader"):
        open_benchmark("pathlib:Path", "val2017")


def test_the_help_lists_every_benchmark(data):
    help_text = re.sub(r"\s", "", invoke_eval(data, "--help").stdout)
    assert ",".join(BENCHMARKS) in help_text


def test_scoring_gives_the_same_result_after_a_trip_to_a_worker(trained, sugarcrepe):
    def score_copies(*arguments):
        return pickle.loads(pickle.dumps(runner.score_models(*pickle.loads(pickle.dumps(arguments)))))

    models = {"trained": structclip.load(trained)}
    expected = evaluate(models, [sugarcrepe], language_model=None).to_json()
    assert evaluate(models, [sugarcrepe], language_model=None, score=score_copies).to_json() == expected
