import dataclasses
import itertools

import pytest
import torch
from safetensors.torch import load_file

import structclip
from structclip.config.loading import load_settings
from structclip.data.loader import BatchLoader, iter_local_batches
from structclip.errors import StructclipError
from structclip.inputs.fact_packing import pack_facts
from structclip.training.validation import Validator, compute_accuracies

CAPTIONS = ["a red circle above a blue square", "a circle without a square"]


@pytest.fixture(scope="module")
def head_only_settings(tiny_overrides):
    changes = ["kee.weight=0", "train.validations=1", "train.selection=trained"]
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
    assert scorer.head.log_gains.any()
    assert not (directory / "model/grounding/word_tower.safetensors").exists()
    assert "loss/phrases" in state.metric_history and "loss/contrastive" not in state.metric_history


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
    words = pack_facts(tuned.extract_text_features(CAPTIONS).facts).words
    actual, expected = (
        model.network.grounding.word_encoder.encode(words, model.network.device) for model in (tuned, original)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert (tuned.without_kee().encode_text(CAPTIONS) - original.encode_text(CAPTIONS)).abs().max() > 1e-2


@pytest.mark.parametrize("recipe", ["paper", "paper-large", "negclip", "finetune", "export"])
def test_the_baseline_recipes_have_no_grounding(recipe):
    assert not load_settings(recipe).grounding.enabled


@pytest.mark.parametrize("change", ["grounding.enabled=false", "grounding.head=false"])
def test_settings_that_train_nothing_are_refused(change):
    with pytest.raises(StructclipError, match="nothing is left to train"):
        load_settings("grounding", [change])


@pytest.mark.parametrize(("scores", "expected"), [((50, 50.4, 40), 1), ((50, 52, 51), 0.5), ((50, 52, 53), 0.25)])
def test_validation_lowers_the_terms_only_for_a_clear_gain(trained, splits, tiny_settings, scores, expected):
    model, image = structclip.load(trained), splits.test.list_images()[0]
    validator = Validator(model, BatchLoader(splits.validation, None, 0, None, 8), splits.validation, tiny_settings())
    remaining = iter(scores)
    validator._compute_metrics = lambda _: dict.fromkeys(("image_to_text", "text_to_image", "score"), next(remaining))
    model.network.grounding.term_scale.fill_(1)
    (full,) = model.explain(image, CAPTIONS[0])
    validator.select_term_scale(model.network.grounding)
    assert model.score(image, CAPTIONS[0]).item() == pytest.approx(
        full.cosine + expected * (full.score - full.cosine), abs=1e-6
    )


def test_validation_and_the_saved_model_give_one_score(trained, splits, tiny_settings, monkeypatch):
    model, subset, scores = structclip.load(trained), splits.validation, []
    texts = ["a man without a hat", "a man"]
    load_examples = BatchLoader.load_examples

    def load_with_negation(*arguments):
        for examples in load_examples(*arguments):
            slots = examples[0].texts[0]
            slots[:2] = [slots[0]._replace(text=text) for text in texts]
            yield examples

    monkeypatch.setattr(BatchLoader, "load_examples", load_with_negation)
    monkeypatch.setattr(
        "structclip.training.validation.compute_accuracies",
        lambda batch, similarities: scores.append(similarities[0, :2]) or compute_accuracies(batch, similarities),
    )
    Validator(model, BatchLoader(subset, None, 0, None, 8), subset, tiny_settings())()
    (image,) = subset.select(slice(1)).list_images()
    torch.testing.assert_close(scores, [model.score(image, texts)])
