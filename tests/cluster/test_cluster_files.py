"""The cluster files, through the code that Ray itself reads them with. Nothing is launched."""

import json
import os
import re
import shlex
import subprocess
from importlib.metadata import version
from pathlib import Path

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.aws.config import _configure_iam_role
from ray.autoscaler._private.commands import _set_up_config_for_head_node
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.local.node_provider import LocalNodeProvider
from ray.autoscaler._private.resource_demand_scheduler import _add_min_workers_nodes
from ray.autoscaler._private.util import prepare_config, validate_config, with_envs
from ray.scripts.scripts import start

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
LAUNCHER_FILES = ["aws.yaml", "on-premises.yaml"]
JOB, POLICY = yaml.safe_load_all((CLUSTER / "kuberay-job.yaml").read_text())
KUBERAY_CLUSTER = JOB["spec"]["rayClusterSpec"]


def load_launcher_config(name):
    return prepare_config(yaml.safe_load((CLUSTER / name).read_text()))


def run_start_commands(commands, directory, has_gpu=False):
    """Runs the commands in a shell as the launcher does, with a `ray` that only writes down its arguments."""
    for name, script in {
        "ray": f'cd {directory}; printf "%s\\n" "$@" > arguments; echo $RAY_enable_autoscaler_v2 > autoscaler_v2',
        "nvidia-smi": f"exit {int(not has_gpu)}",
    }.items():
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)
    environment = {"PATH": f"{directory}:{os.environ['PATH']}", "RAY_HEAD_IP": "127.0.0.1", "OMP_NUM_THREADS": "1"}
    subprocess.run(["bash", "-c", commands[-1]], env=environment, check=True)
    verb, *arguments = (directory / "arguments").read_text().splitlines()
    assert verb == "start"
    return start.make_context("start", arguments).params


def assert_work_is_divided(node_types, head):
    head_resources, cpu, gpu = (node_types[name]["resources"] for name in (head, "cpu", "gpu"))
    assert head_resources["CPU"] == 0
    assert cpu["prepare"] == cpu["CPU"] and "GPU" not in cpu
    assert gpu["GPU"] > 0 and "prepare" not in gpu
    assert all(1 <= node_types[name]["min_workers"] < node_types[name]["max_workers"] for name in ("cpu", "gpu"))


@pytest.mark.parametrize("name", LAUNCHER_FILES)
def test_launcher_files_fit_rays_schema(name):
    config = load_launcher_config(name)
    validate_config(config)
    with pytest.raises(jsonschema.ValidationError):
        validate_config({**config, "max_worker": 1})


@pytest.mark.parametrize("name", LAUNCHER_FILES)
def test_the_head_takes_no_work_and_its_dashboard_stays_on_loopback(name, tmp_path):
    config = load_launcher_config(name)
    options = run_start_commands(config["head_start_ray_commands"], tmp_path)
    assert (options["head"], options["num_cpus"], options["dashboard_host"]) == (True, 0, "127.0.0.1")
    assert "security_group" not in config["provider"]
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []


def test_aws_prepares_on_cpu_workers(tmp_path):
    config = load_launcher_config("aws.yaml")
    assert_work_is_divided(config["available_node_types"], "head")
    assert run_start_commands(config["worker_start_ray_commands"], tmp_path)["address"] == "127.0.0.1:6379"


def test_on_premises_machines_without_a_gpu_prepare(tmp_path):
    commands = load_launcher_config("on-premises.yaml")["worker_start_ray_commands"]
    cpus = int(subprocess.run(["nproc"], env={"PATH": os.environ["PATH"]}, capture_output=True).stdout)
    assert json.loads(run_start_commands(commands, tmp_path)["resources"]) == {"prepare": cpus}
    assert json.loads(run_start_commands(commands, tmp_path, has_gpu=True)["resources"]) == {}


