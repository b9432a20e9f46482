"""Checkpoints: one safetensors file each, with a checksum, which appears completely or not at all."""

from __future__ import annotations

import json
import logging
import re
import uuid
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from structclip.errors import StructclipError, check_format_version
from structclip.migrations.stored_names import migrate_tensors
from structclip.storage import StoragePath
from structclip.training.state import TrainState

logger = logging.getLogger(__name__)

# Version 1 is `step-N.safetensors`, has no checksum, and leaves the best weights in the checkpoint of their step.
# Version 2 has tensors that no longer exist.
FORMAT_VERSION = 3
_FILE_NAME = "checkpoint.safetensors"
_PATH_PATTERN = re.compile(rf"step-(\d{{8}})(\.safetensors|-[0-9a-f]{{8}}/{_FILE_NAME})")


@dataclass(frozen=True)
class Checkpoint:
    """Tensors are keyed by parameter name. `best_weights` is None while the starting model is the best."""

    state: TrainState
    weights: Mapping[str, Tensor]
    optimizer_state: Mapping[str, Mapping[str, Tensor]]
    best_weights: Mapping[str, Tensor] | None


class CheckpointManager:
    """Each checkpoint has its own directory and contains the best weights so far, so any one can resume the run."""

    def __init__(self, directory: StoragePath) -> None:
        self.directory = directory

    def list_checkpoints(self) -> list[tuple[int, StoragePath]]:
        """Return each checkpoint's step and file, from the earliest step to the latest."""
        prefix_length = len(self.directory.path) + 1
        files = self.directory.list_files(recursive=True)
        return [
            (int(match[1]), file) for file in files if (match := _PATH_PATTERN.fullmatch(file.path[prefix_length:]))
        ]

    def save(self, checkpoint: Checkpoint) -> StoragePath:
        """Write `checkpoint`, and return its directory."""
        state = checkpoint.state
        if not all(weights.sum().isfinite() for weights in checkpoint.weights.values()):
            raise self.build_abort_error(f"the weights are not finite at step {state.step}: lower train.learning_rate")
        tensors = {f"weights/{name}": weights for name, weights in checkpoint.weights.items()}
        for name, moments in checkpoint.optimizer_state.items():
            tensors |= {f"{kind}/{name}": value for kind, value in moments.items()}
        if checkpoint.best_weights and state.best_step != state.step:
            tensors |= {f"best/{name}": weights for name, weights in checkpoint.best_weights.items()}
        tensors = {key: tensor.detach().cpu() for key, tensor in tensors.items()}
        header = {"format_version": FORMAT_VERSION, "crc32": _compute_checksum(tensors), **state.to_json()}
        tensors["state"] = torch.frombuffer(bytearray(json.dumps(header).encode()), dtype=torch.uint8)
        # The suffix keeps a repeated step from reusing a directory that the retention policy is about to delete.
        directory = self.directory / f"step-{state.step:08d}-{uuid.uuid4().hex[:8]}"
        try:
            (directory / _FILE_NAME).write_bytes(save(tensors))
        except OSError as error:
            if not directory.is_local:
                raise  # a lost connection is retried
            directory.delete()
            raise self.build_abort_error(f"cannot write a checkpoint in {self.directory}: {error}") from error
        return directory

    def delete_incomplete(self) -> None:
        """Delete what a process left that was killed while it wrote a checkpoint."""
        for file in self.directory.list_files(recursive=True):
            if re.fullmatch(r"\..*\.safetensors\.[0-9a-f]+\.partial", file.name):
                (file if file.parent == self.directory else file.parent).delete()

    def load_latest(self) -> Checkpoint | None:
        """Return the latest intact checkpoint, if any. A corrupt one is named in a warning and skipped."""
        for _, file in reversed(self.list_checkpoints()):
            try:
                return self._load(file)
            except (SafetensorError, ValueError, KeyError, FileNotFoundError) as error:
                logger.warning("The checkpoint %s is corrupt (%s), and is skipped.", file, error)
        return None

    def build_abort_error(self, cause: str) -> StructclipError:
        checkpoints = self.list_checkpoints()
        return StructclipError(
            cause + (f"; the checkpoint of step {checkpoints[-1][0]} is intact" if checkpoints else "")
        )

    def _load(self, file: StoragePath) -> Checkpoint:
        tensors = load(file.read_bytes())
        header = json.loads(tensors.pop("state").numpy().tobytes())
        version = header["format_version"]
        check_format_version(f"the checkpoint {file}", version, FORMAT_VERSION)
        if version > 1 and header["crc32"] != _compute_checksum(tensors):
            raise ValueError("checksum mismatch")
        state = TrainState.from_json(header)
        by_kind: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            kind, _, name = key.partition("/")
            by_kind.setdefault(kind, {})[name] = tensor
        by_kind = {kind: migrate_tensors(named, version) for kind, named in by_kind.items() if kind != "words"}
        weights, best_weights = by_kind.pop("weights"), by_kind.pop("best", None)
        if 0 < state.best_step == state.step:
            best_weights = weights
        elif version == 1 and state.best_step:
            best_weights = dict(self._load(self.directory / f"step-{state.best_step:08d}.safetensors").weights)
        optimizer_state = {name: {kind: by_kind[kind][name] for kind in by_kind} for name in by_kind.get("step", {})}
        return Checkpoint(state, weights, optimizer_state, best_weights)


def get_optimizer_state(optimizer: torch.optim.Optimizer) -> dict[str, Mapping[str, Tensor]]:
    """Return the state of `optimizer` by parameter name."""
    names = [name for group in optimizer.param_groups for name in group["param_names"]]
    return {names[index]: moments for index, moments in optimizer.state_dict()["state"].items()}


def set_optimizer_state(optimizer: torch.optim.Optimizer, state: Mapping[str, Mapping[str, Tensor]]) -> None:
    names = [name for group in optimizer.param_groups for name in group["param_names"]]
    by_index = {index: dict(state[name]) for index, name in enumerate(names) if name in state}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": by_index})


def _compute_checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].contiguous().numpy().data, zlib.crc32(key.encode(), checksum))
    return checksum
