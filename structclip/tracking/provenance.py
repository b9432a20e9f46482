"""What a run was made from, in MLflow's terms: its datasets and the version of the code."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping
from pathlib import Path

from mlflow.entities import Dataset, DatasetInput, InputTag

import structclip
from structclip.fingerprints import compute_fingerprint

_MAX_NAME_LENGTH = 500


def build_dataset_input(name: str, context: str, uri: str, fingerprint: str, counts: Mapping[str, int]) -> DatasetInput:
    """Describe the data at `uri`, whose content has `fingerprint`, and that the run used for `context`.

    MLflow shows `counts` as the dataset's profile. It keeps one record for each name and digest.
    """
    dataset = Dataset(
        name[-_MAX_NAME_LENGTH:],
        compute_fingerprint([fingerprint, context]),
        "s3" if uri.startswith("s3://") else "local",
        json.dumps({"uri": uri}),
        profile=json.dumps(dict(counts)),
    )
    return DatasetInput(dataset, [InputTag("mlflow.data.context", context)])


def get_source_tags(root: Path = Path(structclip.__file__).parents[1]) -> dict[str, str]:
    """Return the package's version and, if `root` is a git checkout, its commit and whether tracked files differ."""
    tags = {"structclip.version": structclip.__version__}
    # Only the package's own checkout counts: an installed copy may lie inside the repository of another project.
    if not (root / ".git").exists():
        return tags
    try:
        commit = _run_git(root, "rev-parse", "HEAD")
        is_dirty = bool(_run_git(root, "status", "--porcelain", "--untracked-files=no"))
    except (OSError, subprocess.CalledProcessError):
        return tags
    return tags | {"mlflow.source.git.commit": commit, "mlflow.source.git.dirty": str(is_dirty).lower()}


def _run_git(root: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout.strip()
