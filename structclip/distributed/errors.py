"""Decide which errors on a worker are retried, and bring the others to the driver intact."""

from __future__ import annotations

import re
import socket
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import ray
from ray import exceptions as ray_errors

from structclip.errors import (
    TRAINING_MEMORY_ADVICE,
    StructclipError,
    WorkerError,
    is_out_of_memory,
    replace_control_characters,
)

FATAL_ERRORS = (StructclipError, WorkerError)
_LOST_PEER_ERRORS = (
    ConnectionError,
    TimeoutError,
    ray_errors.RayActorError,
    ray_errors.WorkerCrashedError,
    ray_errors.NodeDiedError,
    ray_errors.ObjectLostError,
    ray_errors.LocalRayletDiedError,
    ray_errors.OutOfMemoryError,
)
# gloo and NCCL raise a RuntimeError for a lost peer, and pyarrow an OSError for a lost connection to S3.
_LOST_CONNECTION_MESSAGE = re.compile(
    r"gloo.*(Connection (closed|reset|refused)|Read error|Timed out|Broken pipe)"
    r"|ncclRemoteError|NCCL communicator was aborted|Watchdog caught collective operation timeout"
    r"|AWS Error (NETWORK_CONNECTION|SERVICE_UNAVAILABLE|SLOW_DOWN|INTERNAL_FAILURE|REQUEST_TIMEOUT)",
    re.DOTALL,
)


def is_retryable(error: BaseException) -> bool:
    """Return whether `error`, or its cause, is a lost worker, node or connection."""
    return any(
        isinstance(cause, _LOST_PEER_ERRORS)
        or (isinstance(cause, RuntimeError | OSError) and _LOST_CONNECTION_MESSAGE.search(str(cause)))
        for cause in _iter_causes(error)
    )


@contextmanager
def classify_worker_errors() -> Iterator[None]:
    """On a worker: let retryable errors pass, and turn any other into one of `FATAL_ERRORS`."""
    try:
        yield
    except Exception as error:
        if fatal_error := find_fatal_error(error):
            raise fatal_error from None
        if is_retryable(error):
            raise
        log = f"The worker's log is {_get_log_path()} on {socket.gethostname()}."
        raise WorkerError(f"a worker failed:\n{traceback.format_exc()}{log}") from None


def find_fatal_error(error: BaseException) -> Exception | None:
    """Return the error of `FATAL_ERRORS` that Ray wrapped in `error`, if there is one."""
    return next((cause for cause in _iter_causes(error) if isinstance(cause, FATAL_ERRORS)), None)


@contextmanager
def unwrap_ray_errors() -> Iterator[None]:
    """On the driver: raise a worker's fatal error itself, without the layers that Ray wraps around it."""
    try:
        yield
    except Exception as error:
        raise find_fatal_error(error) or error from None


def describe_lost_worker(errors: Mapping[int, BaseException]) -> tuple[int, str]:
    """Return the rank of the training worker that failed first, and the cause in one line."""
    for rank, error in errors.items():
        if is_out_of_memory(error):
            return rank, f"its node ran out of memory: {TRAINING_MEMORY_ADVICE}"
    # The other workers then fail with a closed connection.
    for rank, error in errors.items():
        if "SIGKILL" in str(error):
            return rank, f"it was killed, usually by the kernel for lack of memory: if so, {TRAINING_MEMORY_ADVICE}"
    rank, error = next(iter(errors.items()))
    cause = getattr(error, "health_check_failure", error)
    return rank, replace_control_characters(str(cause).strip().partition("\n")[0] or repr(cause))


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        # A RayTaskError is also an instance of its cause's class, but has Ray's message.
        wrapped = getattr(error, "cause", None) or getattr(error, "controller_failure", None)
        if not isinstance(wrapped, BaseException):
            yield error
        error = wrapped if isinstance(wrapped, BaseException) else error.__cause__


def _get_log_path() -> Path:
    context = ray.get_runtime_context()
    directory = Path(context.get_temp_dir(), context.get_session_name(), "logs")
    return next(directory.glob(f"worker-{context.get_worker_id()}*.err"), directory)
