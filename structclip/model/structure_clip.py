"""CLIP with KEE, e_text = z + weight * e_KE, and with grounded scoring."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from structclip.backbones.base import Backbone
from structclip.backbones.parameter_groups import ParameterGroup, list_backbone_groups
from structclip.config.settings import Settings
from structclip.inputs.images import ImageInputs
from structclip.inputs.text_packing import PackedTexts
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.grounding import GroundingScorer
from structclip.model.kee import KnowledgeEncoder
from structclip.model.similarity import compute_similarity


class StructureClip(nn.Module):
    """The backbone's parameters are named `clip.*`, KEE's `kee.*`, and the scorer's `grounding.*`."""

    def __init__(
        self, backbone: Backbone, kee: KnowledgeEncoder | None, grounding: GroundingScorer | None = None
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.clip = backbone.module
        self.kee = kee
        self.grounding = grounding

    @property
    def device(self) -> torch.device:
        return self.clip.logit_scale.device

    @property
    def uses_patches(self) -> bool:
        """Whether `compute_similarity` reads the images' patch features."""
        return self.grounding is not None

    def encode_images(self, images: ImageInputs) -> ImageFeatures:
        """Run the image tower on `images.pixels`, or else return the cached features."""
        if images.pixels is None:
            return ImageFeatures(images.embeddings, images.patches)
        embeddings, patches = self.backbone.encode_images(images.pixels, self.uses_patches)
        return ImageFeatures(embeddings, None if patches is None else patches.detach().half())

    def encode_texts(self, texts: PackedTexts) -> TextFeatures:
        embeddings = self.backbone.encode_texts(texts.tokens)
        if self.kee is not None:
            knowledge = self.kee(texts.graphs, self.backbone.run_blocks)
            embeddings = F.normalize(embeddings + self.kee.settings.weight * knowledge, dim=-1)
        return TextFeatures(embeddings)

    def compute_similarity(self, images: ImageFeatures, texts: TextFeatures, paired: bool = False) -> Tensor:
        """Call `compute_similarity` with this model's scoring parameters."""
        return compute_similarity(images, texts, paired, self.grounding)

    def list_parameter_groups(self, settings: Settings) -> list[ParameterGroup]:
        """Return the parameters that `settings` train."""
        groups = list_backbone_groups(self.clip, settings)
        if self.kee and not settings.train.lock_kee:
            groups.append(ParameterGroup(list(self.kee.parameters()), settings.train.kee_learning_rate))
        return [*groups, self.grounding.get_parameter_group()] if self.grounding else groups
