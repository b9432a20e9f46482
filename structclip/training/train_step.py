"""One optimizer step with gradient caching. Its result doesn't depend on the worker count or the micro-batch size."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from structclip.backbones.devices import to_device
from structclip.backbones.precision import resolve_precision
from structclip.config.settings import Settings
from structclip.data.batch_facts import BatchFacts
from structclip.data.collation import Batch, MicroBatch
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.structure_clip import StructureClip
from structclip.training.distributed_context import DistributedContext
from structclip.training.logits import BatchFeatures
from structclip.training.losses import Loss, get_loss_logit_parameters
from structclip.training.optimizer import build_optimizer, select_trainable_parameters

_MAX_LOG_SCALE = math.log(100)

# The fields of a micro-batch's ImageFeatures and TextFeatures. Each has a leading image or text axis, and the same
# other axes in every micro-batch.
_FeatureTensors = dict[tuple[str, str], Tensor]


class GradCacheTrainStep:
    """Encode the micro-batches, differentiate the global loss at the features, then backpropagate each micro-batch."""

    def __init__(self, model: StructureClip, loss: Loss, settings: Settings) -> None:
        self.model, self.loss = model, loss.to(model.device)
        self.context = DistributedContext()
        self._positive_count = 1 + settings.batch.positives
        # CLIP's bound on the scale. SigLIP has none, and its pretrained scale exceeds it.
        self._max_log_scale = _MAX_LOG_SCALE if get_loss_logit_parameters(model, settings.loss).bias is None else None
        runtime = settings.runtime
        self.precision = resolve_precision(runtime.precision, model.device)
        # Each block with an adapter has a class of its own, and so would be compiled separately.
        should_compile = model.device.type == "cuda" and not settings.lora.enabled
        compiled = should_compile if runtime.compile == "auto" else runtime.compile
        model.backbone.configure_runtime(runtime.checkpoint_activations, compiled)

        self.parameters = select_trainable_parameters(model, loss, settings)
        self.optimizer = build_optimizer(self.parameters, settings)
        self._loss_parameters = [p for p in (*model.get_scoring_parameters(), *loss.parameters()) if p.requires_grad]
        loss_parameters = set(self._loss_parameters)
        encoder_parameters = [p for p in self.parameters.values() if p not in loss_parameters]
        self._encoder: Any = _Encoder(self._encode, encoder_parameters)
        if self.context.world_size > 1 and encoder_parameters:
            # Some architectures have parameters, such as a captioning head's, that no embedding depends on.
            self._encoder = DistributedDataParallel(
                self._encoder,
                gradient_as_bucket_view=True,
                find_unused_parameters=not (model.backbone.shares_prefixes and model.backbone.has_patch_features),
            )

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        """Train on this rank's local `batch`. The losses stay on the device, so that the host doesn't wait for it."""
        losses = self.compute_gradients(batch)
        self.optimizer.step()
        self.optimizer.zero_grad()
        with torch.no_grad():
            self.model.clip.logit_scale.clamp_(0, self._max_log_scale)
        return losses

    def compute_gradients(self, batch: Batch) -> dict[str, Tensor]:
        """Set each parameter's gradient to that of the global batch's loss, and return the loss's terms.

        Every rank computes the whole loss, so its features also get their gradient from the other ranks' examples.
        """
        batch, facts = self._prepare(batch)
        *early_batches, last_batch = batch.micro_batches
        with torch.no_grad():
            outputs = [self._encode(micro_batch) for micro_batch in early_batches]
        with self._gradient_sync_context(not early_batches):
            outputs.append(self._encoder(last_batch))  # keeps its graph, and so runs only once

        gathered = self._gather(batch, outputs)
        leaves = {key: gathered[key].requires_grad_() for key, tensor in outputs[-1].items() if tensor.requires_grad}
        losses = self.loss(self._build_features(batch, gathered, self._positive_count, facts), self.model)
        losses["total"].backward()
        # Equal on all ranks but for a GPU's rounding, which would let the replicas drift apart.
        self.context.average_in_place([p.grad for p in self._loss_parameters if p.grad is not None])

        gradients: list[_FeatureTensors] = [{} for _ in outputs]
        for key, leaf in leaves.items():
            # DDP averages over the ranks, and each rank backpropagates only its local batch.
            gradient = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
            local_gradient = gradient.chunk(self.context.world_size)[self.context.rank] * self.context.world_size
            sizes = [len(output[key]) for output in outputs]
            for index, piece in enumerate(local_gradient[: sum(sizes)].split(sizes)):
                gradients[index][key] = piece
        _backward_cached_gradients(outputs.pop(), gradients.pop())
        for index, micro_batch in enumerate(early_batches if leaves else []):
            with self._gradient_sync_context(index == len(early_batches) - 1):
                output = self._encoder(micro_batch)
            _backward_cached_gradients(output, gradients[index])
        return {name: value.detach() for name, value in losses.items()}

    @torch.no_grad()
    def extract_features(self, batch: Batch, positive_count: int) -> BatchFeatures:
        """Return the global batch's features, without gradients."""
        batch, facts = self._prepare(batch)
        outputs = [self._encode(micro_batch) for micro_batch in batch.micro_batches]
        return self._build_features(batch, self._gather(batch, outputs), positive_count, facts)

    def _prepare(self, batch: Batch) -> tuple[Batch, BatchFacts | None]:
        """Return the local `batch` on the device, and the global batch's facts."""
        facts = None if batch.facts is None else BatchFacts.decode(self.context.all_gather_objects(batch.facts))
        if facts and facts.texts is None:
            batch = batch._replace(micro_batches=[item._replace(texts=None) for item in batch.micro_batches])
        return to_device(batch._replace(facts=None), self.model.device), facts

    def _encode(self, micro_batch: MicroBatch) -> _FeatureTensors:
        with self.autocast():
            sides = {"images": vars(self.model.encode_images(micro_batch.images))}
            if micro_batch.texts is not None:
                sides["texts"] = vars(self.model.encode_texts(micro_batch.texts))
        return {(side, name): t for side, fields in sides.items() for name, t in fields.items() if t is not None}

    def _gather(self, batch: Batch, outputs: Sequence[_FeatureTensors]) -> _FeatureTensors:
        """Concatenate the micro-batches, pad them with zeros to the size of the ids, and gather all ranks'."""
        row_counts = {"images": len(batch.image_ids), "texts": batch.text_ids.numel()}
        gathered = {}
        for key, first in outputs[0].items():
            pieces = [output[key].detach() for output in outputs]
            padding = first.new_zeros(row_counts[key[0]] - sum(map(len, pieces)), *first.shape[1:])
            gathered[key] = self.context.all_gather(torch.cat([*pieces, padding]))
        return gathered

    def _build_features(
        self, batch: Batch, tensors: _FeatureTensors, positive_count: int, facts: BatchFacts | None
    ) -> BatchFeatures:
        images, texts = ({name: t for (s, name), t in tensors.items() if s == side} for side in ("images", "texts"))
        image_ids, text_ids = self.context.all_gather(batch.image_ids), self.context.all_gather(batch.text_ids)
        text_features = TextFeatures(texts.get("embeddings", images["embeddings"][:0]), facts.texts if facts else None)
        image_facts = facts.images if facts else None
        return BatchFeatures(ImageFeatures(**images), text_features, image_ids, text_ids, positive_count, image_facts)

    def _gradient_sync_context(self, is_last_backward: bool) -> contextlib.AbstractContextManager[None]:
        """Ranks exchange gradients once a step, during its last backward pass."""
        is_distributed = isinstance(self._encoder, DistributedDataParallel)
        return self._encoder.no_sync() if is_distributed and not is_last_backward else contextlib.nullcontext()


class _Encoder(nn.Module):
    """What DDP wraps: only the trained parameters of the encoders, and none of the model's large buffers."""

    def __init__(self, encode: Callable[[MicroBatch], _FeatureTensors], parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self._encode = encode
        self.trained_parameters = nn.ParameterList(parameters)

    def forward(self, micro_batch: MicroBatch) -> _FeatureTensors:
        return self._encode(micro_batch)


def _backward_cached_gradients(outputs: _FeatureTensors, gradients: _FeatureTensors) -> None:
    if gradients:
        torch.autograd.backward([outputs[key] for key in gradients], list(gradients.values()))
