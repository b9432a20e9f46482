"""Titles and number formats shared by the terminal table, the HTML report and the ablation plot."""

from __future__ import annotations

import re

from structclip.errors import replace_control_characters
from structclip.evaluation import Evaluation
from structclip.evaluation.registry import get_benchmark_title
from structclip.evaluation.results import BenchmarkResult, Estimate, Scores

_STATISTIC_LABELS = {"rejected": "rejected records", "excluded_images": "left out: also in a test set"}
_SPLIT_TITLES = {"left_right": "left/right", "above_below": "above/below"}


def format_benchmark_title(name: str) -> str:
    title = get_benchmark_title(name)
    return title[:1].upper() + title[1:]


def format_split_title(name: str) -> str:
    name = re.sub(r"^top(\d+)$", r"top-\1", replace_control_characters(_SPLIT_TITLES.get(name, name)))
    name = name.replace("_object_in_top5", ": object in top 5")
    return re.sub(r"^(image|text)_to_(image|text)_r(\d+)$", r"\1→\2 R@\3", name).replace("_", " ")


def get_controls(evaluation: Evaluation, result: BenchmarkResult) -> dict[str, Scores]:
    """Return the blind controls by title. The shuffled-image control is the last model's."""
    model_name = replace_control_characters(str(evaluation.language_model).rstrip("/").rpartition("/")[2])
    titles = {"language_model": f"{model_name}, text only"}
    controls = {titles.get(name, name.replace("_", " ")): scores for name, scores in result.controls.items()}
    if result.shuffled:
        controls = {"images shuffled": result.shuffled[result.last_label], **controls}
    return controls


def get_best_control(controls: dict[str, Scores], split: str | None = None) -> tuple[str, Estimate]:
    """Return the title and estimate of the control with the highest score, overall or on `split`."""
    estimates = {title: scores.splits[split] if split else scores.score for title, scores in controls.items()}
    return max(estimates.items(), key=lambda control: control[1].value)


def format_change(change: float) -> str:
    return f"{change:+z.1f}"


def format_interval(estimate: Estimate) -> str:
    """Return "[low, high]", or an empty string for an exact value such as chance."""
    return f"[{estimate.low:.1f}, {estimate.high:.1f}]" if estimate.high - estimate.low > 0.01 else ""


def format_change_interval(change: Estimate) -> str:
    return f"[{format_change(change.low)}, {format_change(change.high)}]"


def pluralize(count: int, noun: str) -> str:
    """Return the count and a regular noun in the matching number: "1 item", "1,234 items"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_counts(result: BenchmarkResult) -> str:
    item_count = result.models[result.last_label].score.items
    return f"{pluralize(item_count, 'item')}, {pluralize(result.image_count, 'image')}"


def list_warnings(result: BenchmarkResult) -> list[str]:
    """Return the sentences that must accompany the result's scores."""
    warnings = [replace_control_characters(result.warning)] if result.warning else []
    if result.missing_count:
        warnings.append(
            f"Subset: {result.missing_count:,} of its images or rows could not be used. "
            "Not comparable with published scores."
        )
    return warnings


def format_number(value: object) -> str:
    """Return a number with thousands separators or four significant digits, and any other value as `str` does."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"


def format_statistic(key: str, value: float) -> tuple[str, str]:
    """Return the label and text of a data statistic. A key that ends in "_fraction" is shown as a percentage."""
    if key.endswith("_fraction"):
        return key.removesuffix("_fraction").replace("_", " "), f"{value:.1%}"
    return _STATISTIC_LABELS.get(key, key.replace("_", " ")), format_number(value)
