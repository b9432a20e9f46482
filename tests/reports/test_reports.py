import io
import itertools
import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image
from rich.console import Console

from structclip.evaluation import Evaluation, build_verdict
from structclip.evaluation.results import BenchmarkResult, Case, CasePair, CaseText, Estimate, Scores
from structclip.reports import RunDetails, build_score_table, format_ablation_table, plot_ablation, render_report
from structclip.reports.curves import MAX_POINT_COUNT, build_curve
from structclip.reports.scene_graph import build_graph_layout

MARKUP = """"><script>alert('x')</script><img src=x onerror=y> {{ 7 * 7 }} [bold]z[/red]"""


def build_evaluation(text="red", change=5.0, missing=0):
    def build_scores(value):
        estimate = Estimate(value, value - 2, value + 2, 1234)
        return Scores(estimate, {f"split {text}": estimate}, {"plain_mean": estimate})

    before, after = f"before {text}", f"after {text}"
    caption = CaseText(f"a {text} dress", (text,), ((text, "is", text), (text, text, "b")))
    positive = CasePair(b"jpeg", caption, {before: 0.2, after: 0.312})
    negative = CasePair(b"jpeg", CaseText("a blue dress", (), ()), {before: 0.25, after: 0.1})
    result = BenchmarkResult(
        description=f"rule {text}",
        image_count=321,
        test_image_count=321,
        missing_count=missing,
        warning=f"warning {text}",
        models={before: build_scores(70.0), after: build_scores(70 + change)},
        differences={after: build_scores(change)},
        controls={"language_model": build_scores(61.5), "chance": build_scores(50.0)},
        shuffled={before: build_scores(52.0), after: build_scores(53.5)},
        wins=[Case(text, positive, negative), Case(text, positive, replace(negative, jpeg=b"other", text=caption))],
    )
    return Evaluation({"sugarcrepe": result, f"own {text}": result}, "openai-community/gpt2")


def build_run(text="red"):
    data = {text: 1, "rejected": 20584, "truncated_captions_fraction": 0.125}
    return RunDetails(text, {text: text}, {text: [(1, 2.0), (2, 1.25)], "empty": []}, data, text)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text_parts = set(), [], []
        self.feed(html)
        self.text = " ".join("".join(self.text_parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text_parts.append(data)


def render_table(evaluation, **options):
    console = Console(file=io.StringIO(), width=80)
    console.print(build_score_table(evaluation, **options))
    return console.file.getvalue()


def test_the_page_shows_scores_controls_cases_and_the_run():
    text = Page(render_report(build_evaluation(), build_run())).text
    expected = ["70.0 → 75.0", "+5.0 [+3.0, +7.0] better", "1,234 items, 321 images", "61.5 (gpt2, text only)", "53.5"]
    expected += ["Biggest wins", "a red dress", "0.312", "no scene graph", "1.25", "one checkpoint: red", "warning red"]
    expected += ["rejected records20,584", "truncated captions12.5%", "Query", "Distractor"]
    assert [part for part in expected if part not in text] == []


@pytest.mark.parametrize(("change", "status"), [(1.0, "unchanged"), (-3.0, "worse")])
def test_a_change_is_named_only_when_its_interval_excludes_zero(change, status):
    assert f"] {status}" in Page(render_report(build_evaluation(change=change))).text


def test_users_text_stays_text_on_the_page():
    plain, with_markup = (Page(render_report(build_evaluation(text), build_run(text))) for text in ("red", MARKUP))
    assert with_markup.tags == plain.tags
    assert {name for name, _ in with_markup.attributes} == {name for name, _ in plain.attributes}
    assert f"a {MARKUP} dress" in with_markup.text


def test_the_page_fetches_nothing():
    html = render_report(build_evaluation(), build_run())
    page = Page(html)
    assert {value[:5] if name == "src" else value[0] for name, value in page.attributes if name in ("src", "href")} == {
        "data:",
        "#",
    }
    assert not page.tags & {"script", "link", "iframe"}
    assert not re.search(r"@import|url\((?!#)", html)


def test_one_model_needs_no_comparison():
    result = build_evaluation().results["sugarcrepe"]
    single = Evaluation(
        {"x": replace(result, models={"after red": result.models["after red"]}, differences={}, wins=[])}
    )
    assert "75.0 [73.0, 77.0]" in Page(render_report(single)).text
    assert "change" not in render_table(single, splits=True)


def test_a_subset_has_a_warning():
    subset, whole = build_evaluation(missing=3), build_evaluation()
    for render in (render_table, lambda evaluation: Page(render_report(evaluation)).text):
        assert "Subset: 3 of" in render(subset)
        assert "Subset" not in render(whole)


def test_the_table_keeps_a_row_on_one_line_of_80_columns():
    table = render_table(build_evaluation(), splits=True)
    assert re.search(r"after red +75\.0 +\[73\.0, 77\.0\] +\+5\.0 +\[\+3\.0, \+7\.0\]", table)
    assert re.search(r"split red +1,234 +75\.0 .* 61\.5", table)


def test_users_text_stays_text_in_the_terminal():
    assert "after [bold]z[/red]" in render_table(build_evaluation("[bold]z[/red]"), splits=True)
    assert "\x1b" not in render_table(build_evaluation("\x1b[2J"), splits=True)


def test_a_long_curve_is_downsampled_and_counts_non_finite_values():
    curve = build_curve([(step, 1 / step) for step in range(1, 50_001)] + [(50_001, float("nan"))])
    assert (len(curve.points), curve.non_finite_count, curve.points[0], curve.points[-1]) == (
        MAX_POINT_COUNT,
        1,
        (0, 0),
        (100, 100),
    )
    assert build_curve([(3, 1.0)]).points == [(50, 50)]
    assert build_curve([(3, float("inf"))]) is None


names = st.sampled_from(["cat", "is", "is not", "on the other side of the", "hippopotamuses' enclosure", "x"])


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(names, names, names), max_size=12))
def test_a_graphs_nodes_do_not_overlap_or_leave_the_layout(triples):
    graph = CaseText("", ("single",), tuple(triples))
    layout = build_graph_layout(graph, replace(graph, triples=graph.triples[1:]))
    for node in layout.nodes:
        assert node.width / 2 <= node.x <= layout.width - node.width / 2
        assert node.height / 2 <= node.y <= layout.height - node.height / 2
    for a, b in itertools.combinations(layout.nodes, 2):
        assert abs(a.x - b.x) >= (a.width + b.width) / 2 or abs(a.y - b.y) >= (a.height + b.height) / 2
    assert sum(node.changed for node in layout.nodes) == len(set(triples) - set(triples[1:]))


