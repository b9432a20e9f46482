"""structclip eval"""

from __future__ import annotations

import json

import click

from structclip.config.settings import DEFAULT_LANGUAGE_MODEL, Scoring


class _BenchmarkOption(click.Option):
    """Lists the benchmarks in its help. They are imported only then, so that other commands start quickly."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        from structclip.evaluation import BENCHMARKS

        self.help = f"One of: {', '.join(BENCHMARKS)}; or your own, as module:Class."
        return super().get_help_record(ctx)


@click.command("eval")
@click.option(
    "--model",
    "model_names",
    metavar="M",
    multiple=True,
    required=True,
    help="A model directory, an MLflow URI, openai, or ARCHITECTURE:WEIGHTS. Repeat it to compare with the first.",
)
@click.option("--benchmark", "benchmark_name", cls=_BenchmarkOption, metavar="NAME", required=True)
@click.option("--data", metavar="PATH", required=True, help="The benchmark's directory or annotation file.")
@click.option("--images", metavar="DIR", help="The image directory, if it is not where the format puts it.")
@click.option(
    "--scoring",
    type=click.Choice(["global", "grounded"]),
    help="For every model. global is the cosine; grounded also scores the scene graph against the image's patches.  "
    "[default: each model's own]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON. Its score and splits are the last model's.")
@click.option("--report", metavar="FILE", help="Also write an HTML report, with case studies.")
@click.option("--allow-missing", is_flag=True, help="Score the subset whose images exist. The result says so.")
@click.option(
    "--language-model",
    metavar="NAME",
    default=DEFAULT_LANGUAGE_MODEL,
    show_default=True,
    help="The text-only control: a Hugging Face name or directory, or none.",
)
@click.option(
    "--split", metavar="NAME", help="For captioned data: train, val, test or all.  [default: test, else val, else all]"
)
@click.option("--image-column", metavar="NAME", help="For captioned data, if the column has an unusual name.")
@click.option(
    "--caption-column",
    "caption_columns",
    metavar="NAME",
    multiple=True,
    help="For captioned data, if the column has an unusual name. Repeatable.",
)
@click.option(
    "--template",
    "templates",
    metavar="TEXT",
    multiple=True,
    help='For classification; repeat it to average prompts.  [default: "a photo of a {}."]',
)
def evaluate_command(
    model_names: tuple[str, ...],
    benchmark_name: str,
    data: str,
    images: str | None,
    scoring: Scoring | None,
    as_json: bool,
    report: str | None,
    allow_missing: bool,
    language_model: str,
    split: str | None,
    image_column: str | None,
    caption_columns: tuple[str, ...],
    templates: tuple[str, ...],
) -> None:
    """Score models on a benchmark, with intervals and blind controls."""
    from rich.console import Console

    import structclip
    from structclip.credentials import redact_uri
    from structclip.distributed.paths import resolve_persistent_path
    from structclip.errors import StructclipError
    from structclip.evaluation import evaluate, open_benchmark
    from structclip.reports import build_score_table, render_report
    from structclip.sources import Columns

    labels = [redact_uri(name) for name in model_names]
    if len(set(labels)) < len(labels):
        raise StructclipError("a --model is given twice: name each one once")
    report_path = resolve_persistent_path(report) if report else None
    if report_path and report_path.is_dir():
        raise StructclipError(
            f"--report {report_path} is a directory: give a file, such as {report_path / 'report.html'}"
        )
    columns = Columns(image_column, caption_columns or None)
    benchmark = open_benchmark(
        benchmark_name, data, images, allow_missing, split=split, columns=columns, templates=templates
    )

    from structclip.distributed.evaluation import extract_image_features, score_models

    models = {label: structclip.load(name, scoring=scoring) for label, name in zip(labels, model_names, strict=True)}
    click.echo(f"Scoring {len(benchmark.images):,} images and {len(benchmark.texts):,} texts.", err=True)
    language_model_name = None if language_model.lower() == "none" else language_model
    evaluation = evaluate(
        models, [benchmark], extract_image_features, language_model_name, bool(report_path), score_models
    )

    if as_json:
        result = evaluation.to_json()[benchmark.name]
        last_scores = result["models"][labels[-1]]
        click.echo(json.dumps({"benchmark": benchmark.name, "model": labels[-1], **last_scores, **result}))
    else:
        Console().print(build_score_table(evaluation, splits=True))
    if report_path:
        report_path.write_bytes(render_report(evaluation).encode(errors="replace"))
        click.echo(f"Report: {report_path}", err=True)
