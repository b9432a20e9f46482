"""A benchmark's options, and the steps that readers share: find the files, validate the rows, find the images."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from pydantic import StringConstraints, TypeAdapter, ValidationError

from structclip.errors import StructclipError
from structclip.evaluation.benchmark import Benchmark
from structclip.images import ImageFile
from structclip.images.lookup import ImagePathResolver, normalize_path
from structclip.sources import MAX_CAPTION_CHARACTERS, Columns
from structclip.sources.text import read_text, split_lines
from structclip.storage import StoragePath

Schema = TypeVar("Schema")
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_CAPTION_CHARACTERS)]


@dataclass(frozen=True)
class BenchmarkOptions:
    """The arguments of `open_benchmark`."""

    data: str
    images: str | None
    allow_missing: bool
    split: str | None
    columns: Columns
    templates: tuple[str, ...]

    @property
    def selects_captions(self) -> bool:
        """Whether an option is given that only captioned data has."""
        return bool(self.split) or self.columns != Columns()

    def resolve_data_path(self) -> StoragePath:
        """Return `data` as a path that exists."""
        path = StoragePath.from_uri(self.data)
        if not path.exists():
            raise StructclipError(f"{path} does not exist: check --data")
        return path

    def find_annotation_files(self, names: Sequence[str], subdirectories: Sequence[str]) -> list[StoragePath]:
        """Return `data` if it is a file; otherwise the files of `names` in the first subdirectory that has any."""
        path = self.resolve_data_path()
        if not path.is_dir():
            return [path]
        for subdirectory in subdirectories:
            if files := [path / subdirectory / name for name in names if (path / subdirectory / name).exists()]:
                return files
        raise StructclipError(f"{path} contains no {' or '.join(names)}: check --data and --benchmark")

    def find_images(
        self, names: Iterable[str], annotation_file: StoragePath, directory_name: str
    ) -> tuple[dict[str, ImageFile], int]:
        """Return the existing images by name, and the number of missing ones.

        They are in `images` if that is given, and otherwise in `directory_name` beside `annotation_file` or its parent.
        """
        if self.images:
            root = StoragePath.from_uri(self.images)
            candidates, error = [root / directory_name, root], f"--images {root} is not a directory"
        else:
            root = annotation_file.parent
            candidates = [root / directory_name, root.parent / directory_name]
            error = f"there is no {directory_name} directory in or beside {root}: give the images with --images"
        directory = next((candidate for candidate in candidates if candidate.is_dir()), None)
        if directory is None:
            raise StructclipError(error)
        paths = {name: normalize_path(name) for name in names}
        files = ImagePathResolver(directory).resolve_paths(paths.values())
        existing = {name: file for name, path in paths.items() if isinstance(file := files[path], ImageFile)}
        if not existing:
            raise StructclipError(f"{directory} has none of the images, such as {next(iter(paths))}: check --images")
        if missing := [name for name in paths if name not in existing]:
            self.raise_unless_allow_missing(
                f"{len(missing):,} of {len(paths):,} images are missing from {directory}, first {missing[0]}"
            )
        return existing, len(missing)

    def raise_unless_allow_missing(self, reason: str) -> None:
        if not self.allow_missing:
            raise StructclipError(f"{reason}: fix the data, or pass --allow-missing to score the rest")


class BenchmarkReader(ABC):
    """The base class of a user's own benchmark, which `--benchmark module:Class` creates without arguments."""

    @abstractmethod
    def read(self, options: BenchmarkOptions) -> Benchmark:
        """Return the benchmark at `options.data`."""


def read_validated_json(file: StoragePath, schema: type[Schema], format_name: str, json_lines: bool = False) -> Schema:
    """Parse `file` as a non-empty `schema`, or raise an error that names the file and its first invalid field."""
    content = read_text(file)
    if json_lines:
        content = "[" + ",".join(line for line in split_lines(content) if line.strip()) + "]"
    try:
        rows = TypeAdapter(schema).validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        field_path = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        raise StructclipError(f"{file} is not in the format of {format_name}{field_path}: {first['msg']}") from None
    if not rows:
        raise StructclipError(f"{file} contains no items")
    return rows
