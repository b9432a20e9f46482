"""Write shards with Ray Data: tasks read the source data, and a pool of actors turns its records into shards."""

from __future__ import annotations

import functools
import math
import pickle
from collections.abc import Sequence

import pyarrow as pa
import ray.data

from structclip.backbones.spec import BackboneSpec
from structclip.config.settings import PrepareSettings
from structclip.distributed.data_context import configure_data_context
from structclip.distributed.errors import classify_worker_errors, unwrap_ray_errors
from structclip.distributed.paths import SharedPaths, check_paths_exist, check_paths_on_all_nodes
from structclip.distributed.plugins import PluginBundle
from structclip.distributed.read_tasks import plan_read_tasks, read_shard_inputs
from structclip.distributed.resources import count_resource, get_alive_nodes, get_node_resources, warn_if_waiting
from structclip.distributed.session import has_cluster
from structclip.errors import explain_out_of_memory
from structclip.progress import log_progress
from structclip.shards.writer import ShardWriter
from structclip.sources import Source
from structclip.storage import StoragePath

# CPU nodes that advertise this resource get all of the prepare work, which keeps it off the GPU nodes.
PREPARE_RESOURCE = "prepare"

# A read task waits for the writers most of the time, so it must never reserve a CPU that a writer needs.
_READ_TASK_CPUS = 0.01
_MAX_READ_TASKS = 16
# Each writer loads torch and the parser, which takes longer than a small dataset. The pool grows while there is work.
_MAX_INITIAL_WRITERS = 8
_MIN_IMAGES_PER_WRITER = 128
# The driver writes this many shards in less time than a private cluster and its writers take to start.
_MAX_DRIVER_SHARDS = 2


def write_shards(
    sources: Sequence[Source], spec: BackboneSpec, settings: PrepareSettings, directory: StoragePath
) -> list[str]:
    """Write the shards that `directory` lacks, and return the names of all."""
    readers = [reader for source in sources for reader in source.readers]
    counts = [reader.count_images_by_split() for reader in readers]
    total = math.inf if None in counts else sum(count.total() for count in counts if count)
    needs_one_writer = total < 2 * _MIN_IMAGES_PER_WRITER or total <= _MAX_DRIVER_SHARDS * settings.images_per_shard
    if needs_one_writer and not has_cluster():
        return ShardWriter(spec, settings).write_all(sources, directory)

    paths = {directory / "prepare.json": "--out"}
    for source in sources:
        first = source.readers[0]
        paths |= {first.location: "--data"} | ({first.options.images: "--images"} if first.options.images else {})
    nodes = get_node_resources()
    check_paths_on_all_nodes(paths)
    resource = PREPARE_RESOURCE if count_resource(nodes, PREPARE_RESOURCE) else "CPU"
    warn_if_waiting("prepare", resource, 1)
    max_size = max(1, int(min(count_resource(nodes, resource), total / _MIN_IMAGES_PER_WRITER)))
    initial_size = max(1, min(_MAX_INITIAL_WRITERS, max_size, count_resource(get_alive_nodes(), resource)))

    # Every row is then a block, and so a task for one writer. A repartition would need a CPU, and the writers have all.
    configure_data_context(max_size).target_max_block_size = 1
    # The object store spills to disk, so the driver's memory does not grow with a table.
    tasks = [ray.put(task) for task in plan_read_tasks(readers, settings.images_per_shard)]
    results = (
        ray.data.from_items(list(range(len(tasks))), override_num_blocks=len(tasks))
        .map_batches(
            read_shard_inputs,
            batch_size=1,
            fn_args=(tasks, paths),
            num_cpus=_READ_TASK_CPUS,
            compute=ray.data.TaskPoolStrategy(size=min(_MAX_READ_TASKS, 1 + count_resource(nodes, "CPU") // 8)),
        )
        .map_batches(
            ShardWriterActor,
            batch_size=1,
            batch_format="pyarrow",
            fn_constructor_args=(spec, settings, directory, paths, PluginBundle()),
            num_cpus=1 - _READ_TASK_CPUS,
            resources={} if resource == "CPU" else {resource: 1},
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=initial_size, max_size=max_size),
        )
    )
    names, image_count = [], 0
    log_progress("Preparing images", 0)
    with explain_out_of_memory("prepare", "lower prepare.images_per_shard"), unwrap_ray_errors():
        for result in results.iter_rows():
            names.append(result["name"])
            image_count += result["images"]
            log_progress("Preparing images", image_count)
    return names


class ShardWriterActor:
    def __init__(
        self, spec: BackboneSpec, settings: PrepareSettings, directory: StoragePath, paths: SharedPaths, _: PluginBundle
    ) -> None:
        """Unpickling the bundle makes the user's classes available in this process."""
        self._spec, self._settings, self._directory, self._paths = spec, settings, directory, paths

    @functools.cached_property
    def _writer(self) -> ShardWriter:
        """Created in the first call, where an error reaches the driver instead of killing the actor."""
        check_paths_exist(self._paths)  # the node may have joined since the start
        return ShardWriter(self._spec, self._settings)

    def __call__(self, batch: pa.Table) -> pa.Table:
        with classify_worker_errors():
            shard_input = pickle.loads(batch["shard_input"][0].as_py())
            image_count = self._writer.write(shard_input, self._directory)
        return pa.table({"name": [shard_input.name], "images": [image_count]})
