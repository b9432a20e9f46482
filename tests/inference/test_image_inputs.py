import io

import numpy as np
import pytest
import torch
from PIL import Image

import structclip
from structclip.errors import StructclipError

PIXELS = np.random.default_rng(0).integers(0, 255, (40, 50, 3), np.uint8)


@pytest.fixture(scope="module")
def model(tiny_clip):
    return structclip.load(tiny_clip, "cpu")


def encode_png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def test_bytes_and_arrays_embed_as_the_pil_image_does(model):
    data, opaque = encode_png(PIXELS), np.dstack([PIXELS, np.full((40, 50), 255, np.uint8)])
    forms = [data, bytearray(data), memoryview(data), PIXELS, opaque, torch.tensor(PIXELS)]
    expected = model.encode_image(Image.fromarray(PIXELS))
    for form in forms:
        torch.testing.assert_close(model.encode_image(form), expected)
        assert model.score(form, ["a", "b"]).shape == (2,)
    torch.testing.assert_close(model.encode_image(iter(forms)), expected.expand(len(forms), -1))
    torch.testing.assert_close(model.encode_image(np.stack([PIXELS] * 2)), expected.expand(2, -1))
    torch.testing.assert_close(model.encode_image(PIXELS[..., :1]), model.encode_image(encode_png(PIXELS[..., 0])))


def test_batch_size_bounds_each_forward_pass_and_changes_no_score(model):
    images, captions, sizes = [PIXELS[start:] for start in range(5)], ["a cat", "a dog", "a cow"], []
    expected = model.score(images, captions)
    clip = model.backbone.module
    with (
        clip.visual.ln_post.register_forward_hook(lambda module, inputs, output: sizes.append(len(output))),
        clip.ln_final.register_forward_hook(lambda module, inputs, output: sizes.append(len(output))),
    ):
        torch.testing.assert_close(model.score(images, captions, batch_size=2), expected)
    assert sizes == [2, 2, 1, 2, 1]
    with pytest.raises(StructclipError, match="batch_size must be a positive integer, not 0"):
        model.score(images, captions, batch_size=0)


def test_a_bad_input_is_named_by_its_index_and_path(model, tmp_path):
    (tmp_path / "truncated.png").write_bytes(encode_png(PIXELS)[:200])
    with Image.open(tmp_path / "truncated.png") as opened:
        for image, expected in [
            (tmp_path / "missing.png", r"/.*missing\.png: image not found"),
            (opened, r"/.*truncated\.png: broken image"),
            (b"text", "not an image"),
            (PIXELS / 255, "an array must be uint8 .* not float64"),
            (PIXELS.transpose(2, 0, 1), r"an array must be .* \[3, 40, 50\]"),
            (None, "expected a path, .* not NoneType"),
        ]:
            with pytest.raises(StructclipError, match=rf"^images\[3\]: {expected}"):
                model.encode_image([PIXELS] * 3 + [image], batch_size=2)
    with pytest.raises(StructclipError, match=r"captions\[1\] must be a string, not float"):
        model.encode_text(["a cat", float("nan")])
