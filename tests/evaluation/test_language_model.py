import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from structclip.errors import StructclipError
from structclip.evaluation import language_model
from structclip.evaluation.language_model import compute_mean_log_probs, score_texts

WORDS = ["red", "blue", "dress", "book", "café", "<s>"]
TEXTS = ["a", "a red", "a red", "zebra " * 100, *(f"a {x} {y} and a {z}" for x in WORDS for y in WORDS for z in WORDS)]


def compute_reference_scores(name, texts):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    scores = []
    for text in texts:
        tokens = torch.tensor([[0, *tokenizer(text, split_special_tokens=True).input_ids[:128]]])
        scores.append(-model(tokens, labels=tokens).loss.item())
    return scores


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_batches_give_the_reference_scores(make_language_model, architecture):
    name = make_language_model(architecture)
    assert score_texts(TEXTS, name)[::3] == pytest.approx(compute_reference_scores(name, TEXTS[::3]), abs=1e-4)


def test_a_caption_is_scored_once_and_its_words_are_not_stored(make_language_model, monkeypatch, tmp_path):
    name, calls = make_language_model(), []
    monkeypatch.setattr(language_model, "score_texts", lambda texts, _: calls.append(texts) or score_texts(texts, name))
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
