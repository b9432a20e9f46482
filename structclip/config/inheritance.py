"""The settings that a run takes over from the model that it continues."""

from __future__ import annotations

import dataclasses
from typing import Any

from structclip.config.loading import SettingsRequest, flatten_sections, flatten_settings
from structclip.config.settings import GroundingSettings, KeeSettings, Settings
from structclip.errors import StructclipError


def inherit_settings(
    request: SettingsRequest, kee: KeeSettings | None, grounding: GroundingSettings | None
) -> SettingsRequest:
    """Return `request` with the settings that determine the scores of the starting model's `kee` and `grounding`.

    Raises a StructclipError if the user or the recipe chose another value for one of them.
    """
    inherited: dict[str, Any] = flatten_sections({"kee": dataclasses.asdict(kee)}) if kee else {}
    inherited |= flatten_sections({"grounding": dataclasses.asdict(grounding)}) if grounding else {}
    inherited.pop("grounding.learning_rate", None)  # it doesn't affect the model's scores
    requested, defaults = flatten_settings(request.settings), flatten_settings(Settings())
    chosen_keys = {key for key in inherited if requested[key] != defaults[key]}
    if request.settings.train.lock_kee:
        chosen_keys.discard("kee.weight")  # such a recipe adds no KEE, and leaves an existing one as it is
    conflicts = [
        f"{key}={value}, not {requested[key]}"
        for key, value in inherited.items()
        if key in chosen_keys | request.explicit_keys and requested[key] != value
    ]
    if conflicts:
        raise StructclipError(
            f"clip: {request.settings.clip} keeps its KEE and grounding, which have {'; '.join(conflicts)}. "
            "Set the model's values, or start from its towers alone with clip=local-dir:MODEL_DIRECTORY"
        )
    return request.with_values(inherited)
