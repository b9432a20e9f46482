"""A process group for workers on one machine that opens no port to the network."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray.train
from ray.train.backend import Backend, BackendConfig

from structclip.storage import create_temp_directory


@dataclass
class LoopbackTorchConfig(BackendConfig):
    """Like TorchConfig, but with a FileStore for rendezvous, because the default TCPStore binds all interfaces."""

    backend: str = "gloo"
    timeout_s: int = 1800

    @property
    def backend_cls(self) -> Any:
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if len(worker_group) > 1:
            store_uri = (create_temp_directory() / "store").as_uri()
            worker_group.execute(_init_process_group, backend_config.backend, store_uri, backend_config.timeout_s)


def _init_process_group(backend: str, store_uri: str, timeout_s: int) -> None:
    import torch.distributed as dist

    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    context = ray.train.get_context()
    timeout = timedelta(seconds=timeout_s)
    dist.init_process_group(backend, store_uri, timeout, context.get_world_size(), context.get_world_rank())
