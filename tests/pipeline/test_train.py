import json
import shutil

import pytest
from PIL import Image

import structclip
from structclip.errors import StructclipError
from structclip.graphs import Parser


def test_read_only_prepared_data_trains(run_stages, prepared, tmp_path):
    """A file in the way of the cache makes it unwritable even for root."""
    data = shutil.copytree(prepared, tmp_path / "data", ignore=shutil.ignore_patterns("embeddings"))
    (data / "embeddings").touch()
    original = {file: file.stat().st_mtime_ns for file in data.rglob("*")}
    assert run_stages(data, tmp_path / "out").state.step == 2
    assert list(tmp_path.glob("out/embeddings/**/*.parquet"))
    assert {file: file.stat().st_mtime_ns for file in data.rglob("*")} == original


def test_a_model_is_saved_with_the_parser_that_made_its_shards(run_stages, prepared, tmp_path):
    data = shutil.copytree(prepared, tmp_path / "data")
    shutil.rmtree(data / "shards/_parser")
    Parser(format_version=1).save(data / "shards/_parser")
    run_stages(data, tmp_path / "out")
    assert (
        structclip.load(tmp_path / "out").parser.fingerprint
        == Parser(format_version=1).fingerprint
        != Parser().fingerprint
    )


def test_too_few_negatives_stop_the_run_before_training(run_stages, prepare_in_process, tmp_path):
    (tmp_path / "data").mkdir()
    for index in range(12):
        Image.effect_noise((8, 8), 50).resize((40, 40)).save(tmp_path / f"data/{index}.png")
        (tmp_path / f"data/{index}.txt").write_text(f"犬がボールを追いかける{index}")
    prepare_in_process(tmp_path / "data", tmp_path / "out")
    with pytest.raises(
        StructclipError, match=r"0 of 12 captions yield a negative.*12 were not parsed.*--recipe finetune"
    ):
        run_stages(tmp_path / "out", tmp_path / "out")
    assert run_stages(tmp_path / "out", tmp_path / "out", "batch.negatives=0").state.step == 1


def test_other_prepared_data_is_refused(run_stages, prepared, prepare_in_process, scenes, tmp_path):
    run_stages(prepared, tmp_path / "out")
    prepare_in_process(scenes, tmp_path / "other", "prepare.seed=1")
    with pytest.raises(StructclipError, match="data was"):
        run_stages(tmp_path / "other", tmp_path / "out")


def test_metrics_have_identifier_keys_numbers_a_version_and_a_verdict(run_stages, prepared, tmp_path):
    result = run_stages(prepared, tmp_path / "out", with_evaluation=True)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["format_version"] == 2
    assert all(key.isidentifier() for section in ("data", "checkpoint", "benchmarks") for key in metrics[section])
    assert all(
        isinstance(value, int | float) for section in ("data", "checkpoint") for value in metrics[section].values()
    )
    assert metrics["verdict"]["outcome"] == result.verdict.outcome
    assert metrics["benchmarks"]["held_out_retrieval"]["images"] == metrics["data"]["test_images"]


PLUGIN = """
from structclip.negatives import CustomNegative

class AppendSnow(CustomNegative):
    def generate_negatives(self, graph, image_graphs, rng):
        yield graph.caption + " in the snow"
"""


def test_a_custom_kind_of_negative_is_prepared_and_trained_on(
    run_stages, prepare_in_process, prepared, scenes, tmp_path, monkeypatch
):
    (tmp_path / "snow_negatives.py").write_text(PLUGIN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("structclip.plugins.imported_plugins", {})
    setting = "batch.kinds={'snow_negatives:AppendSnow': 1}"
    with pytest.raises(StructclipError, match=r"no negative of the kind .*prepare\.custom_negatives"):
        run_stages(prepared, tmp_path / "refused", setting)
    manifest = prepare_in_process(
        scenes, tmp_path / "data", "prepare.custom_negatives=[snow_negatives:AppendSnow]"
    ).manifest
    assert manifest.with_kind["snow_negatives:AppendSnow"] == manifest.captions
    assert run_stages(tmp_path / "data", tmp_path / "out", setting).state.step == 2
