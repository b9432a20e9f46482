"""Write both towers and KEE as ONNX graphs with a dynamic batch size, and check them in ONNX Runtime."""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from structclip.backbones.blocks import BlockRunner
from structclip.errors import StructclipError
from structclip.inference.model import InferenceModel
from structclip.inference.transformers_export import build_transformers_tokenizer, get_model_class_name
from structclip.inputs.triple_packing import TOKENS_PER_PART, TriplePacker
from structclip.model.kee import KnowledgeEncoder

TOLERANCE = 1e-4
_OPSET_VERSION = 18


def save_onnx(model: InferenceModel, directory: Path, captions: Sequence[str]) -> float:
    """Write the graphs of `model`, which is on the CPU, and the files that describe their inputs.

    Returns the largest difference from the embeddings of `model`, on 3 or more `captions` and as many random images.
    Raises a StructclipError if torch can't export the architecture, or if the difference exceeds `TOLERANCE`.
    """
    directory.mkdir(parents=True)
    backbone, kee, triple_packer = model.backbone, model.network.kee, model.text_packer.triples
    noise = np.random.default_rng(0).integers(256, size=(len(captions), 16, 16, 3), dtype=np.uint8)
    images = [Image.fromarray(pixels) for pixels in noise]
    pixels = torch.from_numpy(np.stack([backbone.preprocess(image) for image in images]))
    pixel_values = backbone.normalize_pixels(pixels).permute(0, 3, 1, 2).contiguous()
    input_ids = backbone.tokenizer.open_clip(list(captions))
    description = {"image": backbone.spec.preprocess, "context_length": backbone.tokenizer.context_length}

    image_embeddings = _export_graph(
        _Tower(backbone.module, "encode_image"), {"pixel_values": pixel_values}, directory / "image.onnx"
    )
    text_embeddings = _export_graph(
        _Tower(backbone.module, "encode_text"), {"input_ids": input_ids}, directory / "text.onnx"
    )
    if kee and triple_packer:
        triple_ids = _build_triple_ids(triple_packer, [graph.triples for graph in model.parser.parse(list(captions))])
        inputs = {"text_embeddings": text_embeddings, "triple_ids": triple_ids}
        text_embeddings = _export_graph(_PaddedKee(kee), inputs, directory / "kee.onnx")
        (directory / "kee_tokenizer.json").write_text(triple_packer.tokenizer_json, encoding="utf-8")
        model.parser.save(directory / "parser")
        description |= {"max_triples": triple_packer.max_triples, "tokens_per_part": TOKENS_PER_PART}
    if get_model_class_name(backbone):
        _save_tokenizer(build_transformers_tokenizer(backbone), directory / "tokenizer.json")
    (directory / "inputs.json").write_text(json.dumps(description, indent=1))

    differences = [image_embeddings - model.encode_image(images), text_embeddings - model.encode_text(captions)]
    difference = torch.cat(differences).abs().max().item()
    if not difference <= TOLERANCE:
        raise StructclipError(f"the graphs' embeddings differ from the model's by {difference:.1e}")
    return difference


def _export_graph(module: nn.Module, inputs: Mapping[str, Tensor], file: Path) -> Tensor:
    """Trace `module` on two rows of `inputs`, and return what ONNX Runtime computes from `file` for all rows."""
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    batch = torch.export.Dim("batch")
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                module.eval(),
                tuple(tensor[:2] for tensor in inputs.values()),
                input_names=list(inputs),
                output_names=["embeddings"],
                dynamic_shapes=[{0: batch} for _ in inputs],
                opset_version=_OPSET_VERSION,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise StructclipError(f"torch cannot export {file.name}: {cause}") from error
    program.save(file)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})[0])


def _save_tokenizer(tokenizer: Any, file: Path) -> None:
    """Write a file for the tokenizers library that pads and truncates to the context. A slow tokenizer has none."""
    if tokenizer.is_fast:
        backend, length = tokenizer.backend_tokenizer, tokenizer.model_max_length
        backend.enable_truncation(length)
        backend.enable_padding(length=length, pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
        backend.save(str(file))


def _build_triple_ids(packer: TriplePacker, graphs: Sequence[Sequence[Sequence[str]]]) -> Tensor:
    """Return [graphs, max_triples, 3, TOKENS_PER_PART]. A graph that is packed alone starts its only row."""
    return torch.from_numpy(np.stack([packer([triples]).token_ids[0, : packer.max_triples] for triples in graphs]))


class _Tower(nn.Module):
    def __init__(self, clip: nn.Module, method_name: str) -> None:
        super().__init__()
        self.clip, self._method_name = clip, method_name

    def forward(self, inputs: Tensor) -> Tensor:
        return getattr(self.clip, self._method_name)(inputs, normalize=True)


class _PaddedKee(nn.Module):
    """KEE on one row for each text, where a triple of zeros is padding. It returns e_text = z + weight * e_KE."""

    def __init__(self, kee: KnowledgeEncoder) -> None:
        super().__init__()
        self.kee = kee

    def forward(self, text_embeddings: Tensor, triple_ids: Tensor) -> Tensor:
        kee, is_token = self.kee, (triple_ids != 0).float()[..., None]
        parts = (F.embedding(triple_ids, kee.word_embeddings) * is_token).sum(3) / is_token.sum(3).clamp(min=1)
        is_triple = is_token.sum((2, 3)).clamp(max=1)
        # Padding attends to padding, so that no row of the mask is empty.
        states = kee.encode_triples(parts, (is_triple == is_triple.transpose(1, 2))[:, None], BlockRunner())
        knowledge = kee.project((states * is_triple).sum(1) / is_triple.sum(1).clamp(min=1))
        return F.normalize(text_embeddings + kee.settings.weight * knowledge, dim=-1)
