import pytest
from ray import exceptions as ray_errors

from structclip.distributed.errors import find_fatal_error, is_retryable
from structclip.errors import CorruptShardError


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
