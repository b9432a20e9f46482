import numpy as np
import pytest

from structclip.evaluation import intervals
from structclip.evaluation.benchmark import ItemScores, TaskResult
from structclip.evaluation.intervals import resample_results


def build_result(correct, group_ids=None):
    group_ids = np.arange(len(correct)) if group_ids is None else group_ids
    scores = ItemScores(group_ids, np.asarray(correct))
    return TaskResult([scores], len(correct), {"all": scores})


def compute_estimate(correct, group_ids=None):
    return resample_results({"m": build_result(correct, group_ids)})["m"].compute_scores().score


def test_independent_items_give_the_binomial_interval():
    estimate = compute_estimate(np.arange(1000) < 700)
    half_width = 100 * 1.96 * (0.7 * 0.3 / 1000) ** 0.5
    assert (estimate.value, estimate.items) == (70, 1000)
    assert (estimate.low, estimate.high) == pytest.approx((70 - half_width, 70 + half_width), abs=0.3)


def test_repeating_an_images_items_does_not_narrow_the_interval():
    correct = np.arange(100) < 70
    once, tenfold = compute_estimate(correct), compute_estimate(correct.repeat(10), np.arange(100).repeat(10))
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high))


def test_intervals_have_95_percent_coverage(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLE_COUNT", 300)
    generator, group_ids = np.random.default_rng(0), np.arange(150).repeat(4)
    samples = {
        str(n): build_result(generator.random(600) < generator.beta(1.4, 0.6, 150)[group_ids], group_ids)
        for n in range(400)
    }
    estimates = [sample.compute_scores().score for sample in resample_results(samples).values()]
    assert 0.92 < np.mean([estimate.low <= 70 <= estimate.high for estimate in estimates]) < 0.98


def test_a_paired_interval_detects_a_gain_although_the_separate_intervals_overlap():
    before, after = resample_results(
        {"a": build_result(np.arange(500) < 300), "b": build_result(np.arange(500) < 310)}
    ).values()
    assert after.compute_scores().score.low < before.compute_scores().score.high
    change = after.compute_paired_difference(before).score
    assert change.value == pytest.approx(2)
    assert 0 < change.low < 2 < change.high < 4


def test_a_perfect_score_on_few_images_has_a_binomial_margin():
    perfect, all_wrong = compute_estimate(np.ones(10)), compute_estimate(np.zeros(10))
    assert (perfect.low, perfect.high) == pytest.approx((69.15, 100), abs=0.01)
    assert (all_wrong.low, all_wrong.high) == pytest.approx((0, 30.85), abs=0.01)


def test_a_mean_of_a_perfect_and_an_all_wrong_split_has_a_binomial_margin():
    splits = {"perfect": ItemScores(np.arange(10), np.ones(10)), "all_wrong": ItemScores(np.arange(10), np.zeros(10))}
    estimate = resample_results({"m": TaskResult(list(splits.values()), 20, splits)})["m"].compute_scores().score
    assert (estimate.low, estimate.high) == pytest.approx((50 - 30.85 / 2, 50 + 30.85 / 2), abs=0.01)


def test_a_small_split_does_not_shift_the_mean_when_a_resample_misses_it():
    splits = {
        "large": ItemScores(np.arange(200), np.arange(200) < 160),
        "small": ItemScores(np.zeros(2, int), np.arange(2)),
    }
    estimate = (
        resample_results({"m": TaskResult([*splits.values()], 202, splits, is_exact=True)})["m"].compute_scores().score
    )
    assert 61 < estimate.low < estimate.value == 65 < estimate.high < 69


def compute_difference(before, after):
    samples = resample_results({"before": build_result(before), "after": build_result(after)})
    return samples["after"].compute_paired_difference(samples["before"]).score


def test_equal_answers_on_12_images_do_not_give_a_difference_of_exactly_zero():
    change = compute_difference(np.arange(12) < 11, np.arange(12) < 11)
    assert (change.low, change.value, change.high) == pytest.approx((-26.46, 0, 26.46), abs=0.01)


def test_four_gains_among_12_images_are_not_significant():
    assert compute_difference(np.arange(12) < 6, np.arange(12) < 10).low < 0


@pytest.mark.parametrize("seed", range(20))
def test_an_interval_from_few_items_never_has_zero_width(seed, monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLE_COUNT", 200)
    generator = np.random.default_rng(seed)
    group_ids = np.arange(generator.integers(1, 5)).repeat(2)
    results = {name: build_result(generator.random(len(group_ids)) < 0.7, group_ids) for name in "ab"}
    before, after = resample_results(results).values()
    for scores in (after.compute_scores(), after.compute_paired_difference(before)):
        for estimate in (scores.score, scores.splits["all"]):
            assert estimate.low <= estimate.value <= estimate.high
            assert estimate.high - estimate.low > 10
