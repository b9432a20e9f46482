"""The verdict of an evaluation: whether the last model is better than the first, at what, and what to do next."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal

from structclip.errors import StructclipError
from structclip.evaluation.intervals import TAIL_PROBABILITY
from structclip.evaluation.registry import find_benchmark_spec, get_benchmark_title
from structclip.evaluation.results import BenchmarkResult, Estimate, Evaluation
from structclip.evaluation.runner import MIN_TEST_IMAGE_COUNT

# An interval that includes zero shows "no change" only if it extends at most this many points each way, on average.
MAX_UNCHANGED_HALF_WIDTH = 5.0
# A gain counts only if the score is above chance by this many half widths of its interval: 3.9 standard errors.
MIN_HALF_WIDTHS_ABOVE_CHANCE = 2

Outcome = Literal["better", "worse", "mixed", "no_change", "too_few_items"]
Status = Literal["better", "worse", "unchanged", "too_few_items", "not_counted"]

_STATUS_HEADINGS: dict[Status, str] = {
    "better": "Better",
    "worse": "Worse",
    "unchanged": "No measurable change",
    "too_few_items": "Too few test items to tell",
    "not_counted": "Higher, but not counted, because chance or the wording of the texts can explain it",
}
_WITHIN_LIMIT = "Within the limit"
_SUMMARIES: dict[Outcome, str] = {
    "better": "Better. The trained model beats the starting model, and no test shows a loss.",
    "worse": "Worse. The trained model lost ability, and gained none that counts.",
    "mixed": "Mixed. The trained model is better at some things and worse at others.",
    "no_change": "No measurable change. The tests show no gain that counts, and no loss.",
    "too_few_items": "Too few test items. The tests cannot tell whether the trained model is better or worse.",
}
_KEPT_STARTING_WEIGHTS = "Training only made validation worse, so the starting weights were kept."
_RETRAINING_ADVICE = "train again with smaller updates: lower train.learning_rate, or lower train.average"
_MORE_TEST_ITEMS = "add captioned images, raise train.held_out, or add a test set with --benchmark NAME=PATH"


@dataclass(frozen=True)
class Finding:
    """The last model's change on one benchmark."""

    benchmark: str
    status: Status
    baseline_score: float
    change: Estimate
    test_image_count: int
    tolerance: float = 0.0

    def format_text(self) -> str:
        """Return the ability, the benchmark and the scores on one line."""
        spec, title = find_benchmark_spec(self.benchmark), get_benchmark_title(self.benchmark)
        subject, score = f"{spec.ability} ({title})" if spec else title, self.baseline_score + self.change.value
        if self.tolerance:
            limit = self.baseline_score - self.tolerance
            figures = f"{score:.1f}% agreement with the starting model; the limit is {limit:.0f}%"
        else:
            interval = f"{self.change.low:+z.1f} to {self.change.high:+z.1f}"
            figures = f"{self.baseline_score:.1f} → {score:.1f}, a change of {interval}"
        if self.status == "too_few_items":
            figures += f", from {self.test_image_count:,} image{'' if self.test_image_count == 1 else 's'}"
        return f"{subject}: {figures}"


