"""A model on disk: safetensors and JSON, with nothing pickled and nothing needed from outside its directory."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from structclip import __version__
from structclip.backbones.base import Backbone
from structclip.backbones.inputs import save_input_files
from structclip.backbones.registry import load_backbone
from structclip.backbones.spec import WEIGHTS_FILE, BackboneSpec
from structclip.config.settings import GroundingSettings, KeeSettings
from structclip.errors import StructclipError, check_format_version
from structclip.graphs import Parser
from structclip.inference.model import InferenceModel
from structclip.inputs.triple_packing import TriplePacker
from structclip.migrations.stored_names import migrate_settings, migrate_tensors
from structclip.model.grounding import GroundingScorer, build_scorer
from structclip.model.grounding_logits import EVIDENCE_SCALE
from structclip.model.kee import KnowledgeEncoder
from structclip.model.structure_clip import StructureClip

FORMAT_VERSION = 3
DESCRIPTION_FILE = "structclip.json"
_SCORER_FILE, _WORD_TOWER_FILE = "grounding/weights.safetensors", "grounding/word_tower.safetensors"


def save_towers(backbone: Backbone, directory: Path) -> None:
    """Write `backbone` in open_clip's layout, which it opens as `local-dir:DIRECTORY`."""
    directory.mkdir(parents=True, exist_ok=True)
    save_input_files(backbone.spec, backbone.tokenizer, directory)
    save_file(
        {key: value.contiguous() for key, value in backbone.module.state_dict().items()}, directory / WEIGHTS_FILE
    )


def save_model(model: InferenceModel, directory: Path) -> None:
    """Write all of `model` to `directory`."""
    save_towers(model.backbone, directory)
    kee, triple_packer = model.network.kee, model.text_packer.triples
    if kee and triple_packer:
        (directory / "kee").mkdir()
        save_file(kee.state_dict(), directory / "kee/weights.safetensors")
        (directory / "kee/tokenizer.json").write_text(triple_packer.tokenizer_json, encoding="utf-8")
    scorer = model.network.grounding
    if kee or scorer:
        # The model learned from this parser's graphs, so a later release's parser must not change its scores.
        model.parser.save(directory / "parser")
    description = {
        "format_version": FORMAT_VERSION,
        "structclip": __version__,
        "starting_model": model.name,
        "kee": dataclasses.asdict(kee.settings) if kee else None,
        "grounding": _save_scorer(scorer, model.backbone, directory) if scorer else None,
    }
    (directory / DESCRIPTION_FILE).write_text(json.dumps(description, indent=1))


def read_model(directory: Path, name: str) -> InferenceModel:
    """Load the model that `save_model` wrote, in this or an earlier format."""
    with _report_corruption(name):
        description = _read_description(directory, name)
        backbone = load_backbone(BackboneSpec.from_name(f"local-dir:{directory}"))
        kee, triple_packer = _read_kee(directory, description, backbone)
        scorer = _read_scorer(directory, description, backbone)
    parser = Parser(directory / "parser") if kee or scorer else None
    return InferenceModel(name, StructureClip(backbone, kee, scorer), triple_packer, parser)


def read_model_settings(directory: Path, name: str) -> tuple[KeeSettings | None, GroundingSettings | None]:
    """Return the settings of the saved model's KEE and grounding, or None for a part that it lacks."""
    with _report_corruption(name):
        description = _read_description(directory, name)
    kee, grounding = description["kee"], description.get("grounding")
    return kee and KeeSettings(**kee), grounding and _build_grounding_settings(grounding)


@contextmanager
def _report_corruption(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise StructclipError(f"the model {name} is incomplete or corrupt: {error}") from error


def _read_description(directory: Path, name: str) -> dict[str, Any]:
    description = json.loads((directory / DESCRIPTION_FILE).read_bytes())
    check_format_version(f"the model {name}", description["format_version"], FORMAT_VERSION)
    return description


def _read_kee(
    directory: Path, description: dict[str, Any], backbone: Backbone
) -> tuple[KnowledgeEncoder | None, TriplePacker | None]:
    if description["kee"] is None:
        return None, None
    settings = KeeSettings(**description["kee"])
    weights = migrate_tensors(load_file(directory / "kee/weights.safetensors"), description["format_version"], "kee.")
    tokenizer_json = (directory / "kee/tokenizer.json").read_text(encoding="utf-8")
    kee = KnowledgeEncoder(settings, weights["word_embeddings"], backbone.embedding_dim)
    kee.load_state_dict(weights)
    return kee.eval(), TriplePacker(tokenizer_json, settings.max_triples)


def _save_scorer(scorer: GroundingScorer, backbone: Backbone, directory: Path) -> dict[str, Any]:
    """Write the weights of `scorer`, and return its description."""
    (directory / "grounding").mkdir()
    save_file(scorer.state_dict(), directory / _SCORER_FILE)
    word_tower = scorer.word_encoder.backbone.module
    has_word_tower = word_tower is not backbone.module
    if has_word_tower:
        # The file has only the tensors that differ from the text tower's, which after LoRA are the blocks' matrices.
        trained = backbone.module.state_dict()
        weights = {
            key: _narrow_losslessly(value)
            for key, value in word_tower.state_dict().items()
            if not torch.equal(value.cpu(), trained[key].cpu())
        }
        save_file(weights, directory / _WORD_TOWER_FILE)
    return {"settings": dataclasses.asdict(scorer.settings), "has_word_tower": has_word_tower}


def _narrow_losslessly(tensor: torch.Tensor) -> torch.Tensor:
    """float16 halves the size, and is exact for weights that were released in it, such as OpenAI's."""
    narrow = tensor.half()
    return (narrow if torch.equal(narrow.to(tensor.dtype), tensor) else tensor).contiguous()


def _build_grounding_settings(description: dict[str, Any]) -> GroundingSettings:
    return GroundingSettings(**migrate_settings(description["settings"], "grounding."))


def _read_scorer(directory: Path, description: dict[str, Any], backbone: Backbone) -> GroundingScorer | None:
    if not (grounding := description.get("grounding")):
        return None
    scorer = build_scorer(backbone, _build_grounding_settings(grounding), grounding["has_word_tower"])
    if scorer:
        weights = migrate_tensors(load_file(directory / _SCORER_FILE), description["format_version"], "grounding.")
        if description["format_version"] == 2:
            weights["term_scale"] = torch.tensor(1.0)
            if scorer.head:  # it was trained to give log-likelihood ratios
                weights["head.output_scale"] = torch.tensor(1 / EVIDENCE_SCALE)
        scorer.load_state_dict(weights)
        if grounding["has_word_tower"]:
            word_tower = scorer.word_encoder.backbone.module
            word_tower.load_state_dict(word_tower.state_dict() | load_file(directory / _WORD_TOWER_FILE))
    return scorer
