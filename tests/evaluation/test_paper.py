"""pipelines/paper.py from end to end, on tiny files in the official layouts."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

import structclip
from structclip.training.job import run_training_job

SPLITS = ["train"] * 10 + ["restval"] * 6 + ["val"] * 4 + ["test"] * 5


def write_official_files(directory):
    generator = np.random.default_rng(0)

    def write_noise(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize((48, 48)).save(path)

    images = []
    for index, split in enumerate(SPLITS):
        year = "train2014" if split == "train" else "val2014"
        name = f"COCO_{year}_{index:012}.jpg"
        write_noise(directory / "karpathy" / year / name)
        sentences = [{"raw": f"A {color} dress and a blue book number {index}."} for color in ("red", "green")]
        images.append({"filepath": year, "filename": name, "cocoid": index, "split": split, "sentences": sentences})
    (directory / "karpathy/dataset_coco.json").write_text(json.dumps({"dataset": "coco", "images": images}))

    write_noise(directory / "aro/images/1.jpg")
    shutil.copy(directory / "karpathy/train2014" / images[0]["filename"], directory / "aro/images/2.jpg")
    item = {"bbox_x": 2, "bbox_y": 2, "bbox_w": 40, "bbox_h": 40, "relation_name": "on", "attributes": ["red", "blue"]}
    item |= {"true_caption": "the book is on the dress", "false_caption": "the dress is on the book"}
    for task in ("relation", "attribution"):
        rows = [item | {"image_path": name} for name in ("1.jpg", "2.jpg")]
        (directory / f"aro/visual_genome_{task}.json").write_text(json.dumps(rows))


def test_one_command_trains_both_models_and_ends_in_the_table(
    tiny_overrides, write_shards_in_process, empty_mlflow_store, tmp_path, monkeypatch, capsys
):
    write_official_files(tmp_path / "data")
    monkeypatch.setattr("structclip.pipeline.run.write_shards", write_shards_in_process)
    monkeypatch.setattr("structclip.pipeline.session.Session.run_job", lambda _, job, *rest: run_training_job(job))
    options = ["--tracking-uri", f"sqlite:///{shutil.copy(empty_mlflow_store, tmp_path / 'mlflow.db')}"]
    options += [argument for override in tiny_overrides for argument in ("--set", override)]
    command = runpy.run_path(str(Path(structclip.__file__).parents[1] / "pipelines/paper.py"))["reproduce_paper"]
    command(["--data", str(tmp_path / "data"), "--out", str(tmp_path / "out"), *options], standalone_mode=False)

    table = (tmp_path / "out/paper.md").read_text()
    assert capsys.readouterr().out.endswith(table)
    assert "| Structure-CLIP Base | the paper | 84.7 | 82.3 |  |  |" in table
    for recipe, title in (("paper", "Base"), ("paper-large", "Large")):
        metrics = json.loads((tmp_path / "out" / recipe / "metrics.json").read_text())
        retrieval = metrics["benchmarks"]["retrieval"]
        assert (metrics["data"]["training_images"], retrieval["images"]) == (15, 5)  # One of 16 is also in ARO.
        [row] = [line for line in table.splitlines() if line.startswith(f"| Structure-CLIP {title} | this run")]
        assert row.split(" | ")[5].startswith(f"{retrieval['models']['after']['splits']['text_to_image_r1']:.1f} [")
