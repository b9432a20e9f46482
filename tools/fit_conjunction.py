"""Fit the constants of `structclip/model/conjunction.py` on dev data, for the mean over one or more models.

python -m tools.fit_conjunction --model openai --model runs/default --data data
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import click
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

import structclip
from structclip.backbones.devices import to_device
from structclip.evaluation import open_benchmark
from structclip.inference.embedding import extract_image_features
from structclip.inputs.fact_packing import TERMS, Entries, pack_facts
from structclip.model.conjunction import CONSTANTS, Constants, compute_logits, sum_contributions
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.grounding import GroundingScorer
from structclip.model.grounding_logits import Evidence

# The objective is the sum of each benchmark's metrics times these weights, or the weight under None.
_WEIGHTS: dict[str, dict[str | None, float]] = {
    "coco": {None: 0.5, "object": 1, "best noun": 0.3},
    "flickr": {None: 0.3, "color": 0.7},
    "fashion": {None: 0.3, "color": 0.7},
    "spatial": {None: 0.15},
    "negation": {None: 0.4},
    "binding": {None: 0.4},
    "sugarcrepe": {None: 0.3, "swap_att": 0.8},
    "retrieval": {None: 2},
}
_CANDIDATES = {
    "weight": lambda value: [value / 1.5, value * 1.5],
    "shift": lambda value: [value - 1, value + 1],
    "floor": lambda value: [value / 2, min(0.5, value * 2)],
    "offset": lambda value: [value / 1.25, value * 1.25],
    "decay": lambda value: [max(0, value - 0.5), value + 0.5],
}
# Presence has no floor, and a true negation adds nothing.
_FIXED = {("presence", "floor"), ("negation", "offset")}
# The most that a false fact of these terms may cost, so that a missing object costs more.
_MAX_COSTS = {"negation": 0.22, "side": 0.35}
_CALIBRATED_FAMILIES = {"object": "presence", "color": "binding", "side": "side", "count": "count"}


class Problem(NamedTuple):
    """All of a benchmark's scores that the terms' constants don't change. `logits` has a row for each of `entries`."""

    name: str
    task: Any
    cosines: Tensor
    entries: Entries
    logits: Tensor
    measure: Callable[[Tensor], dict[str, float]]
    sums: dict[int, tuple[Any, Tensor]]  # by term, the latest result

    def compute_metrics(self, constants: Constants) -> dict[str, float]:
        for term in self.entries.terms.unique().tolist():
            if term not in self.sums or self.sums[term][0] != constants.terms[TERMS[term]]:
                columns = [column[self.entries.terms == term] for column in self.entries[:-1]]
                entries = Entries._make([*columns, self.entries.member_groups])
                total = sum_contributions(entries, self.logits, len(self.cosines), constants)
                self.sums[term] = constants.terms[TERMS[term]], total
        return self.measure(sum((total for _, total in self.sums.values()), self.cosines))


def open_dev_benchmarks(data: Path) -> dict[str, Any]:
    instances = str(data / "coco_eval/dev/instances.json"), str(data / "sugarcrepe/dev/val2017")
    return {
        "coco": open_benchmark("search", *instances),
        "flickr": open_benchmark("search", str(data / "flickr8k"), split="val"),
        "fashion": open_benchmark("search", str(data / "fashion/products.csv"), split="val"),
        "spatial": open_benchmark("spatial", *instances),
        "negation": open_benchmark("negation", *instances),
        "binding": open_benchmark("binding", str(data / "flickr8k"), split="val"),
        "sugarcrepe": open_benchmark("sugarcrepe", str(data / "sugarcrepe/dev")),
        "retrieval": open_benchmark("retrieval", str(data / "flickr8k"), split="val"),
    }


