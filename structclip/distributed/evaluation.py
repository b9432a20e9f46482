"""On a cluster, evaluation runs on workers: many embed the images, and one embeds the texts and scores."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from structclip import evaluation
from structclip.distributed.paths import check_paths_exist
from structclip.distributed.resources import count_resource, get_node_resources
from structclip.distributed.session import has_cluster, ray_session
from structclip.evaluation import Evaluation, ImageRegion
from structclip.images import ImageFile

if TYPE_CHECKING:
    from structclip.inference.model import InferenceModel
    from structclip.model.features import ImageFeatures

# Fewer images than this don't repay a worker's start.
_MIN_IMAGES_PER_WORKER = 256


def extract_image_features(model: InferenceModel, regions: Sequence[ImageRegion]) -> ImageFeatures:
    """Run `evaluation.extract_image_features` on the cluster if there is one, or else in this process."""
    if not has_cluster():
        return evaluation.extract_image_features(model, regions)
    import ray

    from structclip.distributed.errors import unwrap_ray_errors
    from structclip.model.features import ImageFeatures

    with ray_session(), unwrap_ray_errors():
        nodes = get_node_resources()
        gpus = count_resource(nodes, "GPU")
        task_count = max(1, min(gpus or count_resource(nodes, "CPU"), len(regions) // _MIN_IMAGES_PER_WORKER))
        reference = ray.put(_copy_to_cpu(model))
        extract = ray.remote(num_cpus=1, num_gpus=int(gpus > 0))(_extract_on_worker)
        bounds = np.linspace(0, len(regions), task_count + 1).astype(int)
        tasks = [extract.remote(reference, regions[start:stop]) for start, stop in itertools.pairwise(bounds)]
        return ImageFeatures.concatenate(ray.get(tasks))


def score_models(models: Mapping[str, InferenceModel], *arguments: Any) -> Evaluation:
    """Run `evaluation.score_models` on a GPU of the cluster, on all cores of its largest node, or in this process."""
    if not has_cluster():
        return evaluation.score_models(models, *arguments)
    import ray

    from structclip.distributed.errors import unwrap_ray_errors

    with ray_session(), unwrap_ray_errors():
        nodes = get_node_resources()
        use_gpu = count_resource(nodes, "GPU") > 0
        thread_count = 1 if use_gpu else max(count_resource([node], "CPU") for node in nodes)
        score = ray.remote(num_cpus=thread_count, num_gpus=int(use_gpu))(_score_on_worker)
        copies = {label: _copy_to_cpu(model) for label, model in models.items()}
        return ray.get(score.remote(thread_count, copies, *arguments))


def _copy_to_cpu(model: InferenceModel) -> InferenceModel:
    """The weights travel through Ray, so workers needn't see the model's directory."""
    if model.network.device.type != "cpu":
        model = copy.copy(model)
        model.network = copy.deepcopy(model.network).cpu()
    return model


def _extract_on_worker(model: InferenceModel, regions: Sequence[ImageRegion]) -> ImageFeatures:
    from structclip.backbones.devices import get_default_device
    from structclip.distributed.errors import classify_worker_errors

    with classify_worker_errors():
        source = regions[0].source
        if isinstance(source, ImageFile) and source.location:
            check_paths_exist({source.location.parent: "the benchmark's images"})
        model.network.to(get_default_device())
        return evaluation.extract_image_features(model, regions)


def _score_on_worker(thread_count: int, models: Mapping[str, InferenceModel], *arguments: Any) -> Evaluation:
    import torch

    from structclip.backbones.devices import get_default_device
    from structclip.distributed.errors import classify_worker_errors

    with classify_worker_errors():
        torch.set_num_threads(thread_count)
        for model in models.values():
            model.network.to(get_default_device())
        return evaluation.score_models(models, *arguments)
