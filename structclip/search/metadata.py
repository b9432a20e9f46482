"""The JSON file that ties an index, or the output of `embed`, to one image tower."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING

from structclip.errors import StructclipError, check_format_version
from structclip.storage import StoragePath

if TYPE_CHECKING:
    from structclip.inference.model import InferenceModel

FORMAT_VERSION = 1
INDEX_FILE = "structclip-index.json"
# Parquet readers skip names that start with an underscore.
EMBEDDINGS_FILE, EMBEDDINGS_INDEX_DIRECTORY = "_embeddings.json", "_index"


@dataclass(frozen=True)
class StoreMetadata:
    """`model` and `source` name the model and the directory or file that the store was created from."""

    image_fingerprint: str
    embedding_dim: int
    has_patches: bool
    model: str
    source: str

    @classmethod
    def from_model(cls, model: InferenceModel, source: StoragePath) -> StoreMetadata:
        """Describe the features that `model`, with its current scoring, needs of the images of `source`."""
        dim = model.backbone.embedding_dim
        return cls(model.image_fingerprint, dim, model.network.uses_patches, model.name, str(source))

    @classmethod
    def read(cls, file: StoragePath) -> StoreMetadata | None:
        """Return the content of `file`, or None if it doesn't exist."""
        if not file.exists():
            return None
        try:
            stored = file.read_json()
            check_format_version(str(file.parent), stored.pop("format_version"), FORMAT_VERSION)
            return cls(**stored)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise StructclipError(f"{file} is damaged ({error}): restore it, or delete {file.parent}") from None

    def write(self, file: StoragePath) -> None:
        file.write_json({"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    def check_image_tower(self, requested: StoreMetadata, directory: StoragePath) -> None:
        """Raise a StructclipError unless the store in `directory` has the image tower of `requested`."""
        if self.image_fingerprint != requested.image_fingerprint:
            raise StructclipError(
                f"{directory} holds embeddings from another image tower ({self.image_fingerprint} of {self.model}, "
                f"not {requested.image_fingerprint} of {requested.model}): use that model, or another directory"
            )


def check_output_directory(directory: StoragePath) -> None:
    """Raise a StructclipError if `directory` has visible files and is not an output of `embed`."""
    names = [entry.base_name for entry in directory.list_entries() if not entry.base_name.startswith(".")]
    if names and EMBEDDINGS_FILE not in names:
        raise StructclipError(f"{directory / names[0]} already exists and isn't from embed: choose another --out")


def resolve_index_directory(directory: StoragePath) -> StoragePath:
    """Return the index inside `directory` if that is an output of `embed`, and otherwise `directory`."""
    return directory / EMBEDDINGS_INDEX_DIRECTORY if _is_file(directory, EMBEDDINGS_FILE) else directory


def is_index(directory: StoragePath) -> bool:
    """Return whether `directory` is an index or an output of `embed`."""
    return _is_file(resolve_index_directory(directory), INDEX_FILE)


def _is_file(directory: StoragePath, name: str) -> bool:
    return (directory / name).get_info().is_file