@torch.no_grad()
def build_problem(name: str, task: Any, scorer: GroundingScorer, images: ImageFeatures, texts: TextFeatures) -> Problem:
    measure: Callable[[Tensor], dict[str, float]]
    columns = None
    if name in ("negation", "binding"):
        measure = functools.partial(_measure_ranking, task.queries)
    elif hasattr(task, "queries"):
        measure = _build_search_measure(task.queries, len(images))
    elif hasattr(task, "caption_pairs"):
        pair_images, pair_texts = torch.from_numpy(task.caption_pairs[::2]).T
        texts, measure = texts.select(pair_texts), functools.partial(_measure_retrieval, pair_images)
    else:
        texts, measure = texts.select(task.text_indices.ravel()), functools.partial(_measure_selection, task)
        columns = torch.from_numpy(task.image_indices.repeat(2))[:, None]
    facts = pack_facts(texts.facts or [])
    entries, phrases = to_device([facts.entries, facts.phrases], torch.device("cpu"))
    table = torch.cat([compute_logits(item, phrases, CONSTANTS) for item, _ in scorer.iter_evidence(images, facts)], 1)
    cosines, logits = texts.embeddings @ images.embeddings.T, table[entries.logit_indices]
    if columns is not None:
        cosines, logits = cosines.gather(1, columns), logits.gather(1, columns[entries.text_indices])
    return Problem(name, task, cosines, entries._replace(logit_indices=torch.arange(len(logits))), logits, measure, {})


def _build_search_measure(queries: Sequence[Any], image_count: int) -> Callable[[Tensor], dict[str, float]]:
    relevant, shown = torch.zeros(2, len(queries), image_count)
    rows = defaultdict(list)
    for row, query in enumerate(queries):
        relevant[row, list(query.relevant_images or ())], shown[row, list(query.object_images)] = 1, 1
        rows[query.family].append(row)

    def measure(scores: Tensor) -> dict[str, float]:
        order, objects = torch.from_numpy(np.argsort(-scores.numpy(), 1)), rows["object"]
        hits = relevant.gather(1, order)
        precisions = (hits * hits.cumsum(1) / torch.arange(1, image_count + 1)).sum(1) / hits.sum(1)
        metrics = {family: precisions[indices].mean().item() for family, indices in rows.items()}
        metrics["color top 5"] = shown.gather(1, order[:, :5])[rows["color"]].mean().item()
        if objects:
            metrics["best noun"] = shown[objects].gather(0, scores[objects].argmax(0, keepdim=True)).mean().item()
        return {name: value for name, value in metrics.items() if not np.isnan(value)}

    return measure


def _measure_ranking(queries: Sequence[Any], scores: Tensor) -> dict[str, float]:
    rows = ((query, scores[query.text_index].numpy()) for query in queries)
    aucs = [(row[query.positive_indices, None] > row[query.negative_indices]).mean() for query, row in rows]
    return {"AUC": float(np.average(aucs, weights=[query.weight for query in queries]))}


def _measure_retrieval(pair_images: Tensor, scores: Tensor) -> dict[str, float]:
    finds_text = pair_images[scores.argmax(0)] == torch.arange(scores.shape[1])
    finds_image = scores.argmax(1) == pair_images
    return {"image to text": finds_text.float().mean().item(), "text to image": finds_image.float().mean().item()}


def _measure_selection(task: Any, scores: Tensor) -> dict[str, float]:
    is_right = (scores[::2] > scores[1::2]).float()
    return {split: is_right[items].mean().item() for split, items in task.split_items.items()}


