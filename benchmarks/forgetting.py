"""The forgetting check's agreement beside ImageNet accuracy, from which its limit is set.

python -m benchmarks.forgetting openai runs/first/model --data data/flickr8k --imagenet data/imagenet_sample
"""

from __future__ import annotations

import click
import numpy as np
import torch

import structclip
from structclip.evaluation import open_benchmark
from structclip.evaluation.readers.forgetting import MIN_AGREEMENT
from structclip.evaluation.runner import score_benchmark
from structclip.evaluation.similarity_matrix import SimilarityMatrix
from structclip.inference.embedding import extract_image_features
from structclip.inference.model import InferenceModel


@click.command()
@click.argument("starting_model")
@click.argument("trained_models", nargs=-1, required=True)
@click.option("--data", required=True, help="Captioned images, on which the agreement is measured.")
@click.option("--imagenet", required=True, help="A directory of images for each class.")
@click.option("--scale", "scales", type=float, multiple=True, default=[1.0], help="Scale the towers' update by this.")
def main(
    starting_model: str, trained_models: tuple[str, ...], data: str, imagenet: str, scales: tuple[float, ...]
) -> None:
    """Print the agreement and the change of top-1 accuracy, by cosine, for each trained model and scale."""
    forgetting, classification = open_benchmark("forgetting", data), open_benchmark("classification", imagenet)
    features_by_tower = {}

    def measure_model(model: InferenceModel, baseline: SimilarityMatrix | None) -> tuple[SimilarityMatrix, float]:
        if (tower := model.image_fingerprint) not in features_by_tower:
            features_by_tower[tower] = [extract_image_features(model, b.images) for b in (forgetting, classification)]
        images, class_images = features_by_tower[tower]
        texts = model.extract_text_features(forgetting.texts)
        matrix = SimilarityMatrix(model, images, texts, np.arange(len(images)), np.arange(len(texts)), baseline)
        return matrix, score_benchmark(classification, model, class_images)

    start = structclip.load(starting_model, scoring="global")
    baseline, start_accuracy = measure_model(start, None)
    click.echo(f"{starting_model}: top-1 {start_accuracy:.1f}. The check fails an agreement below {MIN_AGREEMENT:.0f}.")
    for name in trained_models:
        for scale in scales:
            model = structclip.load(name, scoring="global")
            with torch.no_grad():
                for key, parameter in model.backbone.module.named_parameters():
                    parameter.lerp_(start.backbone.module.get_parameter(key), 1 - scale)
            matrix, accuracy = measure_model(model, baseline)
            agreement = 100 * forgetting.task.score(matrix).primary_metrics[0].compute_mean()
            click.echo(f"{name}, scale {scale:g}: agreement {agreement:.1f}, top-1 {accuracy - start_accuracy:+.1f}")


if __name__ == "__main__":
    main()
