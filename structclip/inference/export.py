"""Write a model in the formats of other libraries."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path

from structclip.errors import StructclipError
from structclip.inference.model import InferenceModel
from structclip.inference.serialization import save_towers
from structclip.inference.transformers_export import get_model_class_name, save_for_transformers
from structclip.storage import StoragePath, create_temp_directory

_SAMPLE_CAPTIONS = (
    "an astronaut riding a horse",
    "a red dress and a blue book",
    "black and white cows sit in a pile of yellow hay",
    "a small dog under a wooden table",
    "two children throwing a ball to a woman on the beach",
)


def export_model(model: InferenceModel, output_directory: StoragePath, formats: Collection[str]) -> Iterator[str]:
    """Write `model`, which is on the CPU, to a subdirectory of `output_directory` for each of `formats`.

    Yields a line for each library: how it loads the export, or why it can't. An unsupported format is left out.
    """
    exporters = {"open_clip": _export_open_clip, "transformers": _export_transformers, "onnx": _export_onnx}
    for name in filter(formats.__contains__, exporters):
        temp_directory, target = create_temp_directory() / name, output_directory / name
        try:
            instructions = exporters[name](model, temp_directory, target)
        except StructclipError as error:
            instructions = {name: f"not written, since {error}"}
        else:
            StoragePath.from_uri(temp_directory).copy_to(target)
        StoragePath.from_uri(temp_directory).delete()
        yield from (f"{library + ':':<23}{text}" for library, text in instructions.items())


def measure_kee_effect(model: InferenceModel) -> float:
    """Return the mean cosine between sample captions' embeddings with and without KEE."""
    return (
        (model.encode_text(_SAMPLE_CAPTIONS) * model.without_kee().encode_text(_SAMPLE_CAPTIONS)).sum(1).mean().item()
    )


def _export_open_clip(model: InferenceModel, directory: Path, target: StoragePath) -> dict[str, str]:
    save_towers(model.backbone, directory)
    return {"open_clip": f'open_clip.create_model_and_transforms("local-dir:{target}")'}


def _export_transformers(model: InferenceModel, directory: Path, target: StoragePath) -> dict[str, str]:
    if not (class_name := get_model_class_name(model.backbone)):
        raise StructclipError("neither CLIPModel nor SiglipModel has this architecture")
    save_for_transformers(model.backbone, directory)
    return {
        "transformers": f'{class_name}.from_pretrained("{target}"), and AutoProcessor likewise',
        "sentence-transformers": f'SentenceTransformer("{target}")',
    }


def _export_onnx(model: InferenceModel, directory: Path, target: StoragePath) -> dict[str, str]:
    from structclip.inference.onnx_export import save_onnx

    difference = save_onnx(model, directory, [*_SAMPLE_CAPTIONS, "hello"])  # the last has no triple
    graphs = ", ".join(sorted(file.name for file in directory.glob("*.onnx")))
    return {"onnx": f"{graphs} in {target}; in ONNX Runtime, they differ from the model by {difference:.0e}"}
