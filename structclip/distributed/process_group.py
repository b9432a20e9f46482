"""The training workers' process group, on the address by which Ray reaches each node."""

from __future__ import annotations

import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import psutil
import ray.train
from ray.train.backend import Backend, BackendConfig

from structclip.storage import create_temp_directory

_TIMEOUT = timedelta(minutes=30)


@dataclass
class ProcessGroupConfig(BackendConfig):
    """Like TorchConfig, with which gloo binds the host name's address: 127.0.1.1 on Debian and Ubuntu."""

    backend: str = "gloo"

    @property
    def backend_cls(self) -> Any:
        return _ProcessGroupBackend


class _ProcessGroupBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if len(worker_group) > 1:
            store_uri = worker_group.execute_single(0, _create_store_uri)
            worker_group.execute(_init_process_group, backend_config.backend, store_uri)


def _create_store_uri() -> str:
    """A TCP store binds all interfaces, so workers on loopback use a file."""
    address = ray.util.get_node_ip_address()
    if address.startswith("127."):
        return (create_temp_directory() / "store").as_uri()
    is_ipv6 = ":" in address
    with socket.create_server(("", 0), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET) as listener:
        return f"tcp://{f'[{address}]' if is_ipv6 else address}:{listener.getsockname()[1]}"


def _init_process_group(backend: str, store_uri: str) -> None:
    import torch.distributed as dist

    address = ray.util.get_node_ip_address()
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            if address.startswith("127."):  # NCCL selects a network interface by itself, but never loopback first
                os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = interface
    context = ray.train.get_context()
    dist.init_process_group(backend, store_uri, _TIMEOUT, context.get_world_size(), context.get_world_rank())
