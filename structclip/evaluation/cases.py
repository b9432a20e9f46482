"""Case studies: the items that the last model gained and lost most on."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from structclip.evaluation.benchmark import Benchmark
from structclip.evaluation.image_regions import ImageRegion
from structclip.evaluation.results import Case, CasePair, CaseText
from structclip.evaluation.similarity_matrix import SimilarityMatrix
from structclip.evaluation.tasks.caption_selection import CaptionSelectionTask
from structclip.evaluation.tasks.image_ranking import ImageRankingTask
from structclip.graphs import Parser

if TYPE_CHECKING:
    from structclip.inference.explanation import Explanation
    from structclip.inference.model import InferenceModel

CASES_PER_DIRECTION = 4
THUMBNAIL_SIZE = (400, 400)


class _CaseIndices(NamedTuple):
    """The image and text indices of a case, each as (positive, negative)."""

    split: str
    image_indices: tuple[int, int]
    text_indices: tuple[int, int]


def select_cases(
    benchmark: Benchmark, matrices: Mapping[str, SimilarityMatrix], grounded_model: InferenceModel | None = None
) -> tuple[list[Case], list[Case]]:
    """Return the wins and the losses of the second of two matrices against the first.

    With one matrix, they are its right and wrong answers with the largest margins. Only caption selection and image
    ranking have cases. `grounded_model` is the last matrix's model, if its scores are to be explained.
    """
    task, compared = benchmark.task, list(matrices.values())
    if isinstance(task, CaptionSelectionTask):
        candidates = _rank_caption_cases(task, compared)
    elif isinstance(task, ImageRankingTask):
        candidates = _rank_query_cases(task, compared)
    else:
        return [], []
    parser = Parser()
    wins, losses = (
        [
            _build_case(benchmark, matrices, parser, indices, grounded_model)
            for indices in islice(ranked, CASES_PER_DIRECTION)
        ]
        for ranked in candidates
    )
    return wins, losses


def _is_flipped(margins: np.ndarray, is_win: bool) -> np.ndarray:
    """Return where the last model is right (for `is_win`) or wrong, and the baseline, if any, is the opposite."""
    return ((margins[-1] > 0) == is_win) & ((margins[:-1] > 0) != is_win).all(axis=0)


def _compute_gain(values: np.ndarray) -> np.ndarray:
    """Return the last model's values minus the baseline's, if there is one. Axis 0 is the models."""
    return values[-1] - values[:-1].sum(axis=0)


def _rank_caption_cases(task: CaptionSelectionTask, matrices: list[SimilarityMatrix]) -> list[Iterator[_CaseIndices]]:
    """Return iterators over the wins and over the losses, largest first, with at most one item for each image."""
    scores = np.stack([task.compute_similarities(matrix) for matrix in matrices])
    margins = scores[..., :-1].min(axis=-1) - scores[..., -1]
    split_by_item = {item: name for name, items in task.split_items.items() for item in items.tolist()}

    def iter_cases(is_win: bool) -> Iterator[_CaseIndices]:
        is_flipped, seen_groups = _is_flipped(margins, is_win), set()
        for item in np.argsort(_compute_gain(margins) * (-1 if is_win else 1), kind="stable").tolist():
            if is_flipped[item] and item in split_by_item and task.group_ids[item] not in seen_groups:
                seen_groups.add(task.group_ids[item])
                # Of two true captions, the one that the worse model scored lower decided the item.
                column = scores[margins[:, item].argmin(), item, :-1].argmin()
                image, texts = task.image_indices[item], task.text_indices[item]
                yield _CaseIndices(split_by_item[item], (image, image), (texts[column], texts[-1]))

    return [iter_cases(True), iter_cases(False)]


def _rank_query_cases(task: ImageRankingTask, matrices: list[SimilarityMatrix]) -> list[Iterator[_CaseIndices]]:
    """Return iterators over the wins and over the losses, by weighted change of AUC, with one image pair a query."""
    scores = [task.compute_similarities(matrix) for matrix in matrices]
    aucs = np.stack([task.compute_aucs(model_scores) for model_scores in scores])
    gains = _compute_gain(aucs - 0.5) * np.array([query.weight for query in task.queries])

    def iter_cases(is_win: bool) -> Iterator[_CaseIndices]:
        sign = 1 if is_win else -1
        for index in np.argsort(-sign * gains, kind="stable")[: np.count_nonzero(sign * gains > 0)].tolist():
            query = task.queries[index]
            margins = np.stack([np.subtract.outer(*model_scores[index]) for model_scores in scores])
            pair_gains = np.where(_is_flipped(margins, is_win), sign * _compute_gain(margins), -np.inf)
            row, column = np.unravel_index(pair_gains.argmax(), pair_gains.shape)
            if np.isfinite(pair_gains[row, column]):
                images = (query.positive_indices[row], query.negative_indices[column])
                yield _CaseIndices(query.split, images, (query.text_index, query.text_index))

    return [iter_cases(True), iter_cases(False)]


def _build_case(
    benchmark: Benchmark,
    matrices: Mapping[str, SimilarityMatrix],
    parser: Parser,
    indices: _CaseIndices,
    grounded_model: InferenceModel | None,
) -> Case:
    graphs = parser.parse([benchmark.texts[index] for index in indices.text_indices])
    thumbnails = {index: _encode_thumbnail(benchmark.images[index]) for index in set(indices.image_indices)}
    similarities = {
        label: matrix.compute_paired(np.array(indices.image_indices), np.array(indices.text_indices)).tolist()
        for label, matrix in matrices.items()
    }
    pairs = zip(indices.image_indices, indices.text_indices, strict=True)
    *_, last_matrix = matrices.values()
    explanations = [
        _explain_pair(benchmark, last_matrix, grounded_model, *pair) if grounded_model else None for pair in pairs
    ]
    positive, negative = (
        CasePair(
            thumbnails[indices.image_indices[side]],
            CaseText(graph.caption, tuple(graph.objects), tuple(graph.triples)),
            {label: scores[side] for label, scores in similarities.items()},
            explanations[side],
        )
        for side, graph in enumerate(graphs)
    )
    return Case(indices.split, positive, negative)


def _explain_pair(
    benchmark: Benchmark, matrix: SimilarityMatrix, model: InferenceModel, image_index: int, text_index: int
) -> Explanation:
    from structclip.inference.explanation import Explanation

    image = matrix.image_features.select(matrix.image_rows[[image_index]])
    (match,) = model.match(image, matrix.text_features.select(matrix.text_rows[[text_index]]))
    return Explanation.from_match(match, benchmark.texts[text_index], benchmark.images[image_index].load())


def _encode_thumbnail(region: ImageRegion) -> bytes:
    image, buffer = region.load().copy(), io.BytesIO()  # `thumbnail` works in place, and a source may keep its pixels.
    image.thumbnail(THUMBNAIL_SIZE)
    image.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
