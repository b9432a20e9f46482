"""The HTML report: one file, with no scripts and no external resources."""

from __future__ import annotations

import base64
import difflib
import re
from dataclasses import dataclass, field
from typing import Any

from structclip import __version__
from structclip.evaluation import Evaluation, Verdict, build_verdict
from structclip.evaluation.verdict import classify_change
from structclip.reports import formatting
from structclip.reports.curves import build_curve
from structclip.reports.explanation import encode_entity_drawing
from structclip.reports.scene_graph import build_graph_layout

_MODEL_COLOR_COUNT = 5


@dataclass(frozen=True)
class RunDetails:
    """What a training run adds to the report.

    `curves` contains (step, value) pairs by metric name. `data` contains statistics by identifier; a key that ends in
    "_fraction" has a value from 0 to 1. `checkpoint` names the evaluated checkpoint. `verdict` defaults to
    `build_verdict(evaluation)`.
    """

    title: str = "Training run"
    settings: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    data: dict[str, int | float] = field(default_factory=dict)
    checkpoint: str = ""
    verdict: Verdict | None = None


def render_report(evaluation: Evaluation, run: RunDetails | None = None) -> str:
    """Return the HTML of the scores and case studies. `run` adds the verdict, curves, data statistics and settings."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("structclip.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": formatting.format_number, "base64": lambda data: base64.b64encode(data).decode()}
    labels = list(next(iter(evaluation.results.values())).models)
    # The class "model-0" is gray, for a baseline.
    color_classes = {label: f"model-{1 + (index - 1) % _MODEL_COLOR_COUNT}" for index, label in enumerate(labels)}
    color_classes[labels[0]] = "model-0" if len(labels) > 1 else "model-1"
    environment.globals |= {
        "formatting": formatting,
        "classify_change": classify_change,
        "build_graph_layout": build_graph_layout,
        "build_curve": build_curve,
        "encode_entity_drawing": encode_entity_drawing,
        "diff_words": _diff_words,
        "labels": labels,
        "color_classes": color_classes,
    }
    verdict = (run.verdict or build_verdict(evaluation)) if run and len(labels) > 1 else None
    template = environment.get_template("report.html")
    return template.render(evaluation=evaluation, run=run, verdict=verdict, version=__version__)


def _diff_words(text: str, other_text: str) -> list[tuple[str, bool]]:
    """Split `text` into words and separators, and flag each word that `other_text` lacks at that position."""
    segments, other_segments = re.split(r"(\w+)", text), re.split(r"(\w+)", other_text)
    words, other_words = ([word.lower() for word in parts[1::2]] for parts in (segments, other_segments))
    matching_indices = {
        index
        for block in difflib.SequenceMatcher(None, words, other_words, autojunk=False).get_matching_blocks()
        for index in range(block.a, block.a + block.size)
    }
    return [(segment, index % 2 == 1 and index // 2 not in matching_indices) for index, segment in enumerate(segments)]