@dataclass(frozen=True)
class Verdict:
    """The overall outcome, and one finding for each benchmark. The properties list benchmark names by status."""

    outcome: Outcome
    findings: tuple[Finding, ...]
    kept_starting_weights: bool = False

    @property
    def better(self) -> tuple[str, ...]:
        return self._select_names("better")

    @property
    def worse(self) -> tuple[str, ...]:
        return self._select_names("worse")

    @property
    def unchanged(self) -> tuple[str, ...]:
        return self._select_names("unchanged")

    @property
    def too_few_items(self) -> tuple[str, ...]:
        return self._select_names("too_few_items")

    @property
    def not_counted(self) -> tuple[str, ...]:
        return self._select_names("not_counted")

    def format_summary(self) -> str:
        """Return the outcome in one or two sentences."""
        return _SUMMARIES[self.outcome] + (f" {_KEPT_STARTING_WEIGHTS}" if self.kept_starting_weights else "")

    def group_findings(self) -> dict[str, list[Finding]]:
        """Return the findings by heading, without empty groups."""
        groups: dict[str, list[Finding]] = {heading: [] for heading in (*_STATUS_HEADINGS.values(), _WITHIN_LIMIT)}
        for finding in self.findings:
            is_within_limit = finding.status == "unchanged" and finding.tolerance
            groups[_WITHIN_LIMIT if is_within_limit else _STATUS_HEADINGS[finding.status]].append(finding)
        return {heading: findings for heading, findings in groups.items() if findings}

    def format_next_steps(self) -> str:
        """Return what to do next. Every setting that it names can be given with --set."""
        retraining_advice = _RETRAINING_ADVICE + (
            ", and keep train.lock_image=true." if "forgetting" in self.worse else "."
        )
        if self.kept_starting_weights:
            return (
                "Check that the captions describe their images. Then train again with a lower train.learning_rate, or "
                "with more captioned images."
            )
        if self.outcome == "better":
            untested = f" To judge the other abilities, {_MORE_TEST_ITEMS}." if self.too_few_items else ""
            return f"Use the trained model.{untested}"
        if self.outcome == "worse":
            return f"Keep the starting model, or {retraining_advice}"
        if self.outcome == "mixed":
            return f"Use the trained model if its gains matter more to you than its losses. If not, {retraining_advice}"
        if self.outcome == "no_change":
            return (
                "Keep the starting model, or train again with more captioned images, more train.epochs or a higher "
                "train.learning_rate."
            )
        return f"Do not switch models on this evidence. To get an answer, {_MORE_TEST_ITEMS}."

    def format_text(self) -> str:
        """Return the verdict as plain text of several lines."""
        lines = [f"Verdict: {self.format_summary()}"]
        for heading, findings in self.group_findings().items():
            lines += [f"{heading}:", *(f"- {finding.format_text()}" for finding in findings)]
        return "\n".join([*lines, f"Next: {self.format_next_steps()}"])

    def to_json(self) -> dict[str, Any]:
        """Return the outcome, the benchmark names by status, and the sentences."""
        return {
            "outcome": self.outcome,
            **{status: list(self._select_names(status)) for status in _STATUS_HEADINGS},
            "kept_starting_weights": self.kept_starting_weights,
            "summary": self.format_summary(),
            "next_steps": self.format_next_steps(),
            "text": self.format_text(),
        }

    def _select_names(self, status: Status) -> tuple[str, ...]:
        return tuple(finding.benchmark for finding in self.findings if finding.status == status)


def classify_change(change: Estimate, result: BenchmarkResult) -> Status:
    """Return the status of `change`, a paired difference on the benchmark of `result`. It is never "not_counted"."""
    if result.test_image_count < MIN_TEST_IMAGE_COUNT:
        return "too_few_items"
    if change.low > 0:
        return "better"
    if (change.value if result.tolerance else change.high) < -result.tolerance:
        return "worse"
    return "unchanged" if _is_narrow(change) else "too_few_items"


def _is_narrow(change: Estimate) -> bool:
    return change.high - change.low <= 2 * MAX_UNCHANGED_HALF_WIDTH


def _is_gain_confirmed(result: BenchmarkResult, test_count: int) -> bool:
    """Return whether the last model's gain needs the images, and is no chance result among `test_count` tests."""
    label, compute_quantile = result.last_label, NormalDist().inv_cdf
    score, change = result.models[label].score, result.differences[label].score
    bonferroni_factor = compute_quantile(TAIL_PROBABILITY / test_count) / compute_quantile(TAIL_PROBABILITY)
    min_change = change.value - bonferroni_factor * (change.value - change.low)
    min_score = score.value - MIN_HALF_WIDTHS_ABOVE_CHANCE * (score.value - score.low)
    blind_change = result.shuffled_differences.get(label)
    blind_gain = blind_change.score.value if blind_change and blind_change.score.low > 0 else 0
    return min_change > blind_gain and min_score > result.controls["chance"].score.value


def build_verdict(evaluation: Evaluation, kept_starting_weights: bool = False) -> Verdict:
    """Judge the last model of `evaluation` against the first.

    `kept_starting_weights` says that training only made validation worse, so that the last model has the first one's
    weights. It changes the sentences, and turns "too_few_items" into "no_change".
    """
    specs = {name: find_benchmark_spec(name) for name in evaluation.results}
    counted_names = {name for name, spec in specs.items() if spec is None or spec.gain_counts}
    findings, has_conclusive_test = [], False
    for name, result in evaluation.results.items():
        if not result.differences:
            raise StructclipError("a verdict compares two models, and this evaluation has one")
        change = result.differences[result.last_label].score
        status = classify_change(change, result)
        has_conclusive_test |= name in counted_names and status != "too_few_items" and _is_narrow(change)
        if status == "better" and not (name in counted_names and _is_gain_confirmed(result, len(counted_names))):
            status = "not_counted"
        baseline_score = result.models[result.baseline_label].score.value
        findings.append(Finding(name, status, baseline_score, change, result.test_image_count, result.tolerance))

    statuses = {finding.status for finding in findings}
    outcome: Outcome
    if "better" in statuses:
        outcome = "mixed" if "worse" in statuses else "better"
    elif "worse" in statuses:
        outcome = "worse"
    else:
        outcome = "no_change" if has_conclusive_test or kept_starting_weights else "too_few_items"
    return Verdict(outcome, tuple(findings), kept_starting_weights)
