"""Tie an output directory to the data and settings that fill it, so that stale work is never reused."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from structclip.config.loading import SettingsRequest
from structclip.config.stored import StoredSettings
from structclip.errors import StructclipError, check_format_version
from structclip.storage import StoragePath

# Version 1 is one flat object of settings and inputs, without a version or the settings' origin. Version 2 has some
# settings that no longer exist.
FORMAT_VERSION = 3
_MARKER = "structclip"
_FORMAT_1_INPUTS = ("data", "benchmarks")


@dataclass(frozen=True)
class StageMetadata:
    """The content of prepare.json or run.json. `inputs` identifies all else that the stage's work depends on."""

    settings: StoredSettings
    inputs: dict[str, Any]


@dataclass(frozen=True)
class OutputGuard:
    """One stage's files in an output directory.

    `reusable_paths` contain the work that a rerun continues, and `overwritable_paths` what it writes again. A directory
    without such work accepts any settings. Files that no `metadata_file` accounts for are the user's, and are refused.
    """

    metadata_file: StoragePath
    reusable_paths: Sequence[StoragePath]
    overwritable_paths: Sequence[StoragePath]

    def read_metadata(self, recipe: str) -> StageMetadata | None:
        """Return the metadata of the reusable work, or None if there is none. `recipe` is the requested one."""
        try:
            stored = self.metadata_file.read_json()
        except (FileNotFoundError, ValueError):
            stored = None
        if not (isinstance(stored, dict) and _MARKER in stored):
            if existing := _filter_existing([*self.reusable_paths, *self.overwritable_paths, self.metadata_file]):
                raise StructclipError(f"{existing[0]} already exists and isn't from this job: choose another --out")
            return None
        version = stored.get("format_version", 1)
        check_format_version(str(self.metadata_file), version, FORMAT_VERSION)
        if not _filter_existing(self.reusable_paths):
            return None
        if version == 1:
            inputs = {key: value for key, value in stored.items() if key in _FORMAT_1_INPUTS or key.startswith("clip.")}
            return StageMetadata(StoredSettings.from_format_1(stored, recipe), inputs)
        return StageMetadata(StoredSettings.from_json(stored["settings"]), stored["inputs"])

    def resolve_settings(self, request: SettingsRequest) -> SettingsRequest:
        """Return `request` with the settings that the stored work began with, or refuse it if it contradicts them."""
        if not (metadata := self.read_metadata(request.recipe)):
            return request
        self.refuse(metadata.settings.list_conflicts(request))
        return request.with_values(metadata.settings.values)

    def check_inputs(self, stored: Mapping[str, Any], inputs: Mapping[str, Any]) -> None:
        """Refuse `inputs` if one differs from the `stored` one."""
        changed = [key for key in inputs if stored.get(key) != inputs[key]]
        self.refuse([f"{key} was {stored.get(key)}, is {inputs[key]}" for key in changed])

    def refuse(self, conflicts: Sequence[str]) -> None:
        """Raise a StructclipError that names `conflicts`, unless there are none."""
        if conflicts:
            raise StructclipError(
                f"{self.metadata_file.parent} contains work from other data or settings ({', '.join(conflicts[:3])}): "
                "choose another --out"
            )

    def start(self, metadata: StageMetadata) -> None:
        """Take over a directory that contains no reusable work."""
        for path in self.overwritable_paths:
            path.delete()
        self.write_metadata(metadata)

    def write_metadata(self, metadata: StageMetadata) -> None:
        self.metadata_file.write_json({_MARKER: True, "format_version": FORMAT_VERSION, **dataclasses.asdict(metadata)})


def _filter_existing(paths: Sequence[StoragePath]) -> list[StoragePath]:
    """A directory counts only if it has content: hidden markers and a copy of the parser are not work."""
    return [path for path in paths if path.exists() and (not path.is_dir() or _has_content(path))]


def _has_content(directory: StoragePath) -> bool:
    return any(not entry.base_name.startswith((".", "_parser")) for entry in directory.list_entries())
