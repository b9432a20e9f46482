import json
import os
import shutil

import pyarrow.parquet as pq
import pytest
import torch

import structclip
from structclip import SearchIndex
from structclip.errors import StructclipError
from structclip.search.rows import read_features


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run_embed(run_command, out):
    return lambda data, *options: run_command("embed", "--data", data, "--out", out, *options)


def build_counts(embedded=0, unchanged=0, removed=0, rejected=0, **other):
    return {"embedded": embedded, "unchanged": unchanged, "removed": removed, "rejected": rejected, **other}


def read_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def assert_rows_are_current(model, out, row_count):
    table = pq.read_table(out)
    torch.testing.assert_close(read_features(table).embeddings, model.encode_image(table["path"].to_pylist()))
    assert len(table) == len(SearchIndex(model, out)) == row_count


def test_each_image_gets_a_row_and_each_other_file_a_reason(model, run_embed, image_directory, out, write_image):
    (image_directory / "broken.jpg").write_bytes(b"not an image")
    (image_directory / "heron.CR2").write_bytes(b"raw")
    (image_directory / "it's/parent").symlink_to("..")
    for name in ("@eaDir/0.png/THUMB.jpg", "drafts/0.png"):
        write_image(image_directory / name, 9)
    for embedded_count in (5, 0):
        counts, errors = run_embed(image_directory, "--exclude", "drafts")
        assert counts == build_counts(embedded_count, 5 - embedded_count, rejected=1, skipped=4)
        assert "Skipped broken.jpg: not an image" in errors and "1 .cr2" in errors
        assert_rows_are_current(model, out, 5)
        names = [json.loads(line)["name"] for line in (out / "_rejects.jsonl").read_text().splitlines()]
        assert {"broken.jpg", "heron.CR2"} <= set(names) and len(names) == 5


def test_a_product_has_several_photographs_and_its_columns(model, run_embed, image_directory, out):
    catalog = image_directory / "catalog.csv"
    catalog.write_text("sku,image,price,path\n007,0.png,5,shoes\n007,1.png,5,shoes\nb,1.png,9,hats\n")
    assert run_embed(catalog)[0] == build_counts(3)
    catalog.write_text(catalog.read_text().replace("9", "8"))
    assert run_embed(catalog)[0] == build_counts(unchanged=3)
    assert_rows_are_current(model, out, 3)
    rows = pq.read_table(out).select(["id", "price", "catalog_path"]).to_pylist()
    assert sorted(tuple(row.values()) for row in rows) == [("007", "5", "shoes")] * 2 + [("b", "8", "hats")]
    results = SearchIndex(model, out).search(image=image_directory / "1.png")
    assert [(result.id, os.path.basename(result.image)) for result in results] == [("007", "1.png"), ("b", "1.png")]


@pytest.mark.parametrize("header", [None, "image", "sku,image"])
@pytest.mark.parametrize(("share_count", "other_count"), [(4, 1), (2, 30)])
def test_an_unmounted_share_loses_no_row(run_embed, tmp_path, out, write_image, header, share_count, other_count):
    names = [f"nas/{index}.png" for index in range(share_count)] + [f"a{index}.png" for index in range(other_count)]
    for seed, name in enumerate(names):
        write_image(tmp_path / "photos" / name, seed)
    data = tmp_path / "photos"
    if header:
        rows = [f"s{index},{name}" if "sku" in header else name for index, name in enumerate(names)]
        (data := data / "catalog.csv").write_text("\n".join([header, *rows]))
    run_embed(data)
    share = (tmp_path / "photos/nas").rename(tmp_path / "unmounted")
    counts, errors = run_embed(data, *(["--prune"] if header else []))
    assert (counts["removed"], counts["kept"]) == (0, share_count) and f"Kept {share_count} " in errors
    assert len(pq.read_table(out)) == len(names)
    shutil.copytree(share, tmp_path / "photos/nas")
    assert run_embed(data)[0] == build_counts(unchanged=len(names))


