"""Paths that every node of a cluster must see, and that outlive a job."""

from __future__ import annotations

import os
import socket
from collections.abc import Mapping
from pathlib import Path

from structclip.errors import StructclipError
from structclip.storage import StoragePath

SharedPaths = Mapping[StoragePath, str]  # each path with the option that named it


def check_paths_exist(paths: SharedPaths) -> None:
    """Raise a StructclipError if this node can't see one of `paths`."""
    for path, option in paths.items():
        if not path.exists():
            node = socket.gethostname()
            raise StructclipError(f"{option}: the node {node} cannot see {path}; use a shared directory or S3")


def check_paths_on_all_nodes(paths: SharedPaths) -> None:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    from structclip.distributed.errors import unwrap_ray_errors

    driver_node = ray.get_runtime_context().get_node_id()
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != driver_node]
    check = ray.remote(num_cpus=0)(check_paths_exist)
    with unwrap_ray_errors():
        ray.get(
            [
                check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, True)).remote(paths)
                for node in nodes
            ]
        )


def resolve_persistent_path(address: str | os.PathLike[str]) -> StoragePath:
    """Parse an output path. A job's uploaded working directory is deleted with it, so results go to ~/structclip."""
    path = StoragePath.from_uri(address)
    parts = Path(path.path).parts
    if path.is_local and "working_dir_files" in parts:
        return StoragePath.from_uri(Path.home().joinpath("structclip", *parts[parts.index("working_dir_files") + 2 :]))
    return path
