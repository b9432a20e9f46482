import json
import random

import pyarrow.parquet as pq
import pytest
import torch

import structclip
from structclip.cli.main import main
from structclip.errors import StructclipError
from structclip.search.catalog import read_catalog
from structclip.search.embedding import embed_images
from structclip.search.indexing import open_index, update_index, write_embeddings
from structclip.search.rows import read_features
from structclip.storage import StoragePath


def run_embed(model, data, output_directory, interrupt_after=None):
    """Return the ids that reached the image tower. With `interrupt_after`, stop after that many batches."""
    embedded_ids = []

    def embed(images, with_patches):
        for index, batch in enumerate(embed_images(model.backbone, images, with_patches, batch_size=2)):
            if index == interrupt_after:
                raise KeyboardInterrupt
            embedded_ids.extend(batch.rows["id"].to_pylist())
            yield batch

    try:
        write_embeddings(model, read_catalog(str(data)), StoragePath.from_uri(output_directory), embed)
    except KeyboardInterrupt:
        assert interrupt_after is not None
    return embedded_ids


def assert_rows_are_current(model, output_directory, image_directory):
    """Return the ids of the Parquet files, which must be distinct and also be those of the index."""
    table = pq.read_table(output_directory)
    ids = table["id"].to_pylist()
    expected = model.encode_image([image_directory / name for name in ids])
    torch.testing.assert_close(read_features(table).embeddings, expected)
    index = open_index(model, StoragePath.from_uri(output_directory))
    assert sorted(index.read_versions()) == sorted(ids) and len(index) == len(ids)
    return set(ids)


def test_the_command_writes_a_row_for_each_image_and_lists_bad_files(model, image_directory, tmp_path, capsys):
    (image_directory / "broken.jpg").write_bytes(b"not an image")
    for embedded_count in (5, 0):
        main(["embed", "--model", model.name, "--data", str(image_directory), "--out", f"{tmp_path}/out", "--json"])
        output = capsys.readouterr()
        expected = {"embedded": embedded_count, "unchanged": 5 - embedded_count, "removed": 0, "rejected": 1}
        assert json.loads(output.out) == expected and "Skipped broken.jpg: not an image" in output.err
        assert len(assert_rows_are_current(model, tmp_path / "out", image_directory)) == 5
        assert json.loads((tmp_path / "out/_rejects.jsonl").read_text())["name"] == "broken.jpg"


def test_rows_stay_current_through_changes_and_interruptions(
    model, image_directory, tmp_path, write_image, monkeypatch
):
    monkeypatch.setattr("structclip.search.update.COMMIT_SECONDS", 0)
    generator, output_directory = random.Random(0), tmp_path / "out"
    names = pending = {image.id for image in read_catalog(str(image_directory)).images}
    for step in range(4):
        embedded_ids = run_embed(model, image_directory, output_directory, interrupt_after=1)
        assert assert_rows_are_current(model, output_directory, image_directory) == names - pending | {*embedded_ids}
        assert sorted(embedded_ids + run_embed(model, image_directory, output_directory)) == sorted(pending)
        assert assert_rows_are_current(model, output_directory, image_directory) == names
        removed, *changed = generator.sample(sorted(names), 3)
        (image_directory / removed).write_bytes(b"broken") if step % 2 else (image_directory / removed).unlink()
        pending = {*changed, f"new-{step}.png"}
        names = names - {removed} | pending
        for name in sorted(pending):
            write_image(image_directory / name, generator.randrange(5, 200))


def test_a_lost_parquet_file_is_written_again_without_duplicates_in_the_index(model, image_directory, tmp_path):
    run_embed(model, image_directory, tmp_path / "out")
    (part,) = (tmp_path / "out").glob("*.parquet")
    part.write_bytes(b"damaged")
    with pytest.raises(StructclipError, match="is damaged"):
        run_embed(model, image_directory, tmp_path / "out")
    part.unlink()
    run_embed(model, image_directory, tmp_path / "out")
    assert len(assert_rows_are_current(model, tmp_path / "out", image_directory)) == 5


def test_other_work_in_the_output_directory_is_refused_and_kept(model, make_clip, image_directory, tmp_path):
    output_directory = tmp_path / "out"
    run_embed(model, image_directory, output_directory)
    other_model = structclip.load(make_clip(quick_gelu=False), "cpu")
    for arguments, expected in [
        ((other_model, image_directory, output_directory), "another image tower"),
        ((model, image_directory / "it's", output_directory), "none of them has an id of"),
        ((model, image_directory, image_directory), "isn't from embed"),
    ]:
        with pytest.raises(StructclipError, match=expected):
            run_embed(*arguments)
    with pytest.raises(StructclipError, match="another image tower"):
        open_index(other_model, StoragePath.from_uri(output_directory))
    assert len(assert_rows_are_current(model, output_directory, image_directory)) == 5
    for name in ("_index/structclip-index.json", "_embeddings.json"):
        (output_directory / name).write_text('{"format_version": 2}')
        with pytest.raises(StructclipError, match="format version 2"):
            run_embed(model, image_directory, output_directory)


def test_a_search_copies_the_features_that_embed_wrote(model, image_directory, tmp_path):
    (tmp_path / "catalog.csv").write_text("id,image\na,images/0.png\nb,images/1.png\nc,images/2.png")
    run_embed(model, tmp_path / "catalog.csv", tmp_path / "out")
    catalog, batch_sizes = read_catalog(str(image_directory)), []
    with model.backbone.module.visual.ln_pre.register_forward_hook(lambda _, x, y: batch_sizes.append(len(y))):
        index = update_index(model, catalog)
    assert batch_sizes == [2] and len(index) == 5
    (rows,) = index.read_rows(["1.png"])
    expected = model.extract_image_features(image_directory / "1.png")
    torch.testing.assert_close(read_features(rows).patches, expected.patches)