def test_on_premises_the_autoscaler_starts_every_worker(tmp_path):
    config = load_launcher_config("on-premises.yaml")
    run_start_commands(with_envs(config["head_start_ray_commands"], {"RAY_enable_autoscaler_v2": "1"}), tmp_path)
    assert (tmp_path / "autoscaler_v2").read_text() == "0\n"  # although `ray up` asks for v2
    head, node_types = config["head_node_type"], config["available_node_types"]
    *_, launched = _add_min_workers_nodes([{}], {head: 1}, node_types, config["max_workers"], head, [], None)
    assert launched == {head: len(config["provider"]["worker_ips"])}


def test_on_premises_the_head_gets_the_key_that_reaches_the_workers():
    config = load_launcher_config("on-premises.yaml")
    config, head_config_file = _set_up_config_for_head_node(
        config, LocalNodeProvider.__new__(LocalNodeProvider), False, False
    )
    with head_config_file:
        key_on_head = json.loads(Path(head_config_file.name).read_text())["auth"]["ssh_private_key"]
    assert config["file_mounts"][key_on_head] == config["auth"]["ssh_private_key"]


def test_on_aws_the_head_keeps_a_role_that_may_pass_the_workers_role():
    config = load_launcher_config("aws.yaml")
    profiles = {
        name: node["node_config"]["IamInstanceProfile"]["Name"] for name, node in config["available_node_types"].items()
    }
    assert "IamInstanceProfile" not in _configure_iam_role(config).get("head_node", {})  # Ray adds no default role
    statements = json.loads((CLUSTER / "aws-head-policy.json").read_text())["Statement"]
    passed = {
        statement["Resource"].rpartition("/")[2] for statement in statements if statement["Action"] == "iam:PassRole"
    }
    assert passed == {profiles["cpu"], profiles["gpu"]} != {profiles["head"]}


def test_rays_autoscaler_reads_the_kuberay_cluster():
    resource = {"metadata": {"name": "structclip", "namespace": "default"}, "spec": KUBERAY_CLUSTER}
    config = _derive_autoscaling_config_from_ray_cr(resource)
    validate_config(config)
    assert_work_is_divided(config["available_node_types"], config["head_node_type"])
    assert KUBERAY_CLUSTER["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]


def test_only_the_jobs_own_pods_and_the_operator_reach_it():
    groups = [KUBERAY_CLUSTER["headGroupSpec"], *KUBERAY_CLUSTER["workerGroupSpecs"]]
    pods = [JOB["spec"]["submitterPodTemplate"], *(group["template"] for group in groups)]
    assert all(pod["metadata"]["labels"] == POLICY["spec"]["podSelector"]["matchLabels"] for pod in pods)
    assert all(peer["podSelector"]["matchLabels"] for rule in POLICY["spec"]["ingress"] for peer in rule["from"])
    assert groups[0]["serviceType"] == "ClusterIP" and not groups[0].get("enableIngress")
    assert KUBERAY_CLUSTER["authOptions"] == {"mode": "token"}


def test_the_jobs_results_outlive_its_pods():
    words = shlex.split(JOB["spec"]["entrypoint"])
    for group in [KUBERAY_CLUSTER["headGroupSpec"], *KUBERAY_CLUSTER["workerGroupSpecs"]]:
        pod = group["template"]["spec"]
        (mount,), (volume,) = pod["containers"][0]["volumeMounts"], pod["volumes"]
        assert mount["name"] == volume["name"] and "persistentVolumeClaim" in volume
        assert Path(words[words.index("--out") + 1]).is_relative_to(mount["mountPath"])


def test_the_image_copies_what_exists_and_nothing_else_enters_the_build():
    lines = re.findall(r"^COPY (.+) \S+$", (CLUSTER / "Dockerfile").read_text(), re.MULTILINE)
    copied = {name for line in lines for name in line.split()}
    assert all((ROOT / name).exists() for name in copied)
    assert copied == set(re.findall(r"^!(.+)$", (CLUSTER / "Dockerfile.dockerignore").read_text(), re.MULTILINE))
