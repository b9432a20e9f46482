"""End a private cluster's agents together with the driver."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import psutil


@contextmanager
def reap_agents_on_exit() -> Iterator[None]:
    """Kill Ray's agents if this process is killed within the block. They would retry the dead cluster for a minute."""
    raylets = [child for child in psutil.Process().children() if child.name() == "raylet"]
    agents = [str(child.pid) for raylet in raylets for child in raylet.children() if _is_agent(child)]
    # `read` returns when the pipe closes, which is when this process ends.
    command = ["sh", "-c", 'read line; kill -9 "$@"', "sh", *agents]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def _is_agent(process: psutil.Process) -> bool:
    return any("agent" in argument.lower() for argument in process.cmdline()[:3])
