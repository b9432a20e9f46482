import dataclasses
import itertools

import pytest
import torch
from safetensors.torch import load_file

import structclip
from structclip.config.loading import load_settings
from structclip.data.loader import iter_local_batches
from structclip.errors import StructclipError

CAPTIONS = ["a red circle above a blue square", "a circle without a square"]


@pytest.fixture(scope="module")
def head_only_settings(tiny_overrides):
    changes = ["kee.weight=0", "grounding.text_interval=4", "train.validations=1", "train.selection=trained"]
    return load_settings("grounding", [*tiny_overrides, *changes])


@pytest.fixture(scope="module")
def head_only_run(head_only_settings, train_in_process, prepared, tmp_path_factory):
    directory = tmp_path_factory.mktemp("head_only")
    return directory, train_in_process(head_only_settings, prepared, directory)


def test_the_grounding_recipe_trains_the_scorer_and_no_embedding(head_only_run, tiny_clip):
    directory, state = head_only_run
    trained, original = structclip.load(directory), structclip.load(tiny_clip)
    torch.testing.assert_close(trained.network.clip.state_dict(), original.network.clip.state_dict(), rtol=0, atol=0)
    scorer = trained.network.grounding
    assert scorer.caption_log_gains.any() and scorer.query_log_gains.any() and scorer.head.log_gains.any()
    assert not (directory / "model/grounding/word_tower.safetensors").exists()
    assert [step for step, _ in state.metric_history["loss/calibration"]] == list(range(1, state.step + 1, 4))


def test_the_grounding_recipe_resumes_exactly(head_only_settings, head_only_run, train_in_process, prepared, tmp_path):
    def iter_batches(*arguments):
        yield from itertools.islice(iter_local_batches(*arguments), 2)
        raise ConnectionError

    runtime = dataclasses.replace(head_only_settings.runtime, checkpoint_seconds=0)
    settings = dataclasses.replace(head_only_settings, runtime=runtime)
    with pytest.raises(ConnectionError):
        train_in_process(settings, prepared, tmp_path, iter_batches=iter_batches)
    train_in_process(head_only_settings, prepared, tmp_path)
    actual, expected = (load_file(run / "model/grounding/weights.safetensors") for run in (tmp_path, head_only_run[0]))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_word_vectors_come_from_the_original_text_tower(trained, tiny_clip):
    tuned, original = structclip.load(trained), structclip.load(tiny_clip, scoring="grounded")
    facts = tuned.network.grounding.pack(tuned.extract_text_features(CAPTIONS).facts)
    actual, expected = (
        model.network.grounding.word_encoder.encode(facts, model.network.device) for model in (tuned, original)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-3)  # the copy is stored in float16
    assert (tuned.without_kee().encode_text(CAPTIONS) - original.encode_text(CAPTIONS)).abs().max() > 1e-2


@pytest.mark.parametrize("recipe", ["paper", "paper-large", "negclip", "finetune", "export"])
def test_the_baseline_recipes_have_no_grounding(recipe):
    assert not load_settings(recipe).grounding.enabled


@pytest.mark.parametrize(
    ("change", "message"),
    [("grounding.enabled=false", "nothing is left to train"), ("train.lock_text=false", "grounding.text_interval")],
)
def test_contradictory_settings_are_refused(change, message):
    with pytest.raises(StructclipError, match=message):
        load_settings("grounding", [change])
