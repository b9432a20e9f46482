"""Choose the backbone class for a model."""

from __future__ import annotations

from structclip.backbones.base import Backbone
from structclip.backbones.clip import ClipBackbone
from structclip.backbones.siglip import SiglipBackbone
from structclip.backbones.spec import BackboneSpec

BACKBONE_CLASSES: tuple[type[Backbone], ...] = (SiglipBackbone, ClipBackbone, Backbone)


def load_backbone(spec: BackboneSpec) -> Backbone:
    """Load the pretrained weights of `spec` into the first class that supports its architecture."""
    module = spec.load_module()
    return next(candidate for candidate in BACKBONE_CLASSES if candidate.supports(module))(spec, module)
