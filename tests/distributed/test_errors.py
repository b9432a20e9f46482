import pytest
import torch
from ray import exceptions as ray_errors
from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

from structclip.distributed.errors import describe_lost_worker, find_fatal_error, is_retryable
from structclip.errors import CorruptShardError, StructclipError, WorkerError, explain_out_of_memory


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (ray_errors.RayActorError(), True),
        (ray_errors.WorkerCrashedError(), True),
        (ConnectionResetError(), True),
        (RuntimeError("[../gloo/transport/tcp/pair.cc:534] Connection closed by peer [127.0.0.1]:4"), True),
        (OSError("When reading key 'a': AWS Error NETWORK_CONNECTION during GetObject operation"), True),
        (ray_errors.RayTaskError("read", "", ConnectionError()).as_instanceof_cause(), True),
        (ray_errors.RayTaskError("read", "", KeyError()).as_instanceof_cause(), False),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), False),
        (OSError("When reading key 'a': AWS Error ACCESS_DENIED during GetObject operation"), False),
        (PermissionError(13, "Permission denied"), False),
    ],
)
def test_only_a_lost_worker_node_or_connection_is_retried(error, expected):
    assert is_retryable(error) == expected


def test_a_users_error_is_found_inside_rays_wrapper():
    error = CorruptShardError("the shard is corrupt")
    assert find_fatal_error(ray_errors.RayTaskError("read", "", error).as_instanceof_cause()) is error


LOW_MEMORY = ray_errors.OutOfMemoryError("1 worker(s) were killed due to the node running low on memory. Memory on")


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (LOW_MEMORY, "ran out of memory: lower runtime.chunk_images"),
        (ray_errors.RayActorError(error_msg="The process is killed by SIGKILL by OOM killer"), "runtime.chunk_images"),
    ],
)
def test_an_out_of_memory_kill_is_named_before_the_errors_that_it_causes(failure, expected):
    killed = WorkerHealthCheckFailedError("A worker health check failed.", failure)
    rank, cause = describe_lost_worker({0: ConnectionResetError(), 1: killed})
    assert rank == 1 and expected in cause


def test_running_out_of_memory_is_one_line_with_the_setting():
    with pytest.raises(RuntimeError) as allocation:
        torch.empty(2**60, dtype=torch.uint8)
    gpu_error = WorkerError("a worker failed:\ntorch.OutOfMemoryError: CUDA out of memory. Tried to allocate")
    for error in (allocation.value, gpu_error, LOW_MEMORY, MemoryError()):
        with (
            pytest.raises(StructclipError, match=r"^embedding ran out of memory: lower it$"),
            explain_out_of_memory("embedding", "lower it"),
        ):
            raise error