def test_the_ablation_plot_grows_with_its_benchmarks_and_parses_no_mathtext():
    def build_plot(*benchmarks):
        grid = itertools.product(("negatives", "layers"), (r"$\nonsense$", 6), benchmarks)
        rows = [{"study": s, "variant": v, "benchmark": b, "score": 70, "low": 68, "high": 71} for s, v, b in grid]
        return Image.open(io.BytesIO(plot_ablation(rows[:-1])))

    one, two = build_plot("swaps"), build_plot("swaps", "retrieval")
    assert (one.format, one.height) == ("PNG", build_plot("retrieval").height)
    assert two.width > one.width


def test_a_runs_page_starts_with_its_verdict():
    evaluation = build_evaluation()
    text = Page(render_report(evaluation, build_run())).text
    assert text.index("Verdict Better") < text.index("Next: Use the trained model.") < text.index("Best blind")
    assert "Verdict" not in Page(render_report(evaluation)).text
    run = replace(build_run(), verdict=build_verdict(evaluation, kept_starting_weights=True))
    assert "the starting weights were kept" in Page(render_report(evaluation, run)).text


def test_the_ablation_table_has_a_line_per_variant_and_renders_names_as_text():
    name = "a|b \\| <img src=x> &amp; *c* _d_ [e](f) `g` train.learning_rate"
    rows = [
        {"study": "baselines", "variant": "recipe", "benchmark": name, "score": 70, "difference": None},
        {
            "study": name,
            "variant": "\x1b[2J\nx",
            "benchmark": name,
            "score": 71.26,
            "difference": {"interval": [-1, 2]},
        },
    ]
    table = format_ablation_table(rows)
    assert (table.count("\n"), "\x1b" in table, "train.learning_rate" in table) == (4, False, True)
    page = Page(MarkdownIt().enable("table").render(table))
    assert page.tags == {"table", "thead", "tbody", "tr", "th", "td"}
    assert page.text == f"study variant {name} baselines recipe 70.0 {name} [2J x 71.3 (-1.0 to +2.0)"
