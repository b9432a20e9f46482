"""A model whose scores can be computed by hand, and a tiny language model."""

import numpy as np
import pytest
import torch
from PIL import Image

from structclip.evaluation import evaluate, open_benchmark
from structclip.model.features import ImageFeatures, TextFeatures
from structclip.model.similarity import compute_similarity

COLORS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


class ColorModel:
    """An image is its mean color. A caption is its first color word, plus half of the second, and so on."""

    scoring = "global"

    def __init__(self, reverse_words=False, image_fingerprint="mean color"):
        self.step, self.image_fingerprint = -1 if reverse_words else 1, image_fingerprint

    def extract_image_features(self, images, batch_size):
        return ImageFeatures(normalize_rows([np.asarray(image).mean(axis=(0, 1)) for image in images]))

    def extract_text_features(self, texts):
        rows = []
        for text in texts:
            colors = [np.array(COLORS[word]) for word in text.replace(".", "").split() if word in COLORS]
            rows.append(sum((color / 2**index for index, color in enumerate(colors[:: self.step])), np.full(3, 1e-3)))
        return TextFeatures(normalize_rows(rows))

    def compute_similarity(self, images, texts, paired=False):
        return compute_similarity(images, texts, paired)


def normalize_rows(rows):
    return torch.nn.functional.normalize(torch.tensor(np.reshape(rows, (-1, 3)), dtype=torch.float32), dim=1)


@pytest.fixture
def make_color_model():
    return ColorModel


@pytest.fixture
def write_image():
    """Return a function that saves an image of vertical stripes, each 8 pixels wide."""

    def write_striped_image(path, *colors):
        path.parent.mkdir(parents=True, exist_ok=True)
        stripes = np.array([[COLORS[color] for color in colors]], dtype=np.uint8)
        Image.fromarray(stripes.repeat(8, axis=0).repeat(8, axis=1)).save(path, "PNG")

    return write_striped_image


@pytest.fixture
def score_data():
    """Return a function that gives one benchmark's JSON, with the color model's scores at the top level."""

    def score_with_color_model(name, data, **options):
        benchmark = open_benchmark(name, str(data), **options)
        result = evaluate({"m": ColorModel()}, [benchmark], language_model=None, cases=False).to_json()[benchmark.name]
        return {**result, **result["models"]["m"]}

    return score_with_color_model


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def make_language_model(tmp_path_factory):
    from tokenizers import ByteLevelBPETokenizer
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    def save_language_model(architecture="gpt2", directory=None, seed=0):
        directory = directory or tmp_path_factory.mktemp("language-model")
        bpe = ByteLevelBPETokenizer()
        bpe.train_from_iterator(["a red dress and a blue book"] * 2, special_tokens=["<s>"], show_progress=False)
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, bos_token="<s>", eos_token="<s>")
        tokenizer.save_pretrained(directory)
        sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}
        sizes |= {"intermediate_size": 32, "vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0}
        torch.manual_seed(seed)
        config = AutoConfig.for_model(architecture, initializer_range=0.2, **sizes)
        AutoModelForCausalLM.from_config(config).save_pretrained(directory)
        return str(directory)

    return save_language_model
