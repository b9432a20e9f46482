"""Join the Ray cluster that this job runs on, or start a private one on loopback."""

from __future__ import annotations

import functools
import logging
import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from structclip.distributed.agents import reap_agents_on_exit
from structclip.distributed.process_state import discard_native_stderr, override_environment
from structclip.errors import StructclipError
from structclip.storage import create_temp_directory

# A private cluster has no dashboard to feed and no node to lose, and each poll takes CPU time from training.
_PRIVATE_CLUSTER_ENVIRONMENT = {
    "RAY_enable_metrics_collection": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # Nothing subscribes to the log monitor, so it need not look for new log files.
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "LOG_NAME_UPDATE_INTERVAL_S": "inf",
    # Prestarted workers lack the job's runtime environment, and would never be used.
    "RAY_prestart_worker_first_driver": "0",
}
# At a lower level, Ray's core prints an error on stderr for every actor pool of Ray Data, although nothing is wrong.
_BACKEND_LOG_LEVEL = {"RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")}

_cluster_resources = ExitStack()


def has_cluster() -> bool:
    """Return whether RAY_ADDRESS names a cluster. `ray job submit` sets it for its job."""
    return bool(os.environ.get("RAY_ADDRESS"))


@functools.cache
def get_loopback_environment() -> dict[str, str]:
    """Return the environment of Ray's own processes.

    Without a bootstrap file in its home directory, a head asks cloud metadata servers which cloud it is on.
    """
    home = create_temp_directory()
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_worker_niceness": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # keeps the machine's other users out
    }


@contextmanager
def ray_session() -> Iterator[None]:
    """Scope the connection that `connect_to_ray` makes. Work that needs no Ray then doesn't wait for it to start."""
    was_connected = _is_connected()
    try:
        with redirect_stdout(sys.stderr):  # Ray prints its notices, and stdout is for results
            yield
    finally:
        if _is_connected() and not was_connected:
            import ray

            ray.shutdown()
            _cluster_resources.close()


def connect_to_ray() -> None:
    """Connect, unless this process is connected already."""
    import ray

    if ray.is_initialized():
        return
    # Workers' errors and log records reach the driver directly; their other output stays in Ray's log files.
    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    if has_cluster():
        try:
            with override_environment(_BACKEND_LOG_LEVEL), discard_native_stderr():
                ray.init(**options)
        except ConnectionError as error:
            raise StructclipError(f"no Ray cluster answers at RAY_ADDRESS: {error}") from error
        return
    # Workers get the real home directory back: it holds the model cache and storage credentials.
    runtime_env = {"env_vars": {"HOME": str(Path.home())}}
    environment = get_loopback_environment() | _PRIVATE_CLUSTER_ENVIRONMENT | _BACKEND_LOG_LEVEL
    with override_environment(environment), discard_native_stderr():
        ray.init("local", include_dashboard=False, runtime_env=runtime_env, **options)
    _cluster_resources.enter_context(reap_agents_on_exit())


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()
