"""Load settings from a recipe and the user's overrides."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from structclip.config.settings import BatchSettings, Settings
from structclip.credentials import redact_uri
from structclip.errors import StructclipError
from structclip.plugins import is_plugin_address

_RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
DRAWABLE_KINDS = (*BatchSettings().kinds, "swap_random")


@dataclass(frozen=True)
class SettingsRequest:
    """Settings with their origin: the built-in `recipe` that they start from, and the keys that the user set.

    `settings.clip` is stored and printed, so it has no credentials. Only `raw_clip` has them.
    """

    settings: Settings
    recipe: str
    explicit_keys: frozenset[str]
    raw_clip: str = field(default="", repr=False)

    @property
    def clip_address(self) -> str:
        """`settings.clip` with the credentials and options that its URI was given with."""
        return self.raw_clip if redact_uri(self.raw_clip) == self.settings.clip else self.settings.clip

    def with_values(self, values: Mapping[str, Any]) -> SettingsRequest:
        """Return this request with `values`, keyed as `section.name`, in place of its own."""
        return dataclasses.replace(self, settings=build_settings({**flatten_settings(self.settings), **values}))


def list_recipes() -> list[str]:
    return sorted(file.stem for file in _RECIPE_DIRECTORY.glob("*.yaml"))


def load_settings(recipe: str = "default", overrides: Sequence[str] = ()) -> Settings:
    """Return the settings of `recipe`, a name or a YAML file, after `overrides` of the form `section.name=value`."""
    return load_request(recipe, overrides).settings


def load_request(recipe: str = "default", overrides: Sequence[str] = ()) -> SettingsRequest:
    """Like `load_settings`, and also record which values came from the user."""
    base_recipe, values, explicit_keys = _read_recipe(recipe, Path())
    for override in overrides:
        key, has_value, text = override.partition("=")
        if not has_value:
            raise StructclipError(f"--set takes KEY=VALUE, such as train.epochs=3, not {redact_uri(override)!r}")
        path, value = key.strip().split("."), parse_yaml(text, f"--set {key}")
        key = ".".join(path[:2])
        if len(path) > 2:  # one entry of a mapping, such as batch.kinds
            entries = values.get(key)
            value = {**(entries if isinstance(entries, Mapping) else {}), ".".join(path[2:]): value}
        changes = flatten_sections({key: value}) if len(path) == 1 else {key: value}
        values |= changes
        explicit_keys |= {".".join(path)} if len(path) > 2 else set(changes)
    for tower in ("image", "text"):  # an adapter unlocks its tower, unless the user locked it
        if values.get(f"lora.{tower}_rank") and f"train.lock_{tower}" not in explicit_keys:
            values[f"train.lock_{tower}"] = False
    return SettingsRequest(build_settings(values), base_recipe, frozenset(explicit_keys), values["clip"])


def build_settings(values: Mapping[str, Any]) -> Settings:
    """Validate `values`, keyed as `section.name`, or raise a StructclipError that names the invalid setting."""
    sections: dict[str, Any] = {}
    for key, value in values.items():
        section, _, name = key.partition(".")
        entries = sections.get(section)
        sections[section] = {**(entries if isinstance(entries, dict) else {}), name: value} if name else value
    try:
        settings = TypeAdapter(Settings).validate_python(sections)
    except ValidationError as error:
        first = error.errors()[0]
        problem = "no such setting" if first["type"] == "unexpected_keyword_argument" else first["msg"].lower()
        raise StructclipError(f"{'.'.join(map(str, first['loc']))}: {problem}") from None
    settings = dataclasses.replace(settings, clip=redact_uri(settings.clip))
    for tower in ("image", "text"):
        if getattr(settings.lora, f"{tower}_rank") and getattr(settings.train, f"lock_{tower}"):
            raise StructclipError(f"lora.{tower}_rank trains the {tower} tower, so it needs train.lock_{tower}=false")
    for kind, weight in settings.batch.kinds.items():
        if not (kind in DRAWABLE_KINDS or is_plugin_address(kind)) or weight < 0:
            raise StructclipError(
                f"batch.kinds.{kind}: give weights of 0 or more to any of {', '.join(DRAWABLE_KINDS)} or module:Class"
            )
    if not (settings.trains_encoders or (settings.grounding.enabled and settings.grounding.head)):
        raise StructclipError(
            "nothing is left to train: both towers are locked, KEE is off or locked, and grounding has no head"
        )
    for kind in settings.prepare.custom_negatives:
        if not is_plugin_address(kind):
            raise StructclipError(f"prepare.custom_negatives takes a list of module:Class, not {kind!r}")
    # Random swaps and custom negatives have to be parsed, which is slow, so shards store them only on request.
    sampled_kinds = [kind for kind, weight in settings.batch.kinds.items() if weight]
    prepare = dataclasses.replace(
        settings.prepare,
        random_swaps=settings.prepare.random_swaps or "swap_random" in sampled_kinds,
        custom_negatives=sorted({*settings.prepare.custom_negatives, *filter(is_plugin_address, sampled_kinds)}),
    )
    return dataclasses.replace(settings, prepare=prepare)


def flatten_settings(settings: Settings) -> dict[str, Any]:
    """Return every setting under its key, `section.name`."""
    return flatten_sections(dataclasses.asdict(settings))


def flatten_sections(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{section: {name: value}}` into `{"section.name": value}`. A value that is a mapping stays whole."""
    values: dict[str, Any] = {}
    for section, entries in sections.items():
        if isinstance(entries, Mapping):
            values |= {f"{section}.{name}": value for name, value in entries.items()}
        else:
            values[str(section)] = entries
    return values


def get_hyperparameters(settings: Settings) -> dict[str, Any]:
    """Return the flattened settings that, with the prepared data, determine the weights."""
    values = flatten_settings(settings)
    return {key: value for key, value in values.items() if not key.startswith(("runtime.", "prepare."))}


def parse_yaml(text: str | bytes, source_name: str) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        # The error's own message quotes the line, which can hold a URI's credentials.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        position = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise StructclipError(f"{source_name} is not valid YAML{position}: {problem}") from None


def _read_recipe(
    recipe: str, directory: Path, ancestors: tuple[Path, ...] = ()
) -> tuple[str, dict[str, Any], set[str]]:
    """Return the nearest built-in recipe, the flattened values, and the keys that the user's files set."""
    is_built_in = recipe in list_recipes()
    file = _RECIPE_DIRECTORY / f"{recipe}.yaml" if is_built_in else (directory / recipe).resolve()
    if not file.is_file():
        raise StructclipError(f"no recipe {recipe!r}: name a YAML file or one of {', '.join(list_recipes())}")
    if file in ancestors:
        raise StructclipError(f"the recipe {file} is its own base")
    sections = parse_yaml(file.read_bytes(), str(file)) or {}
    if not isinstance(sections, dict):
        raise StructclipError(f"{file} must map settings to values")
    base: tuple[str, dict[str, Any], set[str]] = ("default", flatten_settings(Settings()), set())
    if "base" in sections:
        base = _read_recipe(str(sections.pop("base")), file.parent, (*ancestors, file))
    base_recipe, values, explicit_keys = base
    changes = flatten_sections(sections)
    if is_built_in:
        return recipe, values | changes, explicit_keys
    return base_recipe, values | changes, explicit_keys | set(changes)
