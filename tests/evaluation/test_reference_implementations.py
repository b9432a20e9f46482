"""Every metric against a plain loop written from its definition."""

import json
import tracemalloc
from itertools import combinations, permutations
from statistics import mean

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

import structclip
from structclip.evaluation import evaluate, intervals, open_benchmark, similarity_matrix
from structclip.evaluation.similarity_matrix import SimilarityMatrix
from structclip.evaluation.tasks.agreement import AgreementTask
from structclip.evaluation.tasks.caption_selection import CaptionSelectionTask
from structclip.evaluation.tasks.classification import ClassificationTask
from structclip.evaluation.tasks.image_ranking import ImageRankingTask, RankingQuery
from structclip.evaluation.tasks.matching import MatchingTask
from structclip.evaluation.tasks.retrieval import RetrievalTask
from structclip.evaluation.tasks.search import SearchQuery, SearchTask
from structclip.model import similarity
from structclip.model.features import ImageFeatures, TextFeatures


class DistanceModel:
    """Scores by negative L1 distance, so that a task which computed a dot product itself would fail."""

    @staticmethod
    def compute_similarity(images, texts, paired=False):
        return -((images.embeddings if paired else images.embeddings[:, None]) - texts.embeddings).abs().sum(dim=-1)


@pytest.fixture(params=range(10))
def generator(request, monkeypatch):
    """A seeded generator. The block sizes are small, so that every test crosses block boundaries."""
    monkeypatch.setattr(similarity_matrix, "IMAGE_BLOCK_SIZE", 7)
    monkeypatch.setattr(similarity_matrix, "TEXT_BLOCK_SIZE", 11)
    return np.random.default_rng(request.param)


def sample_integer_vectors(generator, count):
    """Small integers are exact in floating point, and give many ties."""
    return generator.integers(-2, 3, (count, 3)).astype(np.float32)


def build_matrix(images, texts, model=DistanceModel, baseline=None):
    features = ImageFeatures(torch.tensor(images).float()), TextFeatures(torch.tensor(texts).float())
    return SimilarityMatrix(model, *features, np.arange(len(images)), np.arange(len(texts)), baseline)


def compute_scores(images, texts):
    return (-np.abs(images[:, None] - texts).sum(axis=-1)).tolist()


def compute_means(result):
    return {name: metric.compute_mean() for name, metric in {**result.splits, **result.auxiliary_metrics}.items()}


def rank_candidates(scores):
    return sorted(range(len(scores)), key=lambda index: -scores[index])


def test_retrieval_with_repeated_captions(generator):
    caption_images = np.repeat(np.arange(17), generator.integers(1, 5, 17))
    caption_texts = np.unique(generator.integers(30, size=len(caption_images)), return_inverse=True)[1]
    text_count = caption_texts.max() + 1
    caption_pairs = list(zip(caption_images.tolist(), caption_texts.tolist(), strict=True))
    relevant = set(caption_pairs)
    images, texts = sample_integer_vectors(generator, 17), sample_integer_vectors(generator, text_count)
    scores, candidate_texts, expected = np.array(compute_scores(images, texts)), np.sort(caption_texts), {}
    for k in (1, 5, 10):
        expected[f"image_to_text_r{k}"] = mean(
            any((image, text) in relevant for text in candidate_texts[rank_candidates(row[candidate_texts])[:k]])
            for image, row in enumerate(scores)
        )
        expected[f"text_to_image_r{k}"] = mean(
            any((image, text) in relevant for image in rank_candidates(scores[:, text])[:k]) for text in caption_texts
        )
    task = RetrievalTask(np.array(caption_pairs))
    assert compute_means(task.score(build_matrix(images, texts))) == pytest.approx(expected)


def test_retrieval_chance_is_the_mean_over_all_rankings():
    caption_pairs = [(0, 0), (0, 1), (1, 2), (2, 3), (3, 0), (4, 4), (4, 5)]
    relevant = set(caption_pairs)
    chance = compute_means(RetrievalTask(np.array(caption_pairs)).score_chance())
    texts = [text for _, text in caption_pairs]
    for k in (1, 5):
        hits = [any((i, t) in relevant for t in top) for top in permutations(texts, k) for i in range(5)]
        assert chance[f"image_to_text_r{k}"] == pytest.approx(mean(hits))
        hits = [any((i, t) in relevant for i in top) for top in permutations(range(5), k) for t in texts]
        assert chance[f"text_to_image_r{k}"] == pytest.approx(mean(hits))


