"""Embed images with a pool of Ray Data actors that fills the cluster."""

from __future__ import annotations

import copy
import functools
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import torch

from structclip.backbones.devices import get_default_device
from structclip.distributed.paths import SharedPaths, check_paths_exist, check_paths_on_all_nodes
from structclip.distributed.resources import count_resource, get_usable_nodes, plan_embedding, warn_if_waiting
from structclip.distributed.session import has_cluster, ray_session
from structclip.errors import explain_out_of_memory
from structclip.inference.embedding import EmbedFunction
from structclip.inference.model import InferenceModel


@dataclass(frozen=True)
class ClusterRunner:
    """A `Runner` with `worker_count` actors, by default as many as fit. `paths` must exist on every node."""

    worker_count: int | None = None
    paths: SharedPaths = field(default_factory=dict)

    def __call__(
        self, function: EmbedFunction, model: InferenceModel, items: Sequence[Any], max_task_size: int
    ) -> Iterator[Any]:
        # This process already uses all cores or the one GPU, so starting actors would only add time.
        if not (items and (has_cluster() or self.worker_count or torch.cuda.device_count() > 1)):
            yield from function(model, items)
            return
        import ray.data

        from structclip.distributed.data_context import configure_data_context
        from structclip.distributed.errors import unwrap_ray_errors

        advice = "lower --batch-size (for training, runtime.chunk_images) or --workers"
        with ray_session(), explain_out_of_memory("embedding", advice), unwrap_ray_errors():
            nodes = get_usable_nodes()
            actor_count, thread_count = plan_embedding(nodes, self.worker_count)
            use_gpu = count_resource(nodes, "GPU") > 0
            check_paths_on_all_nodes(self.paths)
            warn_if_waiting("embedding", "GPU" if use_gpu else "CPU", 1)
            task_size = min(max_task_size, -(-len(items) // actor_count))
            tasks = [pickle.dumps(items[start : start + task_size]) for start in range(0, len(items), task_size)]
            actor_count = min(actor_count, len(tasks))
            configure_data_context(actor_count)
            results = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
                EmbeddingActor,
                batch_size=1,
                batch_format="pyarrow",
                fn_constructor_args=(function, [ray.put(copy_to_cpu(model))], thread_count, self.paths),
                num_cpus=thread_count,
                num_gpus=int(use_gpu),
                compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=actor_count, max_size=actor_count),
            )
            for row in results.iter_rows():
                yield from pickle.loads(row["results"])


class EmbeddingActor:
    def __init__(self, function: EmbedFunction, model_refs: list[Any], thread_count: int, paths: SharedPaths) -> None:
        self._function, self._model_ref, self._thread_count, self._paths = function, model_refs[0], thread_count, paths

    @functools.cached_property
    def _model(self) -> InferenceModel:
        """Fetched in the first call, where an error reaches the driver instead of killing the actor."""
        import ray

        check_paths_exist(self._paths)  # the node may have joined since the start
        torch.set_num_threads(self._thread_count)
        model = ray.get(self._model_ref)
        model.network.to(get_default_device())
        return model

    def __call__(self, task: pa.Table) -> pa.Table:
        """`task` and the result have one row, with a pickled list."""
        from structclip.distributed.errors import classify_worker_errors

        with classify_worker_errors():
            results = list(self._function(self._model, pickle.loads(task["item"][0].as_py())))
            return pa.table({"results": pa.array([pickle.dumps(results)], pa.large_binary())})


def copy_to_cpu(model: InferenceModel) -> InferenceModel:
    """The weights travel through Ray, so workers needn't see the model's directory."""
    if model.network.device.type != "cpu":
        model = copy.copy(model)
        model.network = copy.deepcopy(model.network).cpu()
    return model
