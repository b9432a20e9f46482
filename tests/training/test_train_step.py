import dataclasses
import pickle
import subprocess
import sys

import open_clip
import pytest
import torch
from torch.nn import functional as F

from structclip.backbones.devices import to_device
from structclip.data.loader import BatchLoader
from structclip.data.phrase_labels import build_vocabulary
from structclip.data.sampler import DeterministicBatchSampler
from structclip.inference.loading import build_model
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.training.logits import BatchFeatures
from structclip.training.losses import StructureClipLoss, build_loss
from structclip.training.optimizer import compute_lr_multiplier
from structclip.training.train_step import GradCacheTrainStep

BOTH_TOWERS = ("train.lock_image=false", "kee.output=normalised", "grounding.enabled=false")
GROUNDED = (*BOTH_TOWERS, "grounding.enabled=true")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


class LossWithParameter(StructureClipLoss):
    def __init__(self, settings):
        super().__init__(settings)
        self.factor = torch.nn.Parameter(torch.tensor(2.0))

    def forward(self, batch, model):
        return {"total": self.factor * super().forward(batch, model)["total"]}


def load_first_batch(settings, subset, pack_texts, image_count=None, **options):
    indices = DeterministicBatchSampler(subset, settings).get_batch_indices(0)
    indices = indices._replace(image_indices=indices.image_indices[:image_count])
    loader = BatchLoader(subset, settings.batch, 0, pack_texts, settings.runtime.chunk_images, **options)
    return next(loader.load_batches([indices]))


def build_step(settings, subset, image_count=None, has_loss_parameter=False, device="cpu", **options):
    """Return a training step and this rank's first batch."""
    model = build_model(settings)
    loss = LossWithParameter(settings.loss) if has_loss_parameter else build_loss(settings)
    vocabulary = build_vocabulary(subset) if model.network.grounding else None
    step = GradCacheTrainStep(model.network.to(device), loss, settings, vocabulary, settings.runtime.compile is True)
    options |= {"rank": step.context.rank, "world_size": step.context.world_size}
    options |= {"vocabulary": vocabulary, "with_patches": model.network.uses_patches}
    return step, load_first_batch(settings, subset, model.text_packer, image_count, **options)


def compute_gradients(*arguments, **options):
    step, batch = build_step(*arguments, **options)
    total = step.compute_gradients(batch)["total"]
    return {"loss": total.cpu(), **{name: p.grad.cpu() for name, p in step.parameters.items() if p.grad is not None}}


@pytest.fixture(scope="module")
def plain_gradients(tiny_settings, splits):
    """open_clip's own towers on text padded to 77, and ordinary backpropagation."""
    settings = tiny_settings(*BOTH_TOWERS)
    model = build_model(settings)
    network, padding = model.network, dataclasses.replace(model.text_packer, share_prefixes=False)
    batch = to_device(load_first_batch(settings, splits.train, padding), network.device)
    (((pixels, *_), texts),) = batch.micro_batches
    mean, std = (torch.tensor(values) for values in (open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD))
    images = network.clip.encode_image(((pixels / 255 - mean) / std).permute(0, 3, 1, 2), normalize=True)
    knowledge = network.kee(texts.graphs, lambda blocks, x, mask, _: network.kee.transformer(x, mask))
    e_text = F.normalize(network.clip.encode_text(texts.tokens, normalize=True) + 0.2 * knowledge, dim=-1)
    e_text = F.pad(e_text.view(len(images), -1), (0, 0, 0, 8 - len(images))).view(batch.text_ids.numel(), -1)
    images = ImageFeatures(F.pad(images, (0, 0, 0, 8 - len(images))))
    features = BatchFeatures(images, TextFeatures(e_text), *batch[1:3], 1 + settings.batch.positives)
    loss = build_loss(settings)(features, network)["total"]
    loss.backward()
    return {"loss": loss.detach(), **{name: parameter.grad for name, parameter in network.named_parameters()}}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert (actual[name] - value).norm() <= 1e-4 * value.norm() + 1e-6, name


@on_each_device
@pytest.mark.parametrize(
    "change",
    [
        "runtime.chunk_images=64",
        "runtime.chunk_images=3",
        "runtime.checkpoint_activations=true",
        pytest.param("runtime.compile=true", marks=pytest.mark.compile),
    ],
)
def test_fast_paths_give_the_plain_loss_and_gradients(tiny_settings, splits, plain_gradients, change, device):
    assert_same(compute_gradients(tiny_settings(*BOTH_TOWERS, change), splits.train, device=device), plain_gradients)


@on_each_device
def test_bf16_gradients_point_the_same_way(tiny_settings, splits, plain_gradients, device):
    actual = compute_gradients(tiny_settings(*BOTH_TOWERS, "runtime.precision=bf16"), splits.train, device=device)
    joined = (torch.cat([gradients[name].flatten() for name in actual]) for gradients in (actual, plain_gradients))
    assert F.cosine_similarity(*joined, dim=0) > 0.99


