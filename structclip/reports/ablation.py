"""An ablation's results as a Markdown table and as a plot.

Each row has `study`, `variant`, `benchmark`, `score`, the interval's `low` and `high`, and `difference`: None, or the
JSON of the paired difference from the reference recipe.
"""

from __future__ import annotations

import html
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from structclip.errors import StructclipError, replace_control_characters
from structclip.reports.formatting import format_benchmark_title

DEFAULT_COLOR, BEST_COLOR, GRID_COLOR = "#7a8597", "#2f5fd0", "#e4e7ec"


def format_ablation_table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return a Markdown table with one line per variant. The interval of the difference is in parentheses."""
    cells_by_variant: dict[tuple[str, str], dict[str, str]] = {}
    for row in rows:
        interval = " ({:+z.1f} to {:+z.1f})".format(*row["difference"]["interval"]) if row["difference"] else ""
        cells = cells_by_variant.setdefault((_escape_markdown(row["study"]), _escape_markdown(row["variant"])), {})
        cells[row["benchmark"]] = f"{row['score']:.1f}{interval}"
    benchmarks = list(dict.fromkeys(row["benchmark"] for row in rows))
    lines = [["study", "variant", *map(_escape_markdown, benchmarks)]]
    lines += [[*key, *(cells.get(name, "") for name in benchmarks)] for key, cells in cells_by_variant.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)


def _escape_markdown(value: object) -> str:
    """Return `value` as literal text for a table cell. An underscore inside a word is not markup, and stays."""
    text = html.escape(replace_control_characters(str(value)), quote=False)
    return re.sub(r"[\\|`*\[\]~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def plot_ablation(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Return a PNG with one row of panels per study and one column per benchmark."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    if not rows:
        raise StructclipError("the ablation has no finished run to plot")
    benchmarks = list(dict.fromkeys(row["benchmark"] for row in rows))
    studies: dict[str, dict[str, int]] = {}
    for row in rows:
        variants = studies.setdefault(row["study"], {})
        variants.setdefault(str(row["variant"]), len(variants))

    heights = [len(variants) + 0.6 for variants in studies.values()]
    with rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure((2.2 + 2.4 * len(benchmarks), 0.7 + 0.3 * sum(heights)), dpi=150, layout="constrained")
        grid = figure.subplots(
            len(studies), len(benchmarks), squeeze=False, sharex="col", sharey="row", height_ratios=heights
        )
        for panels, (study, variants) in zip(grid, studies.items(), strict=True):
            for panel, benchmark in zip(panels, benchmarks, strict=True):
                panel_rows = [row for row in rows if (row["study"], row["benchmark"]) == (study, benchmark)]
                _draw_panel(panel, variants, panel_rows)
            label = replace_control_characters(study)
            panels[0].set_ylabel(label, fontweight="bold", rotation=0, ha="right", va="center", labelpad=10)
        for panel, benchmark in zip(grid[0], benchmarks, strict=True):
            panel.set_title(format_benchmark_title(benchmark), fontweight="bold")
        figure.align_ylabels()
        figure.supxlabel(
            "score in percent, with its 95% interval; the highest of each panel in blue",
            fontsize=9,
            color=DEFAULT_COLOR,
        )
        png = io.BytesIO()
        figure.savefig(png, format="png")
    return png.getvalue()


def _draw_panel(panel: Any, variants: dict[str, int], rows: Sequence[Mapping[str, Any]]) -> None:
    best_score = max((row["score"] for row in rows), default=None)
    for row in rows:
        y, color = variants[str(row["variant"])], BEST_COLOR if row["score"] == best_score else DEFAULT_COLOR
        panel.hlines(y, row["low"], row["high"], color, linewidth=1.5)
        panel.plot(row["score"], y, "o", color=color, markersize=5)
        panel.annotate(
            f"{row['score']:.1f}", (row["score"], y), (0, 4), textcoords="offset points", ha="center", fontsize=7
        )
    panel.set_yticks(range(len(variants)), list(map(replace_control_characters, variants)))
    panel.set_ylim(len(variants) - 0.4, -0.8)
    panel.grid(axis="x", color=GRID_COLOR)
    panel.set_axisbelow(True)
    panel.tick_params(length=0)
    panel.spines[:].set_color(GRID_COLOR)
