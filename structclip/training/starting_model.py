"""A run's own copy of the model that it starts from.

An address can mean something else on another node or on another day: a relative path, a directory that is overwritten,
an MLflow alias. So the driver resolves it once, and the workers and every resumed command read the copy.
"""

from __future__ import annotations

import hashlib
import logging
import tempfile
from pathlib import Path

from structclip.backbones.inputs import embed_tokenizer
from structclip.backbones.registry import load_backbone
from structclip.backbones.spec import BackboneSpec
from structclip.config.inheritance import inherit_settings
from structclip.config.loading import SettingsRequest
from structclip.errors import StructclipError
from structclip.fingerprints import compute_fingerprint
from structclip.inference.addresses import ModelSource, locate_model
from structclip.inference.serialization import read_model_settings, save_towers
from structclip.storage import StoragePath

logger = logging.getLogger(__name__)

# Written last, so it marks a complete copy.
_RECORD_FILE = "source.json"


class StartingModel:
    """The model that `request.settings.clip` names, for a run or a grid in `output_directory`.

    With `reuse_copy`, an existing copy takes the place of the address.
    """

    def __init__(self, request: SettingsRequest, output_directory: StoragePath, reuse_copy: bool = True) -> None:
        self._name = request.settings.clip
        self._directory = output_directory / "starting_model" / compute_fingerprint(self._name)
        self._has_copy = reuse_copy and (self._directory / _RECORD_FILE).exists()
        self._source: ModelSource = locate_model(self._directory if self._has_copy else request.clip_address)

    @property
    def spec(self) -> BackboneSpec:
        return self._source.spec

    @property
    def copy_directory(self) -> StoragePath | None:
        """Where `save_copy` puts the model, or None for a model that every node loads by name."""
        return None if self._source.is_published else self._directory

    def build_portable_spec(self) -> BackboneSpec:
        """Return a spec with which a worker resizes and tokenizes, though it can't see the model's directory."""
        return embed_tokenizer(self.spec)

    def inherit_settings(self, request: SettingsRequest) -> SettingsRequest:
        """Return `request` with the settings of the model's KEE and grounding, or refuse it if it contradicts them."""
        directory = self._source.model_directory
        return inherit_settings(request, *read_model_settings(directory, self._name)) if directory else request

    def save_copy(self, expected_fingerprint: str | None = None) -> str | None:
        """Write the copy unless it exists, and return the fingerprint of its weights, or None if it needs no copy.

        Raises a StructclipError, and writes nothing, if that is not `expected_fingerprint`.
        """
        record_file = self._directory / _RECORD_FILE
        if self._source.is_published:
            return None
        if self._has_copy:
            logger.info("The starting model is the copy of %s in %s.", self._name, self._directory)
            return self._check_fingerprint(record_file.read_json()["fingerprint"], expected_fingerprint)
        with tempfile.TemporaryDirectory() as temp_directory:
            directory = self._source.model_directory or Path(temp_directory)
            if not self._source.model_directory:
                save_towers(load_backbone(self.spec), directory)
            fingerprint = self._check_fingerprint(_compute_weights_fingerprint(directory), expected_fingerprint)
            self._directory.delete()
            StoragePath.from_uri(directory).copy_to(self._directory)
        record_file.write_json({"clip": self._name, "fingerprint": fingerprint})
        self._has_copy = True
        return fingerprint

    def _check_fingerprint(self, fingerprint: str, expected_fingerprint: str | None) -> str:
        if expected_fingerprint not in (None, fingerprint):
            raise StructclipError(
                f"clip: {self._name} has other weights than when this run began, and {self._directory} no longer has "
                "the original: restore either one, or choose another --out"
            )
        return fingerprint


def _compute_weights_fingerprint(directory: Path) -> str:
    digests = []
    for path in sorted(directory.rglob("*.safetensors")):
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return compute_fingerprint(digests)
