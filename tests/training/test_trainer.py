import errno
import itertools
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import structclip
from structclip.data.feature_cache import FeatureCache
from structclip.data.loader import iter_local_batches
from structclip.errors import StructclipError
from structclip.storage import StoragePath
from structclip.training.checkpoints import CheckpointManager
from structclip.training.trainer import TrainerCallback

EVERY_STEP = "runtime.checkpoint_seconds=0"
# Two steps and one checkpoint. The starting model is no candidate, so the result is always the trained weights.
SHORT = ("train.max_steps=2", "train.validations=1", "train.selection=trained")


class StepRecorder(TrainerCallback):
    def __init__(self):
        self.steps = []

    def on_report(self, state, step_count, checkpoint_directory):
        self.steps.append(state.step)


@pytest.fixture
def train(tiny_settings, train_in_process, prepared, tmp_path):
    return lambda *changes, name="run", **options: train_in_process(
        tiny_settings(*changes), prepared, tmp_path / name, **options
    )


@pytest.fixture
def checkpoints(tmp_path):
    return CheckpointManager(StoragePath.from_uri(tmp_path / "run/checkpoints"))


def load_weights(run):
    files = [file for file in (run / "model").rglob("*.safetensors") if file.name != "word_tower.safetensors"]
    return {key: value for file in files for key, value in load_file(file).items()}


def assert_same_weights(run, expected_run):
    torch.testing.assert_close(load_weights(run), load_weights(expected_run), rtol=0, atol=0)


def get_curves(state):
    return {name: points for name, points in state.metric_history.items() if not name.startswith(("speed/", "memory/"))}


def fail_after(step_count):
    def iter_batches(*arguments):
        yield from itertools.islice(iter_local_batches(*arguments), step_count)
        raise ConnectionError

    return iter_batches


def test_training_learns(train):
    curves = train("train.epochs=6", "train.lock_image=false", "grounding.enabled=false").metric_history
    assert curves["loss/total"][-1][1] < 0.8 * curves["loss/total"][0][1]
    assert curves["validation/score"][-1][1] > curves["validation/score"][0][1]


def test_a_resumed_run_starts_at_its_checkpoint_and_equals_an_unbroken_one(train, trained_run, checkpoints, tmp_path):
    for step_count, changes in [(2, [EVERY_STEP]), (5, [])]:
        with pytest.raises(ConnectionError):
            train(*changes, iter_batches=fail_after(step_count))
    partial_file = tmp_path / "run/checkpoints/step-00000008-00000000/.checkpoint.safetensors.0.partial"
    partial_file.parent.mkdir()
    partial_file.write_bytes(b"killed while writing")
    last_step, recorder = checkpoints.list_checkpoints()[-1][0], StepRecorder()
    state = train(callback=recorder)
    assert last_step > 2 and recorder.steps == list(range(last_step, state.step + 1))
    assert_same_weights(tmp_path / "run", trained_run[0])
    assert get_curves(state) == get_curves(trained_run[1])
    assert not partial_file.parent.exists()


@pytest.mark.parametrize("damage", ["truncated", "flipped bit"])
def test_a_corrupt_checkpoint_is_named_and_the_previous_one_is_used(
    train, trained, checkpoints, tmp_path, caplog, damage
):
    with pytest.raises(ConnectionError):
        train(EVERY_STEP, iter_batches=fail_after(2))
    _, file = checkpoints.list_checkpoints()[-1]
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(bytes(data[:1000] if damage == "truncated" else data))
    recorder = StepRecorder()
    train(callback=recorder)
    assert f"The checkpoint {file} is corrupt" in caplog.text and recorder.steps[:2] == [1, 2]
    assert_same_weights(tmp_path / "run", trained)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_run_resumed_on_a_gpu_gives_the_model_of_a_cpu(train, trained, tmp_path):
    with pytest.raises(ConnectionError):
        train(EVERY_STEP, iter_batches=fail_after(3), device="cuda")
    train(device="cuda")
    captions = ["a red circle above a blue square", "a blue circle above a red square"]
    actual, expected = (structclip.load(run).encode_text(captions) for run in (tmp_path / "run", trained))
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)


@pytest.fixture
def script_scores(monkeypatch):
    """Replace the validation scores, and record the text projection that each validation saw."""
    from structclip.training.validation import Validator

    def script(*scores):
        remaining, projections = iter(scores), []

        def validate(self):
            projections.append(self._model.network.clip.text_projection.detach().clone())
            return {"score": next(remaining)}

        monkeypatch.setattr(Validator, "__call__", validate)
        monkeypatch.setattr(Validator, "select_term_scale", lambda *_: max(scores))
        return projections

    return script


def test_the_model_is_the_best_validated_weights_even_after_a_resume(train, script_scores, tmp_path):
    projections = script_scores(10, 30, 20, 25)
    changes = ("train.max_steps=3", "train.validations=3")
    with pytest.raises(ConnectionError):
        train(*changes, iter_batches=fail_after(2))
    shutil.rmtree(min((tmp_path / "run/checkpoints").iterdir()))
    state = train(*changes)
    assert (state.best_step, state.best_score) == (1, 30)
    assert torch.equal(load_weights(tmp_path / "run")["text_projection"], projections[1])


