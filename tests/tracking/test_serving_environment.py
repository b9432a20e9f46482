import importlib.metadata
import json
import shutil
import subprocess
import sys

import mlflow
import pytest
from packaging.requirements import Requirement
from PIL import Image

import structclip
from structclip.storage import StoragePath
from structclip.tracking.registry import log_model

CAPTION = "a red circle without a blue square"
PROGRAM = """
import importlib.util, sys
import mlflow, pandas
from mlflow.pyfunc import scoring_server

assert not any(map(importlib.util.find_spec, ["ray", "matplotlib", "pillow_heif", "structclip"]))
model = mlflow.pyfunc.load_model(sys.argv[1])
scoring_server.init(model)
print(model.predict(pandas.DataFrame([{"image": open("image.png", "rb").read(), "caption": sys.argv[2]}]))["score"][0])
"""


def link_distributions(requirement_lines, site_directory):
    """Link the installed files of the requirements, and of theirs in turn, into `site_directory`."""
    pending, seen = [Requirement(line) for line in requirement_lines], set()
    while pending:
        requirement = pending.pop()
        extras = frozenset({"", *requirement.extras})
        if (requirement.name, extras) in seen:
            continue
        seen.add((requirement.name, extras))
        distribution = importlib.metadata.distribution(requirement.name)
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site_directory / name).is_symlink():
                (site_directory / name).symlink_to(distribution.locate_file(name))
        for dependency in map(Requirement, distribution.requires or []):
            if not dependency.marker or any(dependency.marker.evaluate({"extra": extra}) for extra in extras):
                pending.append(dependency)


@pytest.mark.slow
def test_the_logged_model_scores_with_only_its_requirements(trained, empty_mlflow_store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_mlflow_store, tmp_path / 'mlflow.db')}")
    client = mlflow.MlflowClient()
    run_id = client.create_run(client.create_experiment("models", (tmp_path / "artifacts").as_uri())).info.run_id
    log_model(run_id, StoragePath.from_uri(trained / "model"))
    (requirements_file,) = (tmp_path / "artifacts").rglob("requirements.txt")
    (tmp_path / "site").mkdir()
    link_distributions(requirements_file.read_text().splitlines(), tmp_path / "site")
    Image.new("RGB", (40, 40), "red").save("image.png")

    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    output = subprocess.check_output([sys.executable, "-S", "-c", PROGRAM, requirements_file.parent, CAPTION])
    assert json.loads(output) == pytest.approx(structclip.load(trained).score("image.png", CAPTION).item(), abs=1e-5)