def test_many_rows_are_removed_only_with_prune(model, run_embed, run_command, image_directory, out, write_image):
    for seed in range(5, 20):
        write_image(image_directory / f"{seed}.png", seed)
    run_embed(image_directory)
    run_command("search", image_directory, "a circle")
    (image_directory / "0.png").unlink()
    (image_directory / "it's").rename(image_directory / "renamed")
    assert run_embed(image_directory)[0] == build_counts(2, 17, removed=3)
    for seed in range(5, 12):
        (image_directory / f"{seed}.png").unlink()
    counts, errors = run_embed(image_directory)
    assert counts == build_counts(unchanged=12, kept=7) and "--prune" in errors
    assert len(run_command("search", image_directory, "a circle", "--top", 99)[0]["results"]) == 12
    assert run_embed(image_directory, "--prune")[0] == build_counts(unchanged=12, removed=7)
    assert_rows_are_current(model, out, 12)


@pytest.mark.parametrize("damage", [os.unlink, lambda file: os.truncate(file, 20)])
def test_an_update_without_a_readable_image_fails_and_keeps_all_rows(run_embed, image_directory, out, damage):
    run_embed(image_directory)
    for file in list(image_directory.rglob("*.png")):
        damage(file)
    counts, errors = run_embed(image_directory, "--prune")
    assert counts is None and "all 5 stored rows are kept" in errors and len(pq.read_table(out)) == 5


def test_other_work_is_refused_and_unchanged(model, make_clip, run_embed, run_command, image_directory, tmp_path, out):
    run_embed(image_directory)
    other = shutil.copytree(image_directory, tmp_path / "other")
    (image_directory / "0.png").unlink()
    before = read_files(tmp_path)
    for arguments, expected in [
        (("embed", "--data", other, "--out", out), "belongs to another catalog"),
        (("search", other, "a dog", "--index", out), "belongs to another catalog"),
        (("embed", "--data", image_directory, "--out", other), "isn't from embed"),
        (("search", image_directory / "it's", "a dog", "--index", image_directory), "isn't from an index"),
    ]:
        result, errors = run_command(*arguments)
        assert result is None and expected in errors
    for arguments in [(out,), (image_directory, "--index", out), (image_directory, "--index", out / "_index")]:
        assert len(run_command("search", *arguments, "a dog")[0]["results"]) == 5
    other_index = SearchIndex(structclip.load(make_clip(quick_gelu=False), "cpu"), out)
    for call in (lambda: other_index.update(image_directory), lambda: other_index.search("a dog")):
        with pytest.raises(StructclipError, match="another image tower"):
            call()
    assert read_files(tmp_path) == before
    assert run_embed(other, "--replace-catalog")[0] == build_counts(5, removed=5)
    assert_rows_are_current(model, out, 5)
    (out / "_index/structclip-index.json").write_text('{"format_version": 3}')
    assert "format version 3" in run_embed(other)[1]


def test_images_beside_an_index_are_searched_as_a_directory(model, run_command, image_directory, tmp_path):
    SearchIndex(model, tmp_path / "index").update(image_directory / "it's")
    shutil.copytree(tmp_path / "index", image_directory, dirs_exist_ok=True)
    assert len(run_command("search", image_directory, "a dog")[0]["results"]) == 5


@pytest.mark.parametrize("pattern", ["data/*.lance", "*.manifest", "*.parquet", "structclip-index.json", "_emb*.json"])
def test_a_corrupt_file_is_rebuilt_without_losing_an_unmounted_row(model, run_embed, image_directory, out, pattern):
    run_embed(image_directory)
    share = (image_directory / "it's").rename(out.with_name("unmounted"))
    for file in out.rglob(pattern):
        os.truncate(file, file.stat().st_size // 2)
    counts, errors = run_embed(image_directory)
    assert counts["kept"] == 2 and ("is corrupt" in errors or pattern.endswith(".json"))
    assert len(SearchIndex(model, out).search("a red circle", locate=True)) == 5
    share.rename(image_directory / "it's")
    run_embed(image_directory)
    assert_rows_are_current(model, out, 5)


@pytest.mark.parametrize("pattern", ["data/*.lance", "*.json"])
def test_a_corrupt_index_is_named_and_only_an_update_rebuilds_it(run_command, image_directory, tmp_path, pattern):
    expected, _ = run_command("search", image_directory, "a dog", "--index", index := tmp_path / "index")
    for file in index.rglob(pattern):
        file.write_bytes(b"")
    before = read_files(index)
    result, errors = run_command("search", index, "a dog")
    assert result is None and f"{index}/" in errors and "is corrupt" in errors and read_files(index) == before
    result, errors = run_command("search", image_directory, "a dog", "--index", index)
    assert result == expected and "is corrupt" in errors
