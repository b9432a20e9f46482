"""Every recipe on the devices and in the precisions that this machine may lack."""

import contextlib
import math

import pytest
import torch
from PIL import Image

import structclip
from structclip.config.loading import list_recipes, load_settings
from structclip.data.feature_cache import FeatureCache
from structclip.errors import StructclipError
from structclip.inference.embedding import cache_shard_features
from structclip.inference.loading import build_model
from structclip.storage import StoragePath
from structclip.training.compilation import should_compile
from tests.training.simulated_cuda import simulate_cuda
from tests.training.test_train_step import GROUNDED, assert_same, build_step, compute_gradients, needs_gpu

TWO_STEPS = ("train.max_steps=2", "train.validations=1", "train.selection=trained", "train.held_out=0.01")
CAPTIONS = ["two red circles above a blue square", "a circle on the left or a square, without a triangle"]


@pytest.mark.parametrize("device", ["cpu", "simulated", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("recipe", list_recipes())
def test_a_recipe_trains_saves_and_scores(
    tiny_overrides, train_in_process, prepared, tmp_path, recipe, precision, device
):
    settings = load_settings(recipe, [*tiny_overrides, *TWO_STEPS, f"runtime.precision={precision}"])
    image = Image.radial_gradient("L").convert("RGB").resize((48, 32))
    with simulate_cuda() if device == "simulated" else contextlib.nullcontext():
        device = "cpu" if device == "cpu" else "cuda"
        metrics = train_in_process(settings, prepared, tmp_path, device=device).get_latest_metrics()
        scores = structclip.load(tmp_path, device).score(image, CAPTIONS)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1
    assert all(map(math.isfinite, metrics.values())) and metrics["gradient_norm"] > 0
    assert metrics["memory/peak_host_gb"] > 0.1 and ("memory/peak_gpu_gb" in metrics) == (device == "cuda")
    torch.testing.assert_close(scores, structclip.load(tmp_path, "cpu").score(image, CAPTIONS), rtol=0, atol=2e-3)


def test_a_simulated_gpu_gives_the_gradients_of_a_cpu(tiny_settings, splits):
    settings = tiny_settings(*GROUNDED, "runtime.chunk_images=3")
    with simulate_cuda():
        actual = compute_gradients(settings, splits.train, device="cuda")
    assert_same(actual, compute_gradients(settings, splits.train))


@pytest.mark.parametrize("device", ["simulated", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("change", ["train.lock_image=true", "train.lock_image=false", "train.max_gradient_norm=1"])
def test_the_default_step_never_makes_the_host_wait(tiny_settings, splits, tmp_path, device, change):
    settings = tiny_settings("runtime.precision=bf16", change)
    cache = None
    if settings.train.lock_image:
        cache = FeatureCache(StoragePath.from_uri(tmp_path))
        cache = cache_shard_features(build_model(settings), splits.train.shards, cache, "fp32", 32)
    with simulate_cuda() if device == "simulated" else contextlib.nullcontext({}) as syncs:
        step, batch = build_step(settings, splits.train, device="cuda", feature_cache=cache)
        step(batch)
        syncs.clear()
        with raise_on_sync() if device == "cuda" else contextlib.nullcontext():
            metrics = step(batch)
        assert not syncs and metrics["loss/phrases"].item() > 0


@contextlib.contextmanager
def raise_on_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_without_a_compiler_a_run_on_a_gpu_is_not_compiled(tiny_settings, monkeypatch, caplog):
    def fail_to_compile(_):
        raise RuntimeError("Failed to find C compiler")

    with simulate_cuda():
        device = torch.device("cuda")
        monkeypatch.setattr(torch, "compile", lambda function: function)
        assert [should_compile(tiny_settings(), device, count) for count in (400, 10**5)] == [False, True]
        monkeypatch.setattr(torch, "compile", fail_to_compile)
        assert not should_compile(tiny_settings(), device, 10**5) and "Failed to find C compiler" in caplog.text
        with pytest.raises(StructclipError, match=r"runtime\.compile=true.*C compiler"):
            should_compile(tiny_settings("runtime.compile=true"), device, 1)