@on_each_device
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_grounding_trains_the_scorer_and_leaves_the_gradients_of_the_encoders(
    tiny_settings, splits, plain_gradients, precision, device
):
    settings = tiny_settings(*GROUNDED, "runtime.chunk_images=3", f"runtime.precision={precision}")
    actual = compute_gradients(settings, splits.train, device=device)
    assert all(gradient.isfinite().all() for gradient in actual.values())
    assert actual["grounding.head.noun_mlp.2.weight"].any()
    if precision == "fp32":
        names = plain_gradients.keys() - {"loss"}
        assert_same({name: actual[name] for name in names}, {name: plain_gradients[name] for name in names})


def test_gradients_are_clipped_to_the_given_norm(tiny_settings, splits):
    step, batch = build_step(tiny_settings(*BOTH_TOWERS, "train.max_gradient_norm=0.5"), splits.train)
    norms = []
    step.optimizer.register_step_pre_hook(
        lambda *_: norms.append(torch.cat([p.grad.flatten() for p in step.parameters.values()]).norm())
    )
    assert step(batch)["gradient_norm"] > 1 and norms == [pytest.approx(0.5, rel=1e-3)]


class DoubledLoss(StructureClipLoss):
    def forward(self, batch, model):
        return {"total": 2 * super().forward(batch, model)["total"]}


def test_a_custom_loss_replaces_the_encoders_loss_and_the_head_is_still_trained(tiny_settings, splits, plain_gradients):
    actual = compute_gradients(tiny_settings(*GROUNDED, f"loss.custom={__name__}:DoubledLoss"), splits.train)
    torch.testing.assert_close(
        actual["clip.text_projection"], 2 * plain_gradients["clip.text_projection"], rtol=1e-3, atol=1e-4
    )
    assert actual["grounding.head.noun_mlp.2.weight"].any()


WORKER = """
import pickle, sys, torch
sys.path.insert(0, sys.argv[1])
from test_train_step import compute_gradients
torch.distributed.init_process_group("gloo", f"file://{sys.argv[2]}/store", world_size=2, rank=int(sys.argv[3]))
cases = pickle.load(open(f"{sys.argv[2]}/cases", "rb"))
torch.save([compute_gradients(*case) for case in cases], f"{sys.argv[2]}/{sys.argv[3]}")
torch.distributed.destroy_process_group()
"""


@pytest.fixture
def captioning_clip(make_clip):
    """No embedding depends on its text decoder."""
    text = {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 1}
    vision = {"image_size": 32, "layers": 1, "width": 64, "patch_size": 8, "output_tokens": True}
    return make_clip(custom_text=True, vision_cfg=vision, text_cfg={**text, "output_tokens": True}, multimodal_cfg=text)


def test_a_parameter_of_the_loss_gets_its_gradient(tiny_settings, splits, plain_gradients):
    gradients = compute_gradients(tiny_settings(*BOTH_TOWERS), splits.train, has_loss_parameter=True)
    torch.testing.assert_close(gradients["loss.factor"], plain_gradients["loss"])


@pytest.mark.slow
def test_two_workers_give_the_gradients_of_one(tiny_settings, splits, captioning_clip, tmp_path, request, monkeypatch):
    """Equal local batches; unequal micro-batch counts; a rank without an image; unused parameters; grounding; LoRA."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    cases = [
        (tiny_settings(*BOTH_TOWERS, f"runtime.chunk_images={size}"), splits.train, image_count, True)
        for size, image_count in [(64, 6), (2, 5), (64, 1)]
    ]
    cases.append((tiny_settings(*BOTH_TOWERS, f"clip={captioning_clip}", "runtime.chunk_images=2"), splits.train, 5))
    cases += [(tiny_settings(*GROUNDED, "runtime.chunk_images=2"), splits.train, count) for count in (5, 1)]
    lora = ("lora.image_rank=2", "lora.text_rank=2", "runtime.chunk_images=2")
    cases.append((tiny_settings(*GROUNDED, *lora), splits.train, 5))
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    command = [sys.executable, "-c", WORKER, request.path.parent, tmp_path]
    workers = [subprocess.Popen([*command, rank]) for rank in "01"]
    assert [worker.wait() for worker in workers] == [0, 0]
    for first, second, case in zip(torch.load(tmp_path / "0"), torch.load(tmp_path / "1"), cases, strict=True):
        expected = compute_gradients(*case)
        assert_same(first, second)
        if case[0].grounding.enabled:  # the phrase loss is that of each rank's own images
            expected = {name: value for name, value in expected.items() if name.startswith(("clip.", "kee."))}
            first = {name: first[name] for name in expected}
        assert_same(first, expected)


def test_the_learning_rate_rises_then_falls_along_a_cosine():
    factors = [compute_lr_multiplier(step, 6, 0.3) for step in range(6)]
    assert factors == pytest.approx([0.5, 1, 1, 0.853553, 0.5, 0.146447], abs=1e-6)
    assert compute_lr_multiplier(0, 1, 0.05) == compute_lr_multiplier(0, 1, 0) == 1


@pytest.mark.slow
def test_the_step_needs_neither_ray_nor_mlflow_nor_the_data_libraries():
    program = "import sys, structclip.training.train_step; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"ray", "mlflow", "spacy", "structclip.storage", "structclip.config.loading"} & set(loaded)
