import json
import re

import pytest

from structclip.config.settings import Settings
from structclip.errors import StructclipError
from structclip.evaluation import Evaluation, build_verdict
from structclip.evaluation.results import BenchmarkResult, Estimate, Scores

# Each is (change, half width of its interval, test image count).
GAIN, LOSS, FLAT, WIDE, SMALL = (5, 2, 500), (-5, 2, 500), (0.5, 2, 500), (1, 9, 60), (40, 20, 12)


def build_scores(value, half_width):
    return Scores(Estimate(value, value - half_width, value + half_width, 1), {}, {})


def build_evaluation(chance=10, shuffled_change=0, **changes):
    results = {}
    for name, (change, half_width, image_count) in changes.items():
        baseline, tolerance = (100, 20) if name == "forgetting" else (50, 0)
        before, after, difference, shuffled = (
            build_scores(value, half_width) for value in (baseline, baseline + change, change, shuffled_change)
        )
        models, controls = {"before": before, "after": after}, {"chance": build_scores(chance, 0)}
        results[name] = BenchmarkResult(
            "", 9999, image_count, 0, models, {"after": difference}, controls, {}, "", tolerance, {"after": shuffled}
        )
    return Evaluation(results)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"held_out_retrieval": GAIN, "held_out_binding": WIDE, "forgetting": LOSS}, "better"),
        ({"held_out_retrieval": GAIN, "held_out_binding": LOSS}, "mixed"),
        ({"held_out_retrieval": GAIN, "forgetting": (-30, 1, 500)}, "mixed"),
        ({"held_out_retrieval": LOSS, "held_out_swaps": GAIN}, "worse"),
        ({"held_out_retrieval": FLAT, "held_out_swaps": LOSS}, "worse"),
        ({"held_out_retrieval": FLAT, "held_out_swaps": GAIN}, "no_change"),
        ({"held_out_retrieval": WIDE, "held_out_swaps": GAIN, "forgetting": LOSS}, "too_few_items"),
        ({"held_out_retrieval": SMALL}, "too_few_items"),
        ({"custom": GAIN}, "better"),
        ({"search": (2.1, 2, 500)}, "better"),
        ({"search": (2.1, 2, 500), "binding": FLAT, "retrieval": FLAT}, "no_change"),
        ({"search": GAIN, "chance": 52}, "no_change"),
        ({"sugarcrepe": GAIN, "shuffled_change": 4}, "no_change"),
        ({"sugarcrepe": GAIN, "shuffled_change": 2.5}, "better"),
    ],
)
def test_outcome(changes, expected):
    verdict = build_verdict(build_evaluation(**changes))
    assert verdict.outcome == json.loads(json.dumps(verdict.to_json()))["outcome"] == expected
    assert set(re.findall(r"\btrain\.(\w+)", verdict.format_text())) <= vars(Settings().train).keys()


def test_a_score_past_the_limit_is_worse_whatever_its_interval():
    assert build_verdict(build_evaluation(forgetting=(-22, 3, 60))).worse == ("forgetting",)


def test_the_verdict_names_the_abilities_in_each_group():
    changes = {"binding 2": GAIN, "spatial": LOSS, "forgetting": LOSS, "negation": SMALL, "held_out_swaps": GAIN}
    verdict = build_verdict(build_evaluation(**changes))
    groups = (verdict.better, verdict.worse, verdict.unchanged, verdict.too_few_items, verdict.not_counted)
    assert groups == tuple((name,) for name in changes)
    text = verdict.format_text()
    assert "Better:\n- which object has which attribute (binding 2): 50.0 → 55.0, a change of +3.0 to +7.0\n" in text
    assert "Within the limit:\n- general knowledge" in text
    assert "95.0% agreement with the starting model; the limit is 80%" in text
    assert "from 12 images" in text
    assert re.search(r"\nNext: .*train\.learning_rate", text)


def test_kept_starting_weights_are_stated():
    verdict = build_verdict(build_evaluation(held_out_retrieval=(0, 20, 12)), kept_starting_weights=True)
    assert (verdict.outcome, verdict.to_json()["kept_starting_weights"]) == ("no_change", True)
    assert "the starting weights were kept" in verdict.format_text()


def test_one_model_has_no_verdict():
    evaluation = build_evaluation(retrieval=GAIN)
    evaluation.results["retrieval"].differences.clear()
    with pytest.raises(StructclipError, match="compares two models"):
        build_verdict(evaluation)
