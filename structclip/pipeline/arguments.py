"""Open and check what a command or an API call names. All of it runs before torch is imported."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from structclip.errors import StructclipError

if TYPE_CHECKING:
    from structclip.config.loading import SettingsRequest
    from structclip.evaluation import Benchmark
    from structclip.shards.manifest import PreparedDataset
    from structclip.sources import Columns, Source
    from structclip.storage import StoragePath

Address: TypeAlias = str | os.PathLike[str]
Addresses: TypeAlias = Address | Sequence[Address]
SettingChanges: TypeAlias = Mapping[str, Any] | Sequence[str]


def list_addresses(addresses: Addresses | None) -> list[str]:
    listed = [addresses] if isinstance(addresses, str | os.PathLike) else addresses or ()
    return [os.fspath(address) if isinstance(address, os.PathLike) else address for address in listed]


def open_settings(recipe: Address, changes: SettingChanges) -> SettingsRequest:
    """`changes` maps keys to values, or lists them as `--set` takes them."""
    from structclip.config.loading import load_request

    def encode_value(value: Any) -> Any:
        if isinstance(value, type):
            return f"{value.__module__}:{value.__qualname__}"
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if hasattr(value, "item"):  # a NumPy scalar
            return value.item()
        raise StructclipError(f"settings: a value cannot be of type {type(value).__name__}")

    if isinstance(changes, Mapping):
        changes = [f"{k}={json.dumps(v, ensure_ascii=False, default=encode_value)}" for k, v in changes.items()]
    return load_request(os.fspath(recipe), [changes] if isinstance(changes, str) else changes)


def open_sources(
    data: Addresses,
    images: Addresses | None = None,
    exclude: Sequence[str] = (),
    encoding: str | None = None,
    is_preview: bool = False,
    **columns: Any,
) -> list[Source]:
    """Open each of `data`. `columns` are the values of the column options, such as `image_column`."""
    from structclip.sources import open_source

    paths, directories = list_addresses(data), list_addresses(images)
    if not paths:
        raise StructclipError("data is empty: give a caption file or a directory")
    if len(directories) not in (0, 1, len(paths)):
        raise StructclipError(
            f"--images is given {len(directories)} times for {len(paths)} --data: give one, or one for each"
        )
    requested = parse_columns(**columns)
    options: dict[str, Any] = {"exclude": exclude, "encoding": encoding, "is_preview": is_preview}
    return [
        open_source(path, directories[index % len(directories)] if directories else None, requested, **options)
        for index, path in enumerate(paths)
    ]


def parse_columns(
    image_column: str | None = None,
    caption_column: str | Sequence[str] | None = None,
    negatives_column: str | None = None,
    split_column: str | None = None,
) -> Columns:
    from structclip.sources import Columns

    captions = caption_column if isinstance(caption_column, str) else tuple(caption_column or ())
    return Columns(image_column or None, captions or None, negatives_column or None, split_column or None)


def open_training_data(
    data: Addresses | PreparedDataset, output_directory: StoragePath, **options: Any
) -> list[Source] | PreparedDataset:
    """Return the prepared data that `data` names, or else the result of `open_sources(data, **options)`."""
    from structclip.storage import StoragePath

    if not isinstance(data, str | os.PathLike | Sequence):
        return data
    if len(paths := list_addresses(data)) == 1 and "{" not in str(paths[0]):
        directory = StoragePath.from_uri(paths[0])
        # A run that has its source data as its output directory reads the source again.
        if directory != output_directory and all((directory / name).exists() for name in ("prepare.json", "shards")):
            from structclip.shards.manifest import PreparedDataset

            return PreparedDataset.open(directory)
    return open_sources(data, **options)


def open_benchmarks(specifications: Mapping[str, Address] | Sequence[str]) -> list[Benchmark]:
    """Open each name with its path, or each `NAME=PATH`. A name that is given again gets a number."""
    from structclip.evaluation import open_benchmark

    if isinstance(specifications, Mapping):
        specifications = [f"{name}={os.fspath(path)}" for name, path in specifications.items()]
    benchmarks: list[Benchmark] = []
    for specification in specifications:
        name, _, path = specification.partition("=")
        if not path:
            raise StructclipError("--benchmark takes NAME=PATH, such as sugarcrepe=data/sugarcrepe")
        benchmark = open_benchmark(name, path)
        if any(other.name == benchmark.name for other in benchmarks):
            benchmark = dataclasses.replace(benchmark, name=f"{benchmark.name}_{len(benchmarks) + 1}")
        benchmarks.append(benchmark)
    return benchmarks


def open_output_directory(address: Address) -> StoragePath:
    from structclip.distributed.paths import resolve_persistent_path

    directory = resolve_persistent_path(os.fspath(address))
    if directory.exists() and not directory.is_dir():
        raise StructclipError(f"--out {directory} is a file: give a directory")
    return directory