def test_retrieval_never_stores_the_whole_matrix():
    generator = np.random.default_rng(0)
    matrix = build_matrix(generator.normal(size=(3000, 8)), generator.normal(size=(9000, 8)), similarity)
    pairs = np.column_stack([np.arange(9000) // 3, np.arange(9000)])
    tracemalloc.start()
    RetrievalTask(pairs).score(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 9000 * 4 / 2


def test_equal_embeddings_tie_in_any_block_position(generator):
    image, text = (vector / np.linalg.norm(vector) for vector in generator.normal(size=(2, 512)) + 1)
    matrix = build_matrix(np.tile(image, (23, 1)), np.tile(text, (23, 1)), similarity)
    pairs = np.column_stack([np.arange(23), np.arange(23)])
    for name, metric in RetrievalTask(pairs).score(matrix).splits.items():
        assert metric.values.tolist() == [index < int(name.rpartition("r")[2]) for index in range(23)]


def test_classification(generator):
    images, texts = generator.normal(size=(40, 4)), generator.normal(size=(27, 4))
    labels = generator.integers(9, size=40)
    classes = np.array([sum(prompts) / np.linalg.norm(sum(prompts)) for prompts in texts.reshape(9, 3, 4)])
    pairs = list(zip(labels, images, strict=True))
    expected = {
        f"top{k}": mean(label in rank_candidates(classes @ image)[:k] for label, image in pairs) for k in (1, 5)
    }
    result = ClassificationTask(labels, np.arange(27).reshape(9, 3)).score(build_matrix(images, texts, similarity))
    assert compute_means(result) == pytest.approx(expected)


def test_winoground(generator):
    images, texts = sample_integer_vectors(generator, 60), sample_integer_vectors(generator, 60)
    rows, scores = np.arange(60).reshape(30, 2), compute_scores(images, texts)
    text = [scores[a][a] > scores[a][b] and scores[b][b] > scores[b][a] for a, b in rows]
    image = [scores[a][a] > scores[b][a] and scores[b][b] > scores[a][b] for a, b in rows]
    expected = {"text": mean(text), "image": mean(image), "group": mean(map(min, text, image))}
    assert compute_means(MatchingTask(rows, rows).score(build_matrix(images, texts))) == pytest.approx(expected)


def test_sugarcrepe_plus(generator):
    images, texts = sample_integer_vectors(generator, 40), sample_integer_vectors(generator, 120)
    rows, scores = np.arange(120).reshape(40, 3), compute_scores(images, texts)
    with_image = mean(min(scores[i][a], scores[i][b]) > scores[i][n] for i, (a, b, n) in enumerate(rows))
    text_only = mean(bool(a @ b > a @ n and a @ b > b @ n) for a, b, n in texts[rows])
    task = CaptionSelectionTask(np.arange(40), np.arange(40), rows, {"all": np.arange(40)}, {}, True)
    expected = {"all": with_image, "plain_mean": with_image, "text_only": text_only}
    assert compute_means(task.score(build_matrix(images, texts))) == pytest.approx(expected)


def test_image_ranking_is_the_weighted_mean_auc(generator):
    images, texts = sample_integer_vectors(generator, 30), sample_integer_vectors(generator, 12)
    scores, queries, aucs = compute_scores(images, texts), [], []
    for text in range(12):
        positives, negatives, _ = np.split(generator.permutation(30), generator.integers(1, 9, 2).cumsum())
        queries.append(RankingQuery(text, positives, negatives, "ab"[text % 2], generator.uniform(0.3, 1)))
        aucs.append(mean((1 + np.sign(scores[p][text] - scores[n][text])) / 2 for p in positives for n in negatives))
    weights = [query.weight for query in queries]
    result = ImageRankingTask(queries).score(build_matrix(images, texts))
    assert result.primary_metrics[0].compute_mean() == pytest.approx(np.average(aucs, weights=weights))
    assert result.splits["b"].compute_mean() == pytest.approx(np.average(aucs[1::2], weights=weights[1::2]))
    assert (result.item_count, result.splits["b"].item_count) == (12, 6)


@pytest.mark.parametrize(("positive_count", "negative_count"), [(1, 3), (5, 5), (4, 20)])
def test_auc_intervals_have_at_least_their_nominal_coverage(positive_count, negative_count, monkeypatch):
    """Positives exceed negatives by one standard deviation, so the true AUC is the normal CDF of 1 / sqrt(2)."""
    monkeypatch.setattr(intervals, "RESAMPLE_COUNT", 300)
    generator, image_indices = (
        np.random.default_rng(0),
        np.arange(20 * (positive_count + negative_count)).reshape(20, -1),
    )
    task = ImageRankingTask([RankingQuery(0, *np.split(row, [positive_count]), "all") for row in image_indices])
    offsets = np.tile(np.arange(image_indices.shape[1]) < positive_count, 20)[:, None]
    results = {
        str(trial): task.score(build_matrix(generator.normal(offsets), np.ones((1, 1)), similarity))
        for trial in range(150)
    }
    estimates = [samples.compute_scores().score for samples in intervals.resample_results(results).values()]
    assert 0.9 < mean(estimate.low <= 76.02 <= estimate.high for estimate in estimates) < 1


def compute_average_precision(ranking, relevant):
    ranks = [rank for rank, image in enumerate(ranking, 1) if image in relevant]
    return mean(hit_count / rank for hit_count, rank in enumerate(ranks, 1))


def test_search_is_the_mean_average_precision_with_jackknife_terms(generator):
    images, texts = sample_integer_vectors(generator, 30), sample_integer_vectors(generator, 6)
    rankings = [rank_candidates(column) for column in np.array(compute_scores(images, texts)).T]
    shown = [generator.permutation(30)[:15].tolist() for _ in range(6)]
    queries = [SearchQuery("", "ab"[n > 0], set(shown[n][: 3 + n]), set(shown[n])) for n in range(6)]
    precisions = [compute_average_precision(rankings[n], queries[n].relevant_images) for n in range(6)]
    fractions = [mean(image in shown[n] for image in rankings[n][:5]) for n in range(6)]
    result = SearchTask(queries, 30).score(build_matrix(images, texts))
    assert compute_means(result) == pytest.approx(
        {
            "a": precisions[0],
            "b": mean(precisions[1:]),
            "a_object_in_top5": fractions[0],
            "b_object_in_top5": mean(fractions[1:]),
        }
    )
    others = [[image for image in rankings[0] if image != left_out] for left_out in range(30)]
    left_out = np.array([compute_average_precision(ranking, queries[0].relevant_images) for ranking in others])
    assert result.splits["a"].values == pytest.approx(precisions[0] + 29 * (left_out.mean() - left_out))


def test_search_chance_is_the_mean_over_all_rankings():
    expected = mean(compute_average_precision(ranking, {0, 1, 2}) for ranking in permutations(range(6)))
    chance = SearchTask([SearchQuery("", "a", {0, 1, 2}, {0, 1, 2, 3})], 6).score_chance()
    assert compute_means(chance) == pytest.approx({"a": expected, "a_object_in_top5": 4 / 6})


def test_agreement_is_the_fraction_of_prompt_pairs_in_the_baselines_order(generator):
    images, texts, baseline_texts = (sample_integer_vectors(generator, count) for count in (9, 14, 14))
    rows = list(zip((images @ texts.T).tolist(), (images @ baseline_texts.T).tolist(), strict=True))
    expected = {
        "class_pair_agreement": mean(
            1 - abs(np.sign(row[a] - row[b]) - np.sign(baseline[a] - baseline[b])) / 2
            for row, baseline in rows
            for a, b in combinations(range(14), 2)
        ),
        "top_class_agreement": mean(rank_candidates(row)[0] == rank_candidates(baseline)[0] for row, baseline in rows),
    }
    matrix = build_matrix(images, texts, baseline=build_matrix(images, baseline_texts))
    assert compute_means(AgreementTask(9, 14).score(matrix)) == pytest.approx(expected)


def test_aro_from_files_equals_plain_open_clip(tmp_path, tiny_clip):
    generator = np.random.default_rng(0)
    (tmp_path / "images").mkdir()
    for n in range(6):
        Image.fromarray(generator.integers(256, size=(5, 6, 3), dtype=np.uint8)).resize((60, 50)).save(
            tmp_path / f"images/{n}.jpg"
        )
    rows = []
    for n in range(60):
        first, second = generator.choice(["cat", "dog", "hat", "bus", "man", "cup"], 2, replace=False)
        relation = ("on", "behind", "near")[n % 3]
        box = dict(zip(("bbox_x", "bbox_y", "bbox_w", "bbox_h"), generator.integers(5, 40, 4).tolist(), strict=True))
        captions = {"true_caption": f"{first} {relation} {second}", "false_caption": f"{second} {relation} {first}"}
        rows.append({"image_path": f"{n // 10}.jpg", "relation_name": relation, **box, **captions})
    (tmp_path / "visual_genome_relation.json").write_text(json.dumps(rows))

    clip, _, preprocess = open_clip.create_model_and_transforms(tiny_clip)
    tokenizer, accuracies = open_clip.get_tokenizer(tiny_clip), {"on": [], "behind": [], "near": []}
    for row in rows:
        x, y = row["bbox_x"], row["bbox_y"]
        image = Image.open(tmp_path / "images" / row["image_path"]).crop((x, y, x + row["bbox_w"], y + row["bbox_h"]))
        with torch.no_grad():
            texts = clip.eval().encode_text(tokenizer([row["true_caption"], row["false_caption"]]), normalize=True)
            true, false = (texts @ clip.encode_image(preprocess(image)[None], normalize=True)[0]).tolist()
        accuracies[row["relation_name"]].append(100 * (true > false))

    benchmark = open_benchmark("aro-relation", str(tmp_path))
    evaluation = evaluate({"tiny": structclip.load(tiny_clip)}, [benchmark], language_model=None, cases=False)
    actual = evaluation.to_json()["aro-relation"]["models"]["tiny"]
    assert actual["splits"] == pytest.approx({name: mean(accuracies[name]) for name in ("on", "behind")})
    assert actual["plain_mean"]["score"] == pytest.approx(mean(map(mean, accuracies.values())))
    assert 0 < actual["score"] < 100
