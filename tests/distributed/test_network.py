"""Two machines, each a network namespace that reaches only the other, with a host name that resolves to 127.0.1.1."""

import shutil
import subprocess
import sys
import tempfile

import pytest

from structclip.distributed.session import get_loopback_environment

pytestmark = pytest.mark.slow

UNSHARE = ["unshare", "--user", "--map-root-user", "--net", "--uts", "--mount"]
CLUSTER = """
set -eu
hostname machine
printf '127.0.0.1 localhost\\n127.0.1.1 machine\\n' > hosts
mount --bind hosts /etc/hosts
unshare --net sleep 3600 &
second=$!
while [ "$(readlink /proc/$second/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.1; done
on_second="nsenter --net=/proc/$second/ns/net"
ip link add name first type veth peer name second netns $second
configure='ip link set lo up && ip address add $1/24 dev $0 && ip link set $0 up'
sh -c "$configure" first 10.0.0.1
$on_second sh -c "$configure" second 10.0.0.2
size="--num-cpus=1 --object-store-memory=268435456"
ray start --head $size --node-ip-address=10.0.0.1 --include-dashboard=false --temp-dir="$RAY_DIRECTORY"
$on_second ray start $size --node-ip-address=10.0.0.2 --address=10.0.0.1:6379
RAY_ADDRESS=10.0.0.1:6379 "$@"
"""
# The workers can't import `__main__`, so they must receive this class.
PROGRAM = """
import pathlib, socket, sys
import ray, structclip
from structclip.training.losses import StructureClipLoss

data, directory, *changes = sys.argv[1:]

class RecordingLoss(StructureClipLoss):
    def forward(self, batch, model):
        name = f"worker-{ray.util.get_node_ip_address()}"
        pathlib.Path(directory, name).write_text(socket.gethostbyname(socket.gethostname()))
        return super().forward(batch, model)

structclip.train(data, f"{directory}/out", settings=[*changes, "loss.custom=__main__:RecordingLoss"], workers=2)
"""


def test_workers_on_two_machines_train_the_model_of_one(
    processes, prepared, tiny_overrides, train_reference_model, tmp_path
):
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("needs Linux user namespaces, and iproute2")
    data = shutil.copytree(prepared, tmp_path / "data", ignore=shutil.ignore_patterns("embeddings"))
    changes = ["train.epochs=3", "train.validations=1"]
    program = [sys.executable, "-c", PROGRAM, data, tmp_path, *tiny_overrides, *changes]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as ray_directory:  # Ray's socket paths must be short
        environment = {**get_loopback_environment(), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
        environment |= {"RAY_DIRECTORY": ray_directory, "RAY_AUTH_MODE": "token"}
        # When the shell ends, the kernel ends every other process of its PID namespace.
        isolated = [*UNSHARE, "--pid", "--fork", "--kill-child", "--mount-proc"]
        processes.start(*isolated, "sh", "-c", CLUSTER, "sh", *program, env=environment).wait_for_exit()

    workers = {file.name: file.read_text() for file in tmp_path.glob("worker-*")}
    assert workers == {"worker-10.0.0.1": "127.0.1.1", "worker-10.0.0.2": "127.0.1.1"}
    assert len(list(data.glob("embeddings/*/*/0*.parquet"))) == len(list(data.glob("shards/0*.parquet")))
    processes.assert_same_model(tmp_path / "out", train_reference_model(prepared, 1, *changes), same_worker_count=False)
