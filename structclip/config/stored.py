"""The settings that an output directory was started with, and whether a new request continues them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from structclip.config.loading import SettingsRequest, flatten_sections, flatten_settings
from structclip.migrations.stored_names import migrate_settings

_FORMAT_1_FILE = Path(__file__).with_name("format_1.yaml")


@dataclass(frozen=True)
class StoredSettings:
    """`values` are flattened settings. `recipe` and `explicit_keys` are as in `SettingsRequest`."""

    values: dict[str, Any]
    recipe: str
    explicit_keys: list[str]

    @classmethod
    def from_request(cls, request: SettingsRequest, values: Mapping[str, Any]) -> StoredSettings:
        return cls(dict(values), request.recipe, sorted(request.explicit_keys))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> StoredSettings:
        return cls(migrate_settings(stored["values"]), stored["recipe"], stored["explicit_keys"])

    @classmethod
    def from_format_1(cls, stored_values: Mapping[str, Any], recipe: str) -> StoredSettings:
        """Migrate the values of a format-1 file, which didn't record their origin.

        A value counts as explicit if it differs from what `recipe` gave it in that format.
        """
        released = yaml.safe_load(_FORMAT_1_FILE.read_bytes())
        defaults = flatten_sections(released["default"]) | flatten_sections(released["recipes"].get(recipe, {}))
        values = {key: value for key, value in stored_values.items() if key in defaults}
        prefix = "batch.kinds."
        if kinds := {key.removeprefix(prefix): value for key, value in stored_values.items() if key.startswith(prefix)}:
            values["batch.kinds"] = kinds
        explicit_keys = list(_find_changes(defaults, values))
        for key, value in flatten_sections(released["added"]).items():
            # prepare.json holds only the settings of prepare, and run.json the others.
            if ("prepare.seed" if key.startswith("prepare.") else "train.seed") in values:
                values[key] = value
        return cls(values, recipe, explicit_keys)

    def list_conflicts(self, request: SettingsRequest) -> list[str]:
        """Describe each stored value that `request` contradicts.

        A value that the user set on neither occasion, under the same recipe, is no conflict: its default has changed.
        """
        explicit_keys = request.explicit_keys.union(self.explicit_keys)
        return [
            f"{key} was {old}, is {new}"
            for key, (old, new) in _find_changes(self.values, flatten_settings(request.settings)).items()
            if request.recipe != self.recipe or explicit_keys & {key, key.rpartition(".")[0]}
        ]


def _find_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the differing values of the settings that both hold. A mapping is compared entry by entry."""
    shared_keys = [key for key in old if key in new]
    old, new = (flatten_sections({key: values[key] for key in shared_keys}) for values in (old, new))
    return {key: (old.get(key), new.get(key)) for key in {**old, **new} if old.get(key) != new.get(key)}
