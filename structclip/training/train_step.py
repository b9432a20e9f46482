"""One optimizer step with gradient caching. The encoders' gradients don't depend on how the batch is divided."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from structclip.backbones.devices import to_device
from structclip.backbones.parameter_groups import ParameterGroup
from structclip.backbones.precision import autocast, resolve_precision
from structclip.config.settings import Settings
from structclip.data.collation import Batch, MicroBatch
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.structure_clip import StructureClip
from structclip.training.distributed_context import DistributedContext
from structclip.training.logits import BatchFeatures
from structclip.training.losses import Loss, get_loss_logit_parameters
from structclip.training.optimizer import build_optimizer
from structclip.training.phrase_loss import PhraseLoss

if TYPE_CHECKING:
    from structclip.data.phrase_labels import Vocabulary

_MAX_LOG_SCALE = math.log(100)

# The fields of a micro-batch's ImageFeatures and TextFeatures. Each has a leading image or text axis, and the same
# other axes in every micro-batch.
_FeatureTensors = dict[tuple[str, str], Tensor]
_EMBEDDINGS, _PATCHES = ("images", "embeddings"), ("images", "patches")


class GradCacheTrainStep:
    """Encode the micro-batches, differentiate the global loss at the features, then backpropagate each micro-batch."""

    def __init__(
        self,
        model: StructureClip,
        loss: Loss,
        settings: Settings,
        vocabulary: Vocabulary | None = None,
        compiled: bool = False,
    ) -> None:
        self.model, self.loss = model, loss.to(model.device)
        self._phrase_loss = PhraseLoss(model.grounding, vocabulary) if model.grounding and vocabulary else None
        model.backbone.configure_runtime(settings.runtime.checkpoint_activations, compiled)
        self.context = DistributedContext()
        self._positive_count, self._max_gradient_norm = 1 + settings.batch.positives, settings.train.max_gradient_norm
        # CLIP's bound on the scale. SigLIP has none, and its pretrained scale exceeds it.
        self._max_log_scale = _MAX_LOG_SCALE if get_loss_logit_parameters(model, settings.loss).bias is None else None
        self.precision = resolve_precision(settings.runtime.precision, model.device)
        loss_group = ParameterGroup(list(loss.parameters()), settings.train.kee_learning_rate, in_encoder=False)
        self.groups = [*model.list_parameter_groups(settings), loss_group]
        trained = {parameter for group in self.groups for parameter in group.parameters}
        named = [*model.named_parameters(), *loss.named_parameters(prefix="loss")]
        for _, parameter in named:
            parameter.requires_grad_(parameter in trained)
        self.parameters = {name: parameter for name, parameter in named if parameter in trained}
        self.optimizer = build_optimizer(self.groups, self.parameters, settings.train.weight_decay)
        self._loss_parameters = [p for group in self.groups if not group.in_encoder for p in group.parameters]
        encoder_parameters = [p for group in self.groups if group.in_encoder for p in group.parameters]
        self._encoder: Any = _Encoder(self._encode, encoder_parameters)
        if self.context.world_size > 1 and encoder_parameters:
            # Some architectures have parameters, such as a captioning head's, that no embedding depends on.
            self._encoder = DistributedDataParallel(
                self._encoder,
                gradient_as_bucket_view=True,
                find_unused_parameters=not (model.backbone.shares_prefixes and model.backbone.has_patch_features),
            )

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        """Train on this rank's local `batch`. The metrics stay on the device, so that the host doesn't wait for it."""
        metrics = {f"loss/{name}": value for name, value in self.compute_gradients(batch).items()}
        parameters = [parameter for parameter in self.parameters.values() if parameter.grad is not None]
        metrics["gradient_norm"] = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        if self._max_gradient_norm:
            nn.utils.clip_grads_with_norm_(parameters, self._max_gradient_norm, metrics["gradient_norm"])
        self.optimizer.step()
        self.optimizer.zero_grad()
        with torch.no_grad():
            self.model.clip.logit_scale.clamp_(0, self._max_log_scale)
        return metrics

    def compute_gradients(self, batch: Batch) -> dict[str, Tensor]:
        """Set each parameter's gradient to that of the global batch's loss, and return the loss's terms.

        Every rank computes the whole loss, so its features also get their gradient from the other ranks' examples.
        Only the phrase loss is the mean of one loss for each rank.
        """
        batch = to_device(batch, self.model.device)
        *early_batches, last_batch = batch.micro_batches
        with torch.no_grad():
            outputs = [self._encode(micro_batch) for micro_batch in early_batches]
        with self._gradient_sync_context(not early_batches):
            outputs.append(self._encoder(last_batch))  # keeps its graph, and so runs only once

        gathered = self._gather(batch, outputs)
        leaves = {key: tensor.requires_grad_() for key, tensor in gathered.items() if outputs[-1][key].requires_grad}
        losses = self._compute_losses(batch, gathered, outputs)
        losses["total"].backward()
        losses = {name: value.detach().clone() for name, value in losses.items()}
        # The phrase loss differs between the ranks. The rest differs by a GPU's rounding, which would accumulate.
        loss_gradients = [p.grad for p in self._loss_parameters if p.grad is not None]
        self.context.average_in_place([*loss_gradients, *losses.values()])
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
        return losses

    def _compute_losses(
        self, batch: Batch, gathered: _FeatureTensors, outputs: Sequence[_FeatureTensors]
    ) -> dict[str, Tensor]:
        losses = {}
        if ("texts", "embeddings") in gathered:
            images, texts = ImageFeatures(gathered[_EMBEDDINGS]), TextFeatures(gathered["texts", "embeddings"])
            image_ids, text_ids = map(self.context.all_gather, (batch.image_ids, batch.text_ids))
            losses = self.loss(BatchFeatures(images, texts, image_ids, text_ids, self._positive_count), self.model)
        if self._phrase_loss and batch.labels:
            local = (torch.cat([output[key].detach() for output in outputs]) for key in (_EMBEDDINGS, _PATCHES))
            phrases = self._phrase_loss(ImageFeatures(*local), batch.labels)
            losses |= {"phrases": phrases, "total": losses.get("total", 0) + phrases}
        return losses

    def _encode(self, micro_batch: MicroBatch) -> _FeatureTensors:
        with autocast(self.precision, self.model.device):
            sides = {"images": vars(self.model.encode_images(micro_batch.images))}
            if micro_batch.texts is not None:
                sides["texts"] = vars(self.model.encode_texts(micro_batch.texts))
        return {(side, name): t for side, fields in sides.items() for name, t in fields.items() if t is not None}

    def _gather(self, batch: Batch, outputs: Sequence[_FeatureTensors]) -> _FeatureTensors:
        """Concatenate the micro-batches' embeddings, pad them with zeros to the size of the ids, and gather them."""
        row_counts = {"images": len(batch.image_ids), "texts": batch.text_ids.numel()}
        gathered = {}
        for key, first in outputs[0].items():
            if key != _PATCHES:
                pieces = [output[key].detach() for output in outputs]
                padding = first.new_zeros(row_counts[key[0]] - sum(map(len, pieces)), *first.shape[1:])
                gathered[key] = self.context.all_gather(torch.cat([*pieces, padding]))
        return gathered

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
