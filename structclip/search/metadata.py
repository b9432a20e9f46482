"""The layout of an index and of an output of `embed`, and the JSON file that ties it to one tower and one catalog."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass

import platformdirs

from structclip.errors import StructclipError, check_format_version
from structclip.fingerprints import compute_fingerprint
from structclip.images.files import has_image_suffix
from structclip.storage import StoragePath

FORMAT_VERSION = 2
INDEX_FILE, TABLE_DIRECTORY = "structclip-index.json", "images.lance"
# In an output of `embed`. Parquet readers skip names that start with an underscore.
EMBEDDINGS_FILE, REJECTS_FILE, _INDEX_DIRECTORY = "_embeddings.json", "_rejects.jsonl", "_index"


class CorruptIndexError(StructclipError):
    """A file of an index is truncated, missing or invalid. An update rebuilds the index."""

    def __init__(self, location: StoragePath, cause: object) -> None:
        self.description = f"{location} is corrupt ({cause})"
        super().__init__(f"{self.description}: repeat the command that built it, which rebuilds it")


@dataclass(frozen=True)
class IndexMetadata:
    """`model` names the model that the index was created with, and `source` is the location of its catalog."""

    image_fingerprint: str
    embedding_dim: int
    has_patches: bool
    model: str
    source: str

    @classmethod
    def read(cls, directory: StoragePath) -> IndexMetadata | None:
        """Return the first valid copy in `directory`, or None if it has no copy."""
        errors = []
        files = (resolve_index_directory(directory) / INDEX_FILE, directory / EMBEDDINGS_FILE)
        for file in filter(StoragePath.exists, files):
            try:
                stored = file.read_json()
                check_format_version(str(directory), stored.pop("format_version"), FORMAT_VERSION)
                return cls(**stored)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                errors.append(CorruptIndexError(file, error))
        if errors:
            raise errors[0]
        return None

    def write(self, directory: StoragePath, write_parquet: bool) -> None:
        """With `write_parquet`, this makes `directory` an output of `embed`."""
        content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        if write_parquet:
            (directory / EMBEDDINGS_FILE).write_json(content)
        (resolve_index_directory(directory) / INDEX_FILE).write_json(content)

    def check_image_tower(self, fingerprint: str, model_name: str, directory: StoragePath) -> None:
        if self.image_fingerprint != fingerprint:
            raise StructclipError(
                f"{directory} contains embeddings from another image tower ({self.image_fingerprint} of {self.model}, "
                f"not {fingerprint} of {model_name}): use that model, or another directory"
            )

    def check_catalog(self, source: str, directory: StoragePath) -> None:
        if os.path.realpath(self.source) != os.path.realpath(source):
            raise StructclipError(
                f"{directory} belongs to another catalog ({self.source}, not {source}): choose another directory, "
                "or give --replace-catalog if the catalog has moved"
            )

    def get_cache_directory(self) -> StoragePath:
        """Return the default index of `source`. One with patch features also serves global scoring."""
        parent = StoragePath.from_uri(platformdirs.user_cache_dir("structclip")) / "search" / self.image_fingerprint
        grounded, other = (parent / f"{compute_fingerprint(self.source)}-{name}" for name in ("grounded", "global"))
        return grounded if self.has_patches or grounded.exists() else other


def is_embed_output(directory: StoragePath) -> bool:
    return (directory / EMBEDDINGS_FILE).get_info().is_file


def is_index(directory: StoragePath) -> bool:
    """Return whether `directory` is an output of `embed`, or an index with no images or subdirectories beside it."""
    if not (directory / INDEX_FILE).get_info().is_file:
        return is_embed_output(directory)
    entries = [entry for entry in directory.list_entries() if not entry.is_file or has_image_suffix(entry.path)]
    return all(entry.base_name.startswith(".") or entry.base_name == TABLE_DIRECTORY for entry in entries)


def check_writable_directory(directory: StoragePath, write_parquet: bool) -> None:
    """Raise a StructclipError unless `directory` is empty, an output of `embed`, or without Parquet an index."""
    option, kind = ("--out", "embed") if write_parquet else ("--index", "an index")
    if directory.get_info().is_file:
        raise StructclipError(f"{option} {directory} is a file: give a directory")
    names = [entry.base_name for entry in directory.list_entries() if not entry.base_name.startswith(".")]
    if names and not (is_embed_output if write_parquet else is_index)(directory):
        name = min(names, key=lambda name: name in (INDEX_FILE, TABLE_DIRECTORY))
        raise StructclipError(f"{directory / name} already exists and isn't from {kind}: choose another {option}")


def resolve_index_directory(directory: StoragePath) -> StoragePath:
    """Return the index inside `directory` if that is an output of `embed`, and otherwise `directory`."""
    return directory / _INDEX_DIRECTORY if is_embed_output(directory) else directory
