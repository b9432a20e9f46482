import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from structclip.errors import StructclipError
from structclip.evaluation import compute_mean_log_probs
from structclip.evaluation.language_model import ARCHITECTURES, LanguageModel

WORDS = ["red", "blue", "dress", "book", "café", "<s>"]
TEXTS = ["a", "a red", "a red", "zebra " * 100, *(f"a {x} {y} and a {z}" for x in WORDS for y in WORDS for z in WORDS)]


def compute_reference_scores(name, texts):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    scores = []
    for text in texts:
        tokens = torch.tensor([[0, *tokenizer(text, split_special_tokens=True).input_ids[:128]]])
        scores.append(-model(tokens, labels=tokens).loss.item())
    return scores


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_shared_prefixes_give_the_reference_scores(make_language_model, architecture):
    name = make_language_model(architecture)
    model = LanguageModel(name)
    model.dtype = torch.float32
    assert model.score_texts(TEXTS)[::7] == pytest.approx(compute_reference_scores(name, TEXTS[::7]), abs=1e-4)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_default_precision_is_close_to_fp32(make_language_model, architecture):
    name = make_language_model(architecture)
    assert LanguageModel(name).score_texts(TEXTS[:30]) == pytest.approx(
        compute_reference_scores(name, TEXTS[:30]), abs=0.05
    )


def test_a_caption_is_scored_once_and_its_words_are_not_stored(make_language_model, monkeypatch, tmp_path):
    name, calls, score = make_language_model(), [], LanguageModel.score_texts
    monkeypatch.setattr(LanguageModel, "score_texts", lambda self, texts: calls.append(texts) or score(self, texts))
    first = compute_mean_log_probs(["a secret dress", "a book", "a book"], name)
    assert compute_mean_log_probs(["a book", "a secret dress"], name) == first
    assert compute_mean_log_probs(["a book", "blue"], name)["a book"] == first["a book"]
    assert calls == [["a secret dress", "a book"], ["blue"]]
    [cache] = (tmp_path / "cache/structclip").iterdir()
    assert b"secret" not in cache.read_bytes()


def test_new_weights_in_the_same_directory_are_scored_again(make_language_model, tmp_path):
    before = compute_mean_log_probs(["a book"], make_language_model(directory=tmp_path / "model"))
    assert compute_mean_log_probs(["a book"], make_language_model(directory=tmp_path / "model", seed=1)) != before


def test_scoring_works_without_a_cache_directory(make_language_model, tmp_path):
    (tmp_path / "cache").write_text("a file where the directory would be")
    assert compute_mean_log_probs(["a book"], make_language_model())["a book"] < 0


def test_an_unusable_model_is_rejected(tmp_path, tiny_bert):
    for name, message in ((tiny_bert, "model_type is bert"), (str(tmp_path), ""), (str(tmp_path / "absent"), "")):
        with pytest.raises(StructclipError, match=f"cannot load the language model .*{message}"):
            compute_mean_log_probs(["a book"], name)
