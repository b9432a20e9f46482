import pytest
import torch
from PIL import Image
from torch.nn import functional as F

import structclip
from structclip.backbones.siglip import SiglipBackbone

PIXELS = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def tiny_siglip(make_clip):
    vision = {
        "image_size": 32,
        "timm_model_name": "vit_base_patch16_siglip_224",
        "timm_pool": "map",
        "timm_proj": "none",
    }
    vision["timm_model_kwargs"] = {"img_size": 32, "embed_dim": 32, "depth": 1, "num_heads": 2}
    text = {"context_length": 16, "width": 32, "heads": 2, "layers": 1, "no_causal_mask": True, "pool_type": "last"}
    return make_clip(custom_text=True, init_logit_bias=-10, vision_cfg=vision, text_cfg=text)


@torch.no_grad()
def test_a_siglip_patch_is_the_pooled_embedding_of_that_patch_alone(tiny_siglip):
    backbone = structclip.load(tiny_siglip, "cpu").backbone
    assert isinstance(backbone, SiglipBackbone) and backbone.patch_grid_size == (2, 2)
    embeddings, patches = backbone.encode_images(PIXELS, with_patches=True)
    torch.testing.assert_close(embeddings, backbone.encode_images(PIXELS)[0])
    trunk = backbone.module.visual.trunk
    tokens = trunk.forward_features(backbone.normalize_pixels(PIXELS).permute(0, 3, 1, 2))
    expected = F.normalize(trunk.forward_head(tokens.reshape(8, 1, -1)), dim=-1)
    torch.testing.assert_close(patches, expected.view_as(patches))


def test_siglip_is_scored_with_grounding(tiny_siglip):
    image, captions = Image.fromarray(PIXELS[0].numpy()), ["a cup above a vase", ""]
    grounded, cosines = (
        structclip.load(tiny_siglip, scoring=name).score(image, captions) for name in ("grounded", "global")
    )
    assert ((grounded - cosines).abs() > 1e-5).tolist() == [True, False]
