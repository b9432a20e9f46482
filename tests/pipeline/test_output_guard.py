import dataclasses
import json

import pytest

from structclip.config import loading
from structclip.config.loading import flatten_settings, get_hyperparameters, load_request
from structclip.config.settings import Settings
from structclip.config.stored import StoredSettings
from structclip.errors import StructclipError
from structclip.pipeline.output_guard import StageMetadata
from structclip.pipeline.run_directory import RunDirectory
from structclip.storage import StoragePath


def validate_output(directory, *overrides, recipe="default"):
    """Do what a stage does, and return the settings that it would use."""
    guard = RunDirectory(StoragePath.from_uri(directory)).guard
    request = guard.resolve_settings(load_request(recipe, overrides))
    if not guard.read_metadata(recipe):
        guard.start(StageMetadata(StoredSettings.from_request(request, get_hyperparameters(request.settings)), {}))
    return request.settings


@pytest.mark.parametrize("name", ["run.json", "report.html", "model/weights"])
@pytest.mark.parametrize("content", ["mine", '{"mine": 1}'])
def test_a_users_own_file_is_never_touched(tmp_path, name, content):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(content)
    with pytest.raises(StructclipError, match="isn't from this job"):
        validate_output(tmp_path)
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == [content]


def test_a_directory_takes_other_settings_only_until_it_holds_work(tmp_path):
    validate_output(tmp_path, "train.seed=1")
    (tmp_path / "report.html").write_text("of a run that failed at once")
    validate_output(tmp_path, "train.seed=2")
    assert not (tmp_path / "report.html").exists()

    (tmp_path / "model").write_text("weights")
    assert validate_output(tmp_path, "train.seed=2", "runtime.chunk_images=3").runtime.chunk_images == 3
    for overrides, message in [(["train.seed=3"], "train.seed was 2, is 3"), ([], "train.seed was 2, is 0")]:
        with pytest.raises(StructclipError, match=message):
            validate_output(tmp_path, *overrides)
    with pytest.raises(StructclipError, match="contains work from other data or settings"):
        validate_output(tmp_path, "train.seed=2", recipe="finetune")


def test_a_run_keeps_its_settings_after_a_default_has_changed(tmp_path, monkeypatch):
    original = validate_output(tmp_path, "train.seed=2", "batch.kinds.own=9")
    (tmp_path / "model").write_text("weights")
    changed = Settings(train=dataclasses.replace(Settings().train, learning_rate=0.5))
    changed.batch.kinds["add_object"] = 7
    adapter = loading.TypeAdapter(Settings)
    monkeypatch.setattr(loading, "Settings", lambda: changed)
    monkeypatch.setattr(loading, "TypeAdapter", lambda _: adapter)
    assert load_request().settings.train.learning_rate == 0.5
    assert validate_output(tmp_path, "train.seed=2", "batch.kinds.own=9") == original


def test_every_setting_has_a_value_for_runs_of_format_1():
    released = loading.parse_yaml((loading._RECIPE_DIRECTORY.parent / "format_1.yaml").read_bytes(), "")
    keys = {key for section in ("default", "added") for key in loading.flatten_sections(released[section])}
    # Those runs have neither grounding nor LoRA.
    unused = ("runtime.", "prepare.max_rejected", "grounding.", "lora.alpha", "lora.learning_rate")
    assert keys == {key for key in flatten_settings(Settings()) if not key.startswith(unused)} | {"grounding.enabled"}


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"structclip": True, "format_version": 99}))
    with pytest.raises(StructclipError, match=r"run\.json has format version 99"):
        validate_output(tmp_path)
