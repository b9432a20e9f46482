"""Jobs submitted to a head and a second node, with the data and the results on S3."""

import json
import secrets
import shutil
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from pyarrow import fs

import structclip
from structclip.distributed.session import get_loopback_environment
from structclip.search.rows import read_features
from structclip.serving.service import Service
from structclip.storage import StoragePath

PROJECT = Path(structclip.__file__).parents[1]
pytestmark = pytest.mark.slow

SECRET = secrets.token_hex(16)
KEY_COUNT = 1000
# As with SSO or an assumed role, each S3 client gets credentials of its own.
CREDENTIAL_PROCESS = f"""#!/bin/sh
printf '{{"Version": 1, "AccessKeyId": "key-%d", "SecretAccessKey": "{SECRET}"}}' $(($$ % {KEY_COUNT}))
"""


@pytest.fixture(scope="module")
def s3(module_processes, tmp_path_factory):
    """The environment that reaches a SeaweedFS server with the bucket `runs`."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on PATH")
    directory, port = tmp_path_factory.mktemp("s3"), module_processes.find_free_port()
    credentials = [{"accessKey": f"key-{number}", "secretKey": SECRET} for number in range(KEY_COUNT)]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {name: module_processes.find_free_port() for name in ("master", "volume", "filer")} | {"s3": port}
    options = [f"-{name}.port={number}" for name, number in ports.items()]
    options += [f"-{name}.port.grpc={module_processes.find_free_port()}" for name in ports]
    options += ["-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=20"]
    options += [f"-dir={directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", f"-s3.config={directory}/s3.json"]
    module_processes.start("weed", "server", *options).wait_until_listening(port)
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "key-0",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        fs.S3FileSystem(endpoint_override=environment["AWS_ENDPOINT_URL"], allow_bucket_creation=True).create_dir(
            "runs"
        )
        yield environment


def test_an_index_on_s3_is_updated_searched_served_and_rebuilt(s3, scenes, tiny_clip):
    photos, out = StoragePath.from_uri("s3://runs/photos"), StoragePath.from_uri("s3://runs/index")
    (StoragePath.from_uri(scenes).parent / "images").copy_to(photos)
    writer, reader = structclip.SearchIndex(tiny_clip, out), structclip.SearchIndex(tiny_clip, str(out))
    assert writer.update(photos, write_parquet=True).embedded_count == len(reader) == 60
    first, second, *_ = photos.list_files()
    first.write_bytes(content := second.read_bytes())
    second.delete()
    summary = writer.update(photos)
    assert (summary.embedded_count, summary.unchanged_count, summary.removed_count) == (1, 58, 1)
    (best,) = reader.search(image=content, top=1)
    assert (best.image, best.score) == (str(first), pytest.approx(1, abs=1e-5))
    assert [result.id for result in reader.search("a red circle", filter={"id": first.name})] == [first.name]
    assert Service(reader.model, reader).render_thumbnail(first.name, None, 64).startswith(b"\xff\xd8")
    for file in (out / "_index/images.lance/data").list_files():
        file.write_bytes(b"truncated")
    assert "is corrupt" in writer.update(photos).warnings[0]
    assert len(reader.search("a red circle", top=99)) == len(pq.read_table(out.path, filesystem=out.filesystem)) == 59


# `ray start` refuses a second node that stays on 127.0.0.1, so this starts one as ray.cluster_utils does.
NODE = """
import json, sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams
ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0, "node_manager_port": 0}
sizes = {"num_cpus": 1, "resources": json.loads(sys.argv[2]), "object_store_memory": 2**28}
node = Node(RayParams(gcs_address=sys.argv[1], **sizes, **ports), head=False)
print("started", flush=True)
time.sleep(3600)
"""


class Cluster:
    """A head that takes no work, and nodes of one CPU that come and go."""

    def __init__(self, processes, environment):
        self._processes, self._port, dashboard = processes, processes.find_free_port(), processes.find_free_port()
        self.environment = {**get_loopback_environment(), **environment, "RAY_AUTH_MODE": "token"}
        self.temp_directory = tempfile.mkdtemp()  # Ray's socket paths must be short
        options = {
            "port": self._port,
            "dashboard-port": dashboard,
            "dashboard-agent-listen-port": processes.find_free_port(),
            "ray-client-server-port": processes.find_free_port(),
            "temp-dir": self.temp_directory,
            "num-cpus": 0,
            "object-store-memory": 2**28,
        }
        self._start("ray", "start", "--head", "--block", *(f"--{name}={value}" for name, value in options.items()))
        self._submit = ["ray", "job", "submit", "--address", f"http://127.0.0.1:{dashboard}"]

    def add_node(self, **resources):
        return self._start("python", "-c", NODE, f"127.0.0.1:{self._port}", json.dumps(resources))

    def submit(self, *arguments):
        return self._processes.start(*self._submit, *arguments, env=self.environment, cwd=PROJECT)

    def _start(self, *command):
        node = self._processes.start(*command, env=self.environment, cwd=PROJECT)
        node.wait_until(lambda: "started" in node.stdout)
        return node


@pytest.fixture(scope="module")
def cluster(module_processes, s3, tmp_path_factory):
    directory = tmp_path_factory.mktemp("aws")
    (directory / "credentials.sh").write_text(CREDENTIAL_PROCESS)
    (directory / "config").write_text(f"[default]\ncredential_process = sh {directory}/credentials.sh\n")
    environment = {
        **s3,
        "AWS_CONFIG_FILE": str(directory / "config"),
        "AWS_ACCESS_KEY_ID": "",
        "AWS_SECRET_ACCESS_KEY": "",
    }
    cluster = Cluster(module_processes, environment)
    yield cluster
    shutil.rmtree(cluster.temp_directory, ignore_errors=True)


def test_each_client_of_the_cluster_has_other_credentials(cluster, processes):
    program = "from pyarrow import fs; a, b = (fs.FileSystem.from_uri('s3://runs')[0] for _ in 'ab'); assert a != b"
    processes.start("python", "-c", program, env=cluster.environment).wait_for_exit()


def test_a_job_on_s3_outlives_its_training_node(cluster, processes, scenes, train_reference_model, tmp_path):
    data, out = StoragePath.from_uri("s3://runs/data"), StoragePath.from_uri("s3://runs/out")
    StoragePath.from_uri(scenes).parent.copy_to(data)
    changes = ["train.epochs=1", "runtime.checkpoint_seconds=0"]
    options = ["--data", data, "--out", out, *processes.settings, *processes.format_overrides(*changes)]
    job = cluster.submit("--", "pipelines/full.py", *options)
    job.wait_until(lambda: "Waiting for a worker node to join" in job.stdout)
    second = processes.start("structclip", "run", *options).wait_for_exit(1)
    assert "s3://runs/out is in use by another structclip process" in second.stderr
    node = cluster.add_node(prepare=1)
    job.wait_until(lambda: any("/step-" in file.path for file in (out / "checkpoints").list_files(recursive=True)))
    node.kill()
    cluster.add_node()
    job.wait_for_exit()
    assert "Resuming from step" in job.stdout and "Training on CPUs: no node of the cluster has a GPU" in job.stdout
    assert not (out / ".leases").list_files()

    out.copy_to(StoragePath.from_uri(tmp_path / "copy"))
    processes.assert_same_model(tmp_path / "copy", train_reference_model(tmp_path / "copy", 1, *changes))
    assert structclip.load("s3://runs/out").encode_text("a red circle").shape == (1, 32)
    _, (run,) = processes.list_mlflow_runs(f"sqlite:///{cluster.environment['HOME']}/structclip/mlflow.db")
    assert run.info.status == "FINISHED"
    assert SECRET not in "".join([job.stdout, str(run.data), *(f.read_text() for f in (tmp_path / "copy").glob("*.*"))])

    embeddings = StoragePath.from_uri("s3://runs/embeddings")
    static_keys = ["env", "AWS_ACCESS_KEY_ID=key-0", f"AWS_SECRET_ACCESS_KEY={SECRET}"]  # LanceDB has its own client
    cluster.submit(
        "--", *static_keys, "pipelines/embed.py", "--model", out, "--data", data, "--out", embeddings
    ).wait_for_exit()
    model, rows = structclip.load("s3://runs/out"), pq.read_table(embeddings.path, filesystem=embeddings.filesystem)
    torch.testing.assert_close(read_features(rows).embeddings, model.encode_image(rows["path"].to_pylist()))
    assert len(rows) == len(structclip.SearchIndex(model, embeddings)) == 60


def test_too_many_workers_are_refused_and_results_stay_out_of_the_working_directory(cluster, processes):
    arguments = ["--scenes", 20, "--workers", 9, *processes.settings]
    job = cluster.submit("--working-dir", ".", "--", "python", "pipelines/full.py", *arguments).wait_for_exit(1)
    assert "error: --workers 9: each needs a CPU" in job.stdout
    assert (Path(cluster.environment["HOME"]) / "structclip/runs/demo/scenes-20").exists()


def test_a_directory_that_only_the_head_sees_is_named(cluster, processes, scenes):
    """A path under /proc/self/cwd stands for a local disk: the driver's working directory is its own."""
    cluster.add_node()
    directory = tempfile.mkdtemp(dir=cluster.temp_directory)
    command = (
        f"cd {directory} && structclip prepare --data {scenes} --out /proc/self/cwd/out {' '.join(processes.settings)}"
    )
    job = cluster.submit("--", "sh", "-c", command).wait_for_exit(1)
    assert "error: --out: the node" in job.stdout and "cannot see /proc/self/cwd/out" in job.stdout
    assert not (Path(directory) / "out/shards").exists()