def test_when_training_only_lowers_the_score_the_starting_weights_are_kept(train, script_scores, tiny_clip, tmp_path):
    script_scores(37.5, 25)
    assert train("train.max_steps=2", "train.validations=1").best_step == 0
    starting_weights = structclip.load(tiny_clip).network.clip.text_projection
    assert torch.equal(load_weights(tmp_path / "run")["text_projection"], starting_weights)
    assert "only lowered the validation score" in (tmp_path / "run/model/README.md").read_text()


def test_the_model_is_averaged_with_the_starting_weights(train, tiny_clip, tmp_path):
    start = structclip.load(tiny_clip).network.clip.text_projection
    for fraction in (1, 0.25):
        train(*SHORT, f"train.average={fraction}", name=f"{fraction}")
    trained, averaged = (load_weights(tmp_path / name)["text_projection"] for name in ("1", "0.25"))
    torch.testing.assert_close(averaged, 0.75 * start + 0.25 * trained)


@pytest.mark.slow
def test_binding_and_search_count_in_the_validation_score_where_there_is_enough(
    tiny_settings, prepare_in_process, train_in_process, trained_run, tmp_path, monkeypatch
):
    from structclip.datasets.synthetic import generate_scenes

    monkeypatch.setattr("structclip.evaluation.runner.MIN_ITEM_COUNT", 20)  # the scenes have 24 colored shapes
    assert "validation/binding" not in trained_run[1].metric_history
    prepare_in_process(generate_scenes(StoragePath.from_uri(tmp_path / "scenes"), 400, seed=4), tmp_path / "data")
    settings = tiny_settings("train.max_steps=1", "train.held_out=0.25", "grounding.head=false")
    metrics = train_in_process(settings, tmp_path / "data", tmp_path / "run").get_latest_metrics()
    retrieval = (metrics["validation/image_to_text"] + metrics["validation/text_to_image"]) / 2
    names = ("beats_negatives", "binding", "search")
    expected = (retrieval + sum(metrics[f"validation/{name}"] for name in names)) / 4
    assert metrics["validation/score"] == pytest.approx(expected)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(train, checkpoints):
    def iter_poisoned_batches(*arguments):
        for step, batch in enumerate(iter_local_batches(*arguments)):
            if step == 2:
                batch.micro_batches[0].images.embeddings[:] = np.nan
            yield batch

    with pytest.raises(StructclipError, match=r"loss is not finite by step 3.*step 2 is intact"):
        train(EVERY_STEP, iter_batches=iter_poisoned_batches)
    checkpoint = checkpoints.load_latest()
    assert checkpoint.state.step == 2
    assert all(tensor.isfinite().all() for tensor in checkpoint.weights.values())


def test_a_full_disk_leaves_the_last_checkpoint_intact(train, trained, tmp_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def iter_batches_and_fill_disk(*arguments):
        for step, batch in enumerate(iter_local_batches(*arguments)):
            if step == 1:
                resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
            yield batch

    try:
        with pytest.raises(StructclipError, match=rf"cannot write a checkpoint.*{errno.EFBIG}.*step 1 is intact"):
            train(EVERY_STEP, iter_batches=iter_batches_and_fill_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name[:13] for path in (tmp_path / "run/checkpoints").iterdir()] == ["step-00000001"]
    train()
    assert_same_weights(tmp_path / "run", trained)


def test_cached_features_are_the_towers_and_never_serve_other_weights(
    train, trained, prepared, splits, tiny_clip, tmp_path
):
    other = shutil.copytree(tiny_clip.removeprefix("local-dir:"), tmp_path / "other")
    weights = load_file(other / "open_clip_model.safetensors")
    save_file({**weights, "visual.proj": -weights["visual.proj"]}, other / "open_clip_model.safetensors")
    train(f"clip=local-dir:{other}", *SHORT)
    image = splits.test.list_images()[0]
    cache = FeatureCache(StoragePath.from_uri(prepared / "embeddings" / splits.content_hash))
    for model in (structclip.load(tiny_clip), structclip.load(other)):
        cached = cache.for_tower(model.image_fingerprint, "fp32").read(image.shard.stem, False, np.array([image.row]))
        torch.testing.assert_close(torch.tensor(cached.embeddings), model.encode_image(image))


@pytest.fixture(scope="module")
def short_run(tiny_settings, train_in_process, prepared, tmp_path_factory):
    directory = tmp_path_factory.mktemp("short")
    train_in_process(tiny_settings(*SHORT), prepared, directory)
    return load_weights(directory)["text_projection"]


@pytest.mark.parametrize(
    "change",
    [
        "kee.weight=0.5",
        "kee.layers=2",
        "kee.triple=sum",
        "kee.max_triples=1",
        "kee.output=normalised",
        "batch.images=100",
        "batch.captions=1",
        "batch.negatives=0",
        "batch.positives=0",
        "batch.kinds={swap_random: 1}",
        "loss.margin=0.5",
        "loss.hinge_weight=0",
        "loss.contrast_negatives=true",
        "train.kee_learning_rate=0.1",
        "train.weight_decay=0",
        "train.warmup=0.9",
        "train.max_gradient_norm=0.001",
        "train.lock_image=false",
        "train.seed=1",
    ],
)
def test_each_setting_changes_what_is_learned(train, short_run, tmp_path, change):
    train(*SHORT, change)
    assert not torch.equal(load_weights(tmp_path / "run")["text_projection"], short_run)
