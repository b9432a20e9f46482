"""The cost of grounded scoring, and what each part of a trained model adds.

python -m benchmarks.grounding cost --model runs/default --data data
python -m benchmarks.grounding parts --model runs/default --data data
"""

from __future__ import annotations

import copy
import dataclasses
import resource
import time
from pathlib import Path

import click

import structclip
from benchmarks.accuracy import open_benchmarks
from structclip.evaluation import evaluate, open_benchmark
from structclip.inference.model import InferenceModel
from structclip.model.grounding import GroundingScorer
from structclip.model.structure_clip import StructureClip

_TERMS = ("presence", "binding", "position", "side", "count", "negation")
_BENCHMARKS = ("search", "aro", "spatial", "binding", "negation", "sugarcrepe")
_model_option = click.option("--model", required=True)
_data_option = click.option("--data", required=True, type=Path, help="Contains the directories of docs/results.md.")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("cost")
@_model_option
@_data_option
def measure_cost(model: str, data: Path) -> None:
    """Time `score` on Flickr8k's 1,000 test images and 5,000 captions, embedding included."""
    benchmark = open_benchmark("retrieval", str(data / "flickr8k"))
    seconds = {}
    for scoring in ("global", "grounded"):
        loaded = structclip.load(model, scoring=scoring)
        start = time.process_time()
        loaded.score(benchmark.images, benchmark.texts)
        seconds[scoring] = time.process_time() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        click.echo(f"{scoring}: {seconds[scoring]:.0f} CPU-seconds, {peak:.1f} GB at the peak so far")
    click.echo(f"{seconds['grounded'] / seconds['global']:.2f}x")


@main.command("parts")
@_model_option
@_data_option
def compare_parts(model: str, data: Path) -> None:
    """Score the model with one part switched off at a time, without training again."""
    evaluation = evaluate(
        build_variants(structclip.load(model)), open_benchmarks(data, _BENCHMARKS), language_model=None, cases=False
    )
    for name, result in evaluation.results.items():
        click.echo(f"{name}: {result.models[result.baseline_label].score.value:.1f}")
        for label, difference in result.differences.items():
            change = difference.score
            click.echo(f"  {label:12}{change.value:+6.1f} [{change.low:+.1f}, {change.high:+.1f}]")


def build_variants(model: InferenceModel) -> dict[str, InferenceModel]:
    """Return `model` and its variants by label. They share its weights."""
    network, scorer = model.network, model.network.grounding
    if scorer is None or network.kee is None:
        raise SystemExit("--model must have been trained with grounding and KEE")

    def replace_network(new_scorer: GroundingScorer | None) -> InferenceModel:
        variant = copy.copy(model)
        variant.network = StructureClip(network.backbone, network.kee, new_scorer)
        return variant

    untrained_settings = dataclasses.replace(scorer.settings, head=False)
    untrained = GroundingScorer(untrained_settings, scorer.word_encoder, model.backbone.embedding_dim, scorer.grid_size)
    variants = {
        "model": model,
        "no grounding": replace_network(None),
        "no head": replace_network(untrained.to(network.device)),
        "no KEE": InferenceModel(model.name, StructureClip(network.backbone, None, scorer), None, model.parser),
    }
    for term in _TERMS:
        reduced = copy.copy(scorer)
        reduced.settings = dataclasses.replace(scorer.settings, **{term: False})
        variants[f"no {term}"] = replace_network(reduced)
    return variants


if __name__ == "__main__":
    main()
