"""Join the Ray cluster that this job runs on, or start a private one on loopback."""

from __future__ import annotations

import functools
import logging
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from structclip.distributed.agents import reap_agents_on_exit
from structclip.distributed.process_state import discard_native_stderr, override_environment, restore_signal_handlers
from structclip.errors import StructclipError
from structclip.storage import create_temp_directory

# A private cluster has no dashboard and no node that can be lost, and each poll takes CPU time from training.
_PRIVATE_CLUSTER_ENVIRONMENT = {
    "RAY_enable_metrics_collection": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # A report blocks until the controller has polled the previous one, by default for 2 seconds.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # Nothing subscribes to the log monitor, so it need not look for new log files.
    "RAY_LOG_MONITOR_MANY_FILES_THRESHOLD": "0",
    "LOG_NAME_UPDATE_INTERVAL_S": "inf",
    # Prestarted workers lack the job's runtime environment, and would never be used.
    "RAY_prestart_worker_first_driver": "0",
}
# At a lower level, Ray's core prints an error on stderr for every actor pool of Ray Data, although nothing is wrong.
_BACKEND_LOG_LEVEL = {"RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")}
_DRIVER_ENVIRONMENT = {
    # Ray Train would change each worker's working directory, and so the meaning of a relative path in the settings.
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
}


@dataclass
class _Session:
    exit_stack: ExitStack
    is_private: bool = False


_session: _Session | None = None


def has_cluster() -> bool:
    """Return whether the caller has connected to Ray, or RAY_ADDRESS names a cluster, as `ray job submit` makes it."""
    return bool(os.environ.get("RAY_ADDRESS")) or (_is_connected() and not (_session and _session.is_private))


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
    """Scope the connection that `connect_to_ray` makes, and Ray's changes to this process.

    Work that needs no Ray then doesn't wait for it to start. A session inside another one is part of it.
    """
    global _session
    if _session:
        yield
        return
    with override_environment(_DRIVER_ENVIRONMENT), restore_signal_handlers(), ExitStack() as exit_stack:
        _session = _Session(exit_stack)
        try:
            yield
        finally:
            _session = None


def call_at_session_end(function: Callable[..., object], *arguments: object) -> None:
    """A worker has no session, and `function` is then never called."""
    if _session:
        _session.exit_stack.callback(function, *arguments)


def connect_to_ray() -> None:
    """Connect until the session ends, unless this process is connected already."""
    import ray
    from ray._private import ray_constants

    if ray.is_initialized():
        return
    assert _session, "connect_to_ray requires ray_session"
    # Workers' errors and log records reach the driver directly; their other output stays in Ray's log files.
    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    environment = dict(_BACKEND_LOG_LEVEL)
    _session.is_private = not has_cluster()
    if _session.is_private:
        # Workers get the real home directory back: it contains the model cache and storage credentials.
        options |= {"address": "local", "include_dashboard": False}
        options["runtime_env"] = {"env_vars": {"HOME": str(Path.home())}}
        environment |= get_loopback_environment() | _PRIVATE_CLUSTER_ENVIRONMENT
        # Ray has read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER on import. False keeps this process on 127.0.0.1.
        call_at_session_end(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
        ray_constants.ENABLE_RAY_CLUSTER = False
    _session.exit_stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints notices, and stdout is for results
    agent_reaper = _session.exit_stack.enter_context(ExitStack())  # ends after the shutdown
    # Ray caches the first token that it reads, and the caller's own clusters have another.
    reset_token = ray._raylet.AuthenticationTokenLoader.instance().reset_cache
    reset_token()
    call_at_session_end(reset_token)
    call_at_session_end(ray.shutdown)
    try:
        with override_environment(environment), discard_native_stderr():
            ray.init(**options)
    except ConnectionError as error:
        if _session.is_private:
            raise
        raise StructclipError(f"no Ray cluster answers at RAY_ADDRESS: {error}") from error
    if _session.is_private:
        agent_reaper.enter_context(reap_agents_on_exit())


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()
