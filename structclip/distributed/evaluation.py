"""On a cluster, evaluation runs on workers: many embed the images, and one embeds the texts and scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from structclip.backbones.devices import get_default_device
from structclip.distributed.embedding import ClusterRunner, copy_to_cpu
from structclip.distributed.resources import count_resource, get_usable_nodes
from structclip.distributed.session import has_cluster, ray_session
from structclip.evaluation import Evaluation, ImageRegion, runner
from structclip.images import ImageFile
from structclip.inference import embedding
from structclip.inference.model import InferenceModel
from structclip.model.features import ImageFeatures

if TYPE_CHECKING:
    from structclip.distributed.plugins import PluginBundle


def extract_image_features(model: InferenceModel, regions: Sequence[ImageRegion]) -> ImageFeatures:
    """Return the features of one or more `regions`, from the cluster if there is one."""
    location = regions[0].source.location if isinstance(regions[0].source, ImageFile) else None
    paths = {location.parent: "the benchmark's images"} if location else {}
    return embedding.extract_image_features(model, regions, ClusterRunner(paths=paths))


def score_models(models: Mapping[str, InferenceModel], *arguments: Any) -> Evaluation:
    """Run `runner.score_models` on a GPU of the cluster, on all cores of its largest node, or in this process."""
    if not has_cluster():
        return runner.score_models(models, *arguments)
    import ray

    from structclip.distributed.errors import unwrap_ray_errors
    from structclip.distributed.plugins import PluginBundle

    with ray_session(), unwrap_ray_errors():
        nodes = get_usable_nodes()
        use_gpu = count_resource(nodes, "GPU") > 0
        thread_count = 1 if use_gpu else max(count_resource([node], "CPU") for node in nodes)
        score = ray.remote(num_cpus=thread_count, num_gpus=int(use_gpu))(_score_on_worker)
        copies = {label: copy_to_cpu(model) for label, model in models.items()}
        return ray.get(score.remote(PluginBundle(), thread_count, copies, *arguments))


def _score_on_worker(
    _: PluginBundle, thread_count: int, models: Mapping[str, InferenceModel], *arguments: Any
) -> Evaluation:
    from structclip.distributed.errors import classify_worker_errors

    with classify_worker_errors():
        torch.set_num_threads(thread_count)
        for model in models.values():
            model.network.to(get_default_device())
        return runner.score_models(models, *arguments)
