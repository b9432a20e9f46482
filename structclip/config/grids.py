"""An ablation grid: studies, each a set of named changes to one recipe."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from structclip.config.loading import SettingsRequest, flatten_settings, load_request, parse_yaml
from structclip.errors import StructclipError

_PAPER_GRID = Path(__file__).with_name("paper_grid.yaml")
# All runs of a grid are scored on one test split, which none of them may train on.
SPLIT_KEYS = ("train.held_out", "train.min_held_out")


@dataclass(frozen=True)
class Variant:
    study: str
    name: str
    request: SettingsRequest


def load_grid(grid: str, recipe: str, overrides: Sequence[str]) -> list[Variant]:
    """Return the variants of `grid`, which is `paper` or a YAML file. A variant may name a `recipe` of its own."""
    file = _PAPER_GRID if grid == "paper" else Path(grid)
    if not file.is_file():
        raise StructclipError(f"no grid {grid!r}: name a YAML file, or paper")
    try:
        studies = TypeAdapter(dict[Any, dict[Any, dict[str, Any]]]).validate_python(parse_yaml(file.read_bytes(), grid))
    except ValidationError:
        raise StructclipError(f"{grid} must read STUDY: {{VARIANT: {{SETTING: VALUE}}}}") from None
    base_values = flatten_settings(load_request(recipe, overrides).settings)
    variants = []
    for study, changes_by_name in studies.items():
        for name, changes in changes_by_name.items():
            if any(key.startswith("prepare") for key in changes):
                raise StructclipError(f"{grid}: a grid shares its shards, so it can't vary prepare settings")
            variant_recipe = str(changes.pop("recipe", recipe))
            variant_overrides = [f"{key}={json.dumps(value)}" for key, value in changes.items()]
            request = load_request(variant_recipe, [*overrides, *variant_overrides])
            values = flatten_settings(request.settings)
            for key in request.explicit_keys.intersection(SPLIT_KEYS):
                if values[key] != base_values[key]:
                    raise StructclipError(f"{grid}: a grid shares its test split, so it can't vary {key}")
            variants.append(Variant(str(study), str(name), request))
    return variants
