"""Real processes on loopback: the CLI, MLflow and S3 servers, and Ray."""

import json
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

BIN = Path(sys.executable).parent


def wait_until(condition, timeout=400):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


_issued_ports = set()


def find_free_port():
    """The kernel can offer a port again before its first user has bound it."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            if (port := listener.getsockname()[1]) not in _issued_ports:
                _issued_ports.add(port)
                return port


class Process:
    """A command, and every process that it starts."""

    def __init__(self, command, directory, env=None, cwd=None):
        self._stdout_file, self._stderr_file = (
            directory / f"{name}-{time.monotonic_ns()}.log" for name in ("out", "err")
        )
        environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **(env or {})}
        with self._stdout_file.open("w") as stdout, self._stderr_file.open("w") as stderr:
            self.popen = psutil.Popen(
                list(map(str, command)),
                stdout=stdout,
                stderr=stderr,
                env=environment,
                cwd=cwd or directory,
                process_group=0,
            )
        self.children, self.listening_addresses = set(), set()

    @property
    def stdout(self):
        return self._stdout_file.read_text()

    @property
    def stderr(self):
        return self._stderr_file.read_text()

    def record_children(self):
        with suppress(psutil.NoSuchProcess):
            self.children |= set(self.popen.children(recursive=True)) if self.popen.poll() is None else set()
        pids = {self.popen.pid, *(process.pid for process in self.children)}
        self.listening_addresses |= {
            c.laddr.ip for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids
        }

    def wait_until(self, condition):
        def check_condition():
            assert self.popen.poll() is None, self.stdout + self.stderr
            return condition()

        result = wait_until(check_condition)
        self.record_children()
        return result

    def wait_until_listening(self, port):
        self.wait_until(lambda: any(c.status == "LISTEN" and c.laddr.port == port for c in psutil.net_connections()))
        return self

    def find_children(self, title):
        """Ray's workers show the task that they run in their command line."""
        matches = []
        for process in self.popen.children(recursive=True):
            with suppress(psutil.Error):
                matches += [process] if title in " ".join(process.cmdline()) else []
        return matches

    def wait_for_exit(self, status=0):
        while self.popen.poll() is None:
            self.record_children()
            time.sleep(1)
        assert self.popen.returncode == status, self.stdout + self.stderr
        return self

    def get_live_children(self, timeout=10):
        alive = psutil.wait_procs(self.children, timeout=timeout)[1]
        return [process.cmdline() for process in alive if process.status() != psutil.STATUS_ZOMBIE]

    def kill(self):
        self.record_children()
        for process in (self.popen, *self.children):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()


class ProcessManager:
    wait_until, find_free_port = staticmethod(wait_until), staticmethod(find_free_port)

    def __init__(self, directory, overrides):
        self._directory, self._started = directory, []
        self.settings = self.format_overrides(*overrides)

    def start(self, *command, **options):
        self._started.append(Process(command, self._directory, **options))
        return self._started[-1]

    def start_structclip(self, command, *arguments, **options):
        return self.start(BIN / "structclip", command, *self.settings, *arguments, **options)

    def start_mlflow_server(self, port):
        store = ["--backend-store-uri", f"sqlite:///{self._directory}/server.db", "--workers", "1"]
        command = [BIN / "mlflow", "server", "--host", "127.0.0.1", "--port", port, *store]
        return self.start(*command, env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}).wait_until_listening(port)

    def kill_all(self):
        for process in self._started:
            process.kill()

    @staticmethod
    def format_overrides(*overrides):
        return [argument for override in overrides for argument in ("--set", override)]

    @staticmethod
    def read_step(run):
        file = run / "progress.json"
        return json.loads(file.read_text())["step"] if file.exists() else 0

    @staticmethod
    def assert_same_model(run, expected_run, same_worker_count=True):
        """Several workers add the gradients in another order, and each trains the head on its own batch's phrases."""
        tolerance, ignored = (0.0, ()) if same_worker_count else (2e-3, ("head.", "term_scale"))
        files = sorted(file.relative_to(expected_run) for file in expected_run.glob("model/**/*.safetensors"))
        assert len(files) > 1
        for file in files:
            actual, expected = (
                {name: tensor for name, tensor in load_file(root / file).items() if not name.startswith(ignored)}
                for root in (run, expected_run)
            )
            torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)

    @staticmethod
    def list_mlflow_runs(uri):
        import mlflow

        client = mlflow.MlflowClient(uri)
        return client, client.search_runs([client.get_experiment_by_name("structclip").experiment_id])


@pytest.fixture
def processes(tmp_path, tiny_overrides):
    manager = ProcessManager(tmp_path, tiny_overrides)
    yield manager
    manager.kill_all()


@pytest.fixture(scope="module")
def module_processes(tmp_path_factory, tiny_overrides):
    manager = ProcessManager(tmp_path_factory.mktemp("processes"), tiny_overrides)
    yield manager
    manager.kill_all()


@pytest.fixture
def train_reference_model(tiny_settings, train_in_process, tmp_path):
    """The same training in this process, uninterrupted, with as many threads as Ray's one worker gets."""

    def train(prepared, thread_count, *changes):
        original_count = torch.get_num_threads()
        torch.set_num_threads(thread_count)
        train_in_process(tiny_settings(*changes), prepared, tmp_path / "reference")
        torch.set_num_threads(original_count)
        return tmp_path / "reference"

    return train
