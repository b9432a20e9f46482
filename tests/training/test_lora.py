import itertools

import pytest
import torch
from safetensors.torch import load_file

import structclip
from structclip.backbones.lora import merge_adapters
from structclip.data.loader import iter_local_batches
from structclip.errors import StructclipError
from structclip.inference.loading import build_model
from structclip.storage import StoragePath
from structclip.training.checkpoints import CheckpointManager
from structclip.training.weight_averaging import WeightAverager, copy_weights

TOWERS_ONLY = ("kee.weight=0", "grounding.enabled=false")
BOTH_RANKS = ("lora.image_rank=2", "lora.text_rank=3")
TWO_STEPS = ("train.max_steps=2", "train.validations=1", "train.selection=trained", "runtime.checkpoint_seconds=0")
PIXELS = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def compute_features(model):
    return (*model.backbone.encode_images(PIXELS, with_patches=True), model.encode_text(["a red book", "a horse"]))


@pytest.mark.parametrize("clip_fixture", ["tiny_clip", "transformers_siglip"])
@torch.no_grad()
def test_every_pass_sees_the_adapters_and_averaging_scales_the_merged_update(tiny_settings, request, clip_fixture):
    changes = [*TOWERS_ONLY, f"clip={request.getfixturevalue(clip_fixture)}"]
    original, trained, averaged = (build_model(tiny_settings(*changes, *ranks)) for ranks in ((), *[BOTH_RANKS] * 2))
    torch.testing.assert_close(compute_features(trained), compute_features(original))

    def get_adapters(model):
        return {name: parameter for name, parameter in model.network.named_parameters() if ".lora_" in name}

    torch.manual_seed(0)
    for parameter in get_adapters(trained).values():
        parameter.normal_(std=0.05)
    groups = averaged.network.list_parameter_groups(tiny_settings(*changes, *BOTH_RANKS))
    WeightAverager(get_adapters(averaged), groups, 0.25).load_average(copy_weights(get_adapters(trained)))
    unmerged_features = compute_features(trained)
    for model in (trained, averaged):
        merge_adapters(model.backbone.module)
    torch.testing.assert_close(compute_features(trained), unmerged_features)

    start, end = (model.network.state_dict() for model in (original, trained))
    torch.testing.assert_close(averaged.network.state_dict(), {key: start[key].lerp(end[key], 0.25) for key in start})
    changed = {key for key in start if not torch.equal(start[key], end[key])}
    assert changed == {key for key in start if "blocks." in key and start[key].ndim == 2}


@pytest.mark.parametrize("tower", ["image", "text"])
def test_a_resumed_run_saves_one_towers_low_rank_update(
    tiny_settings, tiny_clip, train_in_process, prepared, tmp_path, tower
):
    def fail_after_one_step(*arguments):
        yield from itertools.islice(iter_local_batches(*arguments), 1)
        raise ConnectionError

    lock_text = f"train.lock_text={tower == 'image'}"
    settings = tiny_settings(*TWO_STEPS, f"lora.{tower}_rank=2", lock_text, "runtime.checkpoint_activations=true")
    train_in_process(settings, prepared, tmp_path / "unbroken")
    with pytest.raises(ConnectionError):
        train_in_process(settings, prepared, tmp_path / "resumed", iter_batches=fail_after_one_step)
    train_in_process(settings, prepared, tmp_path / "resumed")

    model, original = structclip.load(tmp_path / "resumed"), structclip.load(tiny_clip)
    start, end = original.backbone.module.state_dict(), model.backbone.module.state_dict()
    torch.testing.assert_close(end, load_file(tmp_path / "unbroken/model/open_clip_model.safetensors"), rtol=0, atol=0)
    updates = {key: end[key] - start[key] for key in start if key != "logit_scale" and (end[key] != start[key]).any()}
    assert len(updates) == 8 and all(key.startswith("visual.") == (tower == "image") for key in updates)
    assert {torch.linalg.matrix_rank(update, rtol=1e-3).item() for update in updates.values()} == {2}
    assert (model.image_fingerprint == original.image_fingerprint) == (tower == "text")
    word_tower = model.network.grounding.word_encoder.backbone.module.state_dict()
    assert all(torch.equal(start[key], value) for key, value in word_tower.items() if not key.startswith("visual."))
    checkpoint = CheckpointManager(StoragePath.from_uri(tmp_path / "resumed/checkpoints")).load_latest()
    assert all(".lora_" in name or "logit_" in name for name in checkpoint.weights if name.startswith("clip."))


def test_a_tower_without_blocks_is_refused(tiny_settings, make_clip):
    resnet = make_clip(vision_cfg={"image_size": 32, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None})
    with pytest.raises(StructclipError, match="image tower has no Transformer blocks"):
        build_model(tiny_settings(*TOWERS_ONLY, f"clip={resnet}", "lora.image_rank=2"))