def fit_calibration(problems: Sequence[Problem]) -> dict[str, tuple[float, float]]:
    """Return the logistic regression of each kind's evidence. A modifier's is among the images with its entity."""
    samples: dict[str, list[Tensor]] = defaultdict(list)
    for problem in problems:
        entries, all_images = problem.entries, range(problem.logits.shape[1])
        for logits, text, term in zip(problem.logits, entries.text_indices.tolist(), entries.terms, strict=True):
            if problem.name == "spatial" and TERMS[term] == "position":
                samples["position"].append(torch.tensor([[logits.item(), 1 - text % 2]]))
            elif problem.name == "coco" or (problem.name, TERMS[term]) == ("fashion", "binding"):
                query = problem.task.queries[text]
                if query.relevant_images and _CALIBRATED_FAMILIES.get(query.family) == TERMS[term]:
                    images = list(all_images if query.family == "object" else query.object_images)
                    labels = torch.tensor([image in query.relevant_images for image in images])
                    samples[TERMS[term]].append(torch.stack([logits[images], labels], 1))
    calibration = {}
    for term, field in zip(TERMS, Evidence._fields, strict=False):
        (factor, offset), (slope, intercept) = _fit_logistic(*torch.cat(samples[term]).T), CONSTANTS.calibration[field]
        calibration[field] = (round(factor * slope, 2), round(factor * intercept + offset, 2))
    return calibration


@torch.enable_grad()
def _fit_logistic(values: Tensor, labels: Tensor) -> list[float]:
    coefficients = torch.tensor([1.0, 0.0], requires_grad=True)
    optimizer = torch.optim.LBFGS([coefficients], max_iter=50, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = F.binary_cross_entropy_with_logits(coefficients[0] * values + coefficients[1], labels)
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return coefficients.tolist()


def fit_terms(problems: Sequence[Problem], pass_count: int, min_gain: float = 0.001) -> Constants:
    """Change one constant at a time, and keep a change that raises the objective by `min_gain` for each model."""

    def compute_objectives(constants: Constants, indices: Sequence[int]) -> float:
        metrics = [(_WEIGHTS[problems[i].name], problems[i].compute_metrics(constants)) for i in indices]
        return sum(weights.get(name, weights[None]) * value for weights, row in metrics for name, value in row.items())

    best, threshold = CONSTANTS, min_gain * len(problems) / len(_WEIGHTS)
    for term in TERMS * pass_count:
        affected = [i for i, problem in enumerate(problems) if (problem.entries.terms == TERMS.index(term)).any()]
        best_objective = compute_objectives(best, affected)
        for field, list_candidates in _CANDIDATES.items():
            for value in [] if (term, field) in _FIXED else list_candidates(getattr(best.terms[term], field)):
                changed = best.terms[term]._replace(**{field: float(f"{value:.2g}")})
                if term in _MAX_COSTS and -changed.weight * math.log(changed.floor) > _MAX_COSTS[term]:
                    continue
                candidate = best._replace(terms={**best.terms, term: changed})
                if (objective := compute_objectives(candidate, affected)) > best_objective + threshold:
                    best, best_objective = candidate, objective
                    break
    return best


def print_metrics(problems: Sequence[Problem], constants: Constants) -> None:
    for problem in problems:
        cosines, metrics = problem.measure(problem.cosines), problem.compute_metrics(constants)
        changes = [f"{name} {100 * cosines[name]:.1f} > {100 * value:.1f}" for name, value in metrics.items()]
        click.echo(f"{problem.name} ({100 * fmean(metrics.values()):.1f}): {', '.join(changes)}")


@click.command(help=__doc__)
@click.option("--model", "addresses", multiple=True, required=True)
@click.option("--data", required=True, type=Path, help="Contains the directories of docs/results.md.")
@click.option("--passes", default=3, show_default=True)
def main(addresses: Sequence[str], data: Path, passes: int) -> None:
    """The terms are fitted under the installed calibration, so run this again after you change that."""
    problems, benchmarks = [], open_dev_benchmarks(data)
    for address in addresses:
        model = structclip.load(address, "cpu", "grounded")
        assert model.network.grounding
        for name, benchmark in benchmarks.items():
            features = extract_image_features(model, benchmark.images), model.extract_text_features(benchmark.texts)
            problems.append(build_problem(name, benchmark.task, model.network.grounding, *features))
    constants = fit_terms(problems, passes)
    print_metrics(problems, constants)
    click.echo(constants._replace(calibration=fit_calibration(problems)))


if __name__ == "__main__":
    main()
