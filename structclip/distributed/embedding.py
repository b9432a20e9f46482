"""Spread the embedding of images over a cluster's workers."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from structclip.distributed.paths import check_paths_exist
from structclip.distributed.resources import count_resource, get_node_resources
from structclip.distributed.session import has_cluster, ray_session
from structclip.evaluation import ImageRegion, extract_image_features
from structclip.images import ImageFile

if TYPE_CHECKING:
    from structclip.inference.model import InferenceModel
    from structclip.model.similarity import ImageFeatures

# Fewer images than this don't repay a worker's start.
_MIN_IMAGES_PER_WORKER = 256


def get_image_extractor() -> Callable[[InferenceModel, Sequence[ImageRegion]], ImageFeatures]:
    """Return the function that extracts image features: on the cluster if there is one, or else in this process."""
    return _extract_on_ray if has_cluster() else extract_image_features


def _extract_on_ray(model: InferenceModel, regions: Sequence[ImageRegion]) -> ImageFeatures:
    import ray

    from structclip.distributed.errors import unwrap_ray_errors
    from structclip.model.similarity import ImageFeatures

    with ray_session(), unwrap_ray_errors():
        nodes = get_node_resources()
        gpus = count_resource(nodes, "GPU")
        task_count = max(1, min(gpus or count_resource(nodes, "CPU"), len(regions) // _MIN_IMAGES_PER_WORKER))
        # The weights travel through Ray, so workers needn't see the model's directory.
        network = ray.put(copy.deepcopy(model.network).cpu())
        extract = ray.remote(num_cpus=1, num_gpus=int(gpus > 0))(_extract_on_worker)
        bounds = np.linspace(0, len(regions), task_count + 1).astype(int)
        tasks = [extract.remote(network, regions[start:stop]) for start, stop in itertools.pairwise(bounds)]
        return ImageFeatures.concatenate(ray.get(tasks))


def _extract_on_worker(network: Any, regions: Sequence[ImageRegion]) -> ImageFeatures:
    from structclip.backbones.devices import get_default_device
    from structclip.distributed.errors import classify_worker_errors
    from structclip.inference.model import InferenceModel

    with classify_worker_errors():
        source = regions[0].source
        if isinstance(source, ImageFile) and source.location:
            check_paths_exist({source.location.parent: "the benchmark's images"})
        return extract_image_features(InferenceModel("", network.to(get_default_device())), regions)
