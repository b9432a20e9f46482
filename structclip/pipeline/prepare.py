"""The first stage: from source data to a `PreparedDataset`."""

from __future__ import annotations

import itertools
import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from structclip.backbones.spec import BackboneSpec
from structclip.config.loading import SettingsRequest, flatten_sections, flatten_settings
from structclip.config.settings import PrepareSettings
from structclip.config.stored import StoredSettings
from structclip.fingerprints import compute_fingerprint
from structclip.graphs import Parser
from structclip.negatives.custom import load_custom_negatives
from structclip.pipeline.output_guard import OutputGuard, StageMetadata
from structclip.shards.disk_space import check_free_space
from structclip.shards.manifest import (
    MANIFEST_FILE,
    REJECTS_FILE,
    PreparedDataset,
    get_parser_directory,
    get_shard_path,
    get_shard_stats_path,
    is_prepared,
    read_shard_stats,
    write_manifest,
)
from structclip.shards.resizing import ImageResizer
from structclip.shards.verification import compare_with_sources, find_corrupt_shards
from structclip.sources import Source
from structclip.storage import StoragePath, map_concurrently
from structclip.training.starting_model import StartingModel

logger = logging.getLogger(__name__)

# Writes the shards that the directory lacks, and returns the names of all.
WriteShards = Callable[[Sequence[Source], BackboneSpec, PrepareSettings, StoragePath], list[str]]


def get_prepare_guard(directory: StoragePath) -> OutputGuard:
    reusable_paths = [directory / "shards", directory / MANIFEST_FILE]
    return OutputGuard(directory / "prepare.json", reusable_paths, [directory / REJECTS_FILE])


def prepare(
    sources: Sequence[Source],
    request: SettingsRequest,
    directory: StoragePath,
    write_shards: WriteShards,
    verify_shards: bool = False,
) -> PreparedDataset:
    """Write the shards and the manifest of `sources` to `directory`, continuing the work that it contains.

    `request` must come from the guard's `resolve_settings`.
    With `verify_shards`, existing shards are read in full, and the corrupt ones are rebuilt.
    """
    load_custom_negatives(request.settings.prepare.custom_negatives)
    guard = get_prepare_guard(directory)
    settings, spec = request.settings.prepare, StartingModel(request, directory).build_portable_spec()
    spec_inputs = flatten_sections({f"clip.{key}": value or None for key, value in spec.input_spec.items()})
    inputs = {"data": compute_fingerprint([source.compute_fingerprint() for source in sources]), **spec_inputs}
    values = {key: value for key, value in flatten_settings(request.settings).items() if key.startswith("prepare.")}
    del values["prepare.max_rejected"]

    stored = guard.read_metadata(request.recipe)
    resize, corrupt_shards = ImageResizer(spec, settings), []
    if stored is None:
        guard.start(StageMetadata(StoredSettings.from_request(request, values), inputs))
    else:
        guard.check_inputs({key: None if value == {} else value for key, value in stored.inputs.items()}, spec_inputs)
        has_changed = stored.inputs["data"] != inputs["data"]
        shards = _list_complete_shards(directory)
        corrupt_shards = find_corrupt_shards(shards) if verify_shards or has_changed else []
        if has_changed:
            _reconcile_changed_data(
                sources, resize, guard, [s for s in shards if s not in corrupt_shards], corrupt_shards
            )
            guard.write_metadata(StageMetadata(stored.settings, inputs))

    fields: dict[str, Any] = {}
    if is_prepared(directory):
        dataset = PreparedDataset.open(directory)
        if not corrupt_shards:
            return dataset
        fields["fingerprint"] = dataset.manifest.fingerprint  # runs on this data go on
        (directory / MANIFEST_FILE).delete()
    for shard in corrupt_shards:
        logger.warning("The shard %s is corrupt, and is rebuilt.", shard)
        get_shard_stats_path(directory, shard.stem).delete()

    check_free_space(directory, sources, resize, settings.jpeg_quality)
    (directory / REJECTS_FILE).delete()
    names = write_shards(sources, spec, settings, directory)
    _delete_other_shards(directory, names)
    with tempfile.TemporaryDirectory() as temp_directory:
        Parser().save(Path(temp_directory, "parser"))
        StoragePath.from_uri(Path(temp_directory, "parser")).copy_to(get_parser_directory(directory))
    return write_manifest(
        directory,
        names,
        settings.max_rejected,
        sources=[str(source.location) for source in sources],
        source_summary=[line for source in sources for line in source.describe()],
        inputs=spec.input_spec,
        random_swaps=settings.random_swaps,
        **fields,
    )


def _list_complete_shards(directory: StoragePath) -> list[StoragePath]:
    if is_prepared(directory):
        return PreparedDataset.open(directory).shards
    files = (directory / "shards").list_files()
    files = [file for file in files if file.suffix == ".parquet"]
    return list(itertools.compress(files, map_concurrently(lambda file: read_shard_stats(directory, file.stem), files)))


def _reconcile_changed_data(
    sources: Sequence[Source],
    resize: ImageResizer,
    guard: OutputGuard,
    shards: Sequence[StoragePath],
    corrupt_shards: Sequence[StoragePath],
) -> None:
    """The data's paths, sizes or times differ. Accept only a copy, or fixes after too many rejects."""
    directory = guard.metadata_file.parent
    logger.info("The data has moved or changed: comparing it with the shards in %s.", directory)
    difference = compare_with_sources(shards, sources, resize)
    is_complete = is_prepared(directory)
    had_too_many_rejects = not is_complete and (directory / REJECTS_FILE).exists()
    if not had_too_many_rejects:
        conflicts = [f"the image {name} or its captions changed or were removed" for name in difference.stale.values()]
        if is_complete and not corrupt_shards:
            conflicts += [f"the image {name} is new" for name in difference.added_names]
        guard.refuse(conflicts[:1])
    if not is_complete:
        for file in (directory / "shards").list_files():
            name = file.stem.removeprefix("_")
            stats = read_shard_stats(directory, name) if file.suffix == ".json" else None
            # A rejected image may have been repaired.
            if stats and (stats["rejects"] or get_shard_path(directory, name) in difference.stale):
                file.delete()


def _delete_other_shards(directory: StoragePath, names: Sequence[str]) -> None:
    """Delete the shards of earlier versions of the data, which a Parquet reader of the directory would include."""
    expected = {
        path for name in names for path in (get_shard_path(directory, name), get_shard_stats_path(directory, name))
    }
    for file in (directory / "shards").list_files():
        if file not in expected and file.suffix in (".parquet", ".json", ".partial"):
            file.delete()
