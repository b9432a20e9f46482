"""Scores as a terminal table. Names are passed as `Text`, so that rich does not parse their brackets as markup."""

from __future__ import annotations

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from structclip.errors import replace_control_characters
from structclip.evaluation import Evaluation
from structclip.evaluation.results import BenchmarkResult, Estimate
from structclip.evaluation.verdict import classify_change
from structclip.reports import formatting

MAX_SPLIT_ROWS = 12
_CHANGE_STYLES = {"better": "green", "worse": "red"}


def build_score_table(evaluation: Evaluation, splits: bool = False) -> RenderableType:
    """Return a rich renderable with each model's score and paired change, followed by the blind controls.

    `splits` adds the last model's auxiliary metrics, and its splits if there are at most MAX_SPLIT_ROWS.
    """
    parts: list[RenderableType] = [_build_overview_table(evaluation)]
    for name, result in evaluation.results.items():
        if splits:
            parts += ["", _build_split_table(evaluation, name, result)]
        title = formatting.format_benchmark_title(name)
        parts += [Text(f"{title}. {warning}", "yellow") for warning in formatting.list_warnings(result)]
    parts.append(Text("Percent, with 95% intervals. A blind control never sees the right image.", "dim"))
    return Group(*parts)


def _create_table(name_heading: str, *number_headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(Text(name_heading), overflow="fold")
    for heading in number_headings:
        table.add_column(Text(heading), justify="right", no_wrap=True)
    return table


def _build_overview_table(evaluation: Evaluation) -> Table:
    has_baseline = any(result.differences for result in evaluation.results.values())
    table = _create_table("", "score", "interval", *(("change", "interval") if has_baseline else ()))
    for name, result in evaluation.results.items():
        item_count = formatting.pluralize(result.models[result.last_label].score.items, "item")
        table.add_row(Text.assemble((formatting.format_benchmark_title(name), "bold"), (f" {item_count}", "dim")))
        for label, scores in result.models.items():
            change = _format_change(result.differences[label].score, result) if label in result.differences else []
            table.add_row(Text(f"  {replace_control_characters(label)}"), *_format_score(scores.score), *change)
        for title, scores in formatting.get_controls(evaluation, result).items():
            table.add_row(Text(f"  blind: {title}"), *_format_score(scores.score), style="dim")
        table.add_section()
    return table


def _build_split_table(evaluation: Evaluation, name: str, result: BenchmarkResult) -> Table:
    scores, changes = result.models[result.last_label], result.differences.get(result.last_label)
    headings = ("items", "score", "interval", *(("change", "interval") if changes else ()), "blind")
    table = _create_table(formatting.format_benchmark_title(name), *headings)
    controls = formatting.get_controls(evaluation, result)
    splits = scores.splits if len(scores.splits) <= MAX_SPLIT_ROWS else {}
    for split, estimate in {**splits, **scores.auxiliary_metrics}.items():
        change = _format_change({**changes.splits, **changes.auxiliary_metrics}[split], result) if changes else []
        blind = f"{formatting.get_best_control(controls, split)[1].value:.1f}" if split in splits else ""
        title = Text(formatting.format_split_title(split))
        table.add_row(title, f"{estimate.items:,}", *_format_score(estimate), *change, Text(blind, "dim"))
    return table


def _format_score(estimate: Estimate) -> list[Text]:
    return [Text(f"{estimate.value:.1f}"), Text(formatting.format_interval(estimate), "dim")]


def _format_change(change: Estimate, result: BenchmarkResult) -> list[Text]:
    style = _CHANGE_STYLES.get(classify_change(change, result), "")
    return [Text(formatting.format_change(change.value), style), Text(formatting.format_change_interval(change), "dim")]
