"""Files appear, change, vanish and return, and updates are killed between any two of their writes."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from structclip import SearchIndex
from structclip.errors import StructclipError
from structclip.search.rows import read_features
from structclip.search.store import RowStore
from structclip.storage import StoragePath

NAMES = [f"{directory}{index}.bmp" for directory in ("", "share/") for index in range(4)]
WRITES = [(RowStore, name) for name in ("prepare_table", "add_rows", "delete_rows", "optimize")]
SEED_COUNT, BROKEN = 12, -1
names, seeds = st.sampled_from(NAMES), st.integers(0, SEED_COUNT - 1)


class Killed(BaseException):
    pass


def kill_after(patch, write_count):
    """Make each write after the first `write_count` fail, so that no cleanup can write either."""
    remaining = iter(range(write_count))

    def guard(write):
        def write_or_fail(*arguments):
            if next(remaining, None) is None:
                raise Killed
            return write(*arguments)

        return write_or_fail

    for owner, name in [*WRITES, (StoragePath, "open_atomic_write")]:
        patch.setattr(owner, name, guard(getattr(owner, name)))


class Library(RuleBasedStateMachine):
    """`files` has the seed of each file's content. All files have one size and one mtime."""

    def __init__(self, model, contents, embeddings, directory, has_table):
        super().__init__()
        self.model, self.contents, self.embeddings, self.has_table = model, contents, embeddings, has_table
        self.directory, self.files, self.unmounted, self.rows = directory, {}, None, {}
        (directory / "photos/share").mkdir(parents=True)
        (directory / "photos/catalog.csv").write_text("\n".join(["image", *NAMES]))

    @initialize()
    def fill_library(self):
        for seed, name in enumerate(NAMES[1:]):
            self.write_file(name, seed)
        self.run_update(False, None)

    @rule(name=names, seed=st.just(BROKEN) | seeds)
    def write_file(self, name, seed):
        file = self.directory / "photos" / name
        file.with_suffix(".new").write_bytes(self.contents[seed])
        os.utime(file.with_suffix(".new").replace(file), (1, 1))
        self.files[name] = seed

    @rule(name=names)
    def delete_file(self, name):
        (self.directory / "photos" / name).unlink(missing_ok=True)
        self.files.pop(name, None)

    @rule(first=names, second=names)
    def swap_files(self, first, second):
        if first != second and {first, second} <= self.files.keys():
            for source, target in [(first, "swapped"), (second, first), ("swapped", second)]:
                (self.directory / "photos" / source).rename(self.directory / "photos" / target)
            self.files[first], self.files[second] = self.files[second], self.files[first]

    @precondition(lambda self: self.unmounted is None)
    @rule()
    def unmount_share(self):
        (self.directory / "photos/share").rename(self.directory / "unmounted")
        (self.directory / "photos/share").mkdir()
        self.unmounted = {name: self.files.pop(name) for name in list(self.files) if "/" in name}

    @precondition(lambda self: self.unmounted is not None)
    @rule()
    def mount_share(self):
        for name in NAMES[4:]:
            self.delete_file(name)
        (self.directory / "unmounted").replace(self.directory / "photos/share")
        self.files, self.unmounted = self.files | self.unmounted, None

    @rule(prune=st.booleans(), write_count=st.none() | st.integers(0, 8))
    def run_update(self, prune, write_count):
        before, summary = self.rows, None
        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr("structclip.search.update.COMMIT_SECONDS", 0)
            if write_count is not None:
                kill_after(patch, write_count)
            data = self.directory / ("photos/catalog.csv" if self.has_table else "photos")
            index = SearchIndex(self.model, self.directory / "out")
            try:
                summary = index.update(data, prune=prune, write_parquet=True, batch_size=2)
            except StructclipError:
                assert set(self.files.values()) <= {BROKEN}
        self.rows = self.read_rows()
        readable = {name: seed for name, seed in self.files.items() if seed != BROKEN}
        assert all(seed in (before.get(name), readable.get(name)) for name, seed in self.rows.items())
        removed = before.keys() - self.rows.keys()
        assert not removed & set(NAMES if self.has_table else self.files)
        if not prune and not any("/" in name for name in readable):
            assert sum("/" in name and before[name] not in readable.values() for name in removed) <= 1
        if summary:
            assert readable.items() <= self.rows.items() and len(index) == len(readable)
            assert summary.embedded_count == len(readable.items() - before.items())
            assert summary.removed_count == len(removed)
            assert self.has_table or not prune or self.rows.keys() <= self.files.keys()
            table = pq.read_table(self.directory / "out")
            exported = zip(table["id"].to_pylist(), self.find_seeds(read_features(table)), strict=True)
            assert sorted(exported) == sorted(self.rows.items())

    @rule()
    def run_whole_update(self):
        self.run_update(False, None)

    def read_rows(self):
        snapshot = SearchIndex(self.model, self.directory / "out").store.load_snapshot()
        features = snapshot.read_features(snapshot.rows.index.tolist())
        return dict(zip(snapshot.rows["id"], self.find_seeds(features), strict=True))

    def find_seeds(self, features):
        return torch.cdist(features.embeddings, self.embeddings).argmin(1).tolist()


@pytest.mark.parametrize("has_table", [False, True])
def test_no_update_loses_or_confuses_a_row(model, tmp_path, write_image, has_table):
    contents = []
    for seed in range(SEED_COUNT):
        write_image(tmp_path / "image.bmp", seed)
        contents.append((tmp_path / "image.bmp").read_bytes())
    embeddings, broken = model.encode_image(contents), bytes(len(contents[0]))
    run_state_machine_as_test(
        lambda: Library(model, [*contents, broken], embeddings, Path(tempfile.mkdtemp(dir=tmp_path)), has_table),
        settings=settings(max_examples=10, stateful_step_count=25, deadline=None, derandomize=True, database=None),
    )
