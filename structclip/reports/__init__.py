"""Presentation of evaluations: a terminal table, an HTML report, and an ablation's table and plot."""

from structclip.reports.ablation import format_ablation_table, plot_ablation
from structclip.reports.page import RunDetails, render_report
from structclip.reports.table import build_score_table

__all__ = ["RunDetails", "build_score_table", "format_ablation_table", "plot_ablation", "render_report"]
