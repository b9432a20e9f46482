"""Divide a cluster between training workers and the Ray Data tasks that read for them."""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from structclip.distributed.session import call_at_session_end, connect_to_ray, has_cluster
from structclip.errors import StructclipError

logger = logging.getLogger(__name__)

# Half a CPU, so that a task fits beside a training worker even on one core.
READ_TASK_CPUS = 0.5
_MAX_READ_TASKS = 16
# Small actors fill nodes of any size, and each has its own copy of the model.
_MAX_EMBEDDING_THREADS = 4
NODE_TIMEOUT_MINUTES = 5

NodeResources = dict[str, float]


@dataclass(frozen=True)
class WorkerConfig:
    count: int
    use_gpu: bool
    threads: int
    reserved_cpus: float
    read_task_count: int = 1  # for each worker
    is_single_node: bool = False

    def describe(self) -> str:
        return f"{self.count} on GPUs" if self.use_gpu else f"{self.count} with {self.threads} threads"


def get_usable_nodes() -> list[NodeResources]:
    """Return `get_node_resources`, without the GPUs if torch can't use them."""
    nodes = get_node_resources()
    if count_resource(nodes, "GPU") and not _can_workers_use_gpu():
        return [{**node, "GPU": 0} for node in nodes]
    return nodes


def configure_workers(requested_worker_count: int | None) -> WorkerConfig:
    """Plan the training workers for the connected cluster, and log why they use CPUs if that could surprise."""
    workers = plan_workers(get_usable_nodes(), requested_worker_count)
    if not workers.use_gpu and count_resource(get_node_resources(), "GPU"):
        logger.warning(
            "Ray counts a GPU that torch can't use (it needs CUDA and a recent driver): training on the CPU."
        )
    elif not workers.use_gpu and has_cluster():
        logger.warning(
            "Training on CPUs: no node of the cluster has a GPU. If GPU nodes are still starting, stop this job and "
            "submit it again when `ray status` lists them."
        )
    return workers


def plan_embedding(nodes: Sequence[NodeResources], requested_actor_count: int | None) -> tuple[int, int]:
    """Return the number of actors and the CPUs of each. By default they use every GPU or, with none, every node."""
    workers = plan_workers(nodes, requested_actor_count)
    if workers.use_gpu:  # decoding limits a GPU's rate, so each actor gets its GPU's part of the node's cores
        return workers.count, max(1, min(int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU")))
    if requested_actor_count:
        return workers.count, workers.threads
    cpus = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    thread_count = min(_MAX_EMBEDDING_THREADS, *cpus)
    return sum(node_cpus // thread_count for node_cpus in cpus), thread_count


def plan_workers(nodes: Sequence[NodeResources], requested_worker_count: int | None) -> WorkerConfig:
    """By default, use a worker on every GPU; with none, one worker on a whole node's cores."""
    gpus = count_resource(nodes, "GPU")
    cpus = [int(node.get("CPU", 0)) for node in nodes]
    count = requested_worker_count or gpus or 1
    if count > (min(gpus, sum(cpus)) if gpus else sum(cpus)):
        resource = "GPU" if gpus else "CPU"
        raise StructclipError(
            f"--workers {count}: each needs a {resource}, and the cluster has {describe_nodes(nodes)}"
        )
    is_single_node = len(nodes) == 1
    if gpus:
        # A GPU takes batches faster than several cores build them, so every core beside the worker's own reads.
        read_task_count = max(1, min(_MAX_READ_TASKS, sum(cpus) // count - 1))
        return WorkerConfig(count, True, 1, 1 - READ_TASK_CPUS, read_task_count, is_single_node)
    threads = max(size for size in range(1, max(cpus) + 1) if sum(node_cpus // size for node_cpus in cpus) >= count)
    # Workers that reserved every CPU would leave none for reading, and the run would hang.
    return WorkerConfig(count, False, threads, max(threads - 1, 1 - READ_TASK_CPUS), 1, is_single_node)


def get_node_resources() -> list[NodeResources]:
    """Return the resources of every node that the cluster has, or that Ray's launcher may add to it.

    While there is no such node with a CPU, wait for one.
    """
    connect_to_ray()
    config_file = Path.home() / "ray_bootstrap_config.yaml"
    has_launcher = has_cluster() and config_file.exists()
    launcher_nodes = list_launcher_nodes(yaml.safe_load(config_file.read_bytes())) if has_launcher else []
    for second in range(60 * NODE_TIMEOUT_MINUTES):
        nodes = max(
            get_alive_nodes(),
            launcher_nodes,
            key=lambda nodes: (count_resource(nodes, "GPU"), count_resource(nodes, "CPU")),
        )
        if count_resource(nodes, "CPU"):
            return nodes
        if second == 0:
            logger.warning("Waiting for a worker node to join: the cluster has no CPU for tasks.")
        time.sleep(1)
    raise StructclipError(f"no worker node joined the cluster in {NODE_TIMEOUT_MINUTES} minutes: see `ray status`")


def get_alive_nodes() -> list[NodeResources]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def list_launcher_nodes(config: dict[str, Any]) -> list[NodeResources]:
    """Return the nodes at full size, from the file that `ray up` leaves on the head."""
    node_types = config.get("available_node_types", {}).values()
    return [node_type.get("resources", {}) for node_type in node_types for _ in range(node_type.get("max_workers", 0))]


def warn_if_waiting(purpose: str, resource: str, amount: int) -> None:
    """Say what the job waits for if the running nodes have less than `amount` of `resource`."""
    nodes = get_alive_nodes()
    if count_resource(nodes, resource) < amount:
        message = "Waiting for nodes with %d %s for %s; the running nodes have %s."
        logger.warning(message, amount, resource, purpose, describe_nodes(nodes))


def count_resource(nodes: Sequence[NodeResources], resource: str) -> int:
    return sum(int(node.get(resource, 0)) for node in nodes)


def describe_nodes(nodes: Sequence[NodeResources]) -> str:
    gpus, cpus = count_resource(nodes, "GPU"), count_resource(nodes, "CPU")
    return f"{gpus} GPUs and {cpus} CPUs" if gpus else f"{cpus} CPUs and no GPU"


@functools.cache
def _can_workers_use_gpu() -> bool:
    """Ray also counts GPUs that torch can't use: Apple's, and any with a CPU-only torch or an old driver."""
    import ray

    from structclip.backbones.devices import can_use_gpu

    call_at_session_end(_can_workers_use_gpu.cache_clear)
    if not has_cluster():
        return can_use_gpu()
    if not ray.available_resources().get("GPU"):
        return True  # the nodes are busy or yet to start, and each worker checks for itself
    return ray.get(ray.remote(num_cpus=0, num_gpus=1)(lambda: can_use_gpu()).remote())
