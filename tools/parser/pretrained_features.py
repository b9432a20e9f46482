"""Training features from pretrained models: spaCy's part-of-speech tags and BERT's word vectors."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from structclip.errors import StructclipError
from structclip.graphs.tokens import tokenize
from tools.parser.examples import Word

BERT = "google-bert/bert-base-uncased"
_COARSE_TAGS = {"NNP": "NN", "NNPS": "NNS", "VB": "VBP"}


def tag_captions(captions: Sequence[str]) -> list[list[Word]]:
    """Return the words of each of `captions`, tagged by en_core_web_sm."""
    import spacy
    from spacy.tokens import Doc

    try:
        tagger = spacy.load("en_core_web_sm", enable=["tok2vec", "tagger"])
    except OSError:
        raise StructclipError("rebuilding needs spaCy's en_core_web_sm: docs/parser.md says how to get it") from None
    docs = (Doc(tagger.vocab, [*tokenize(caption)[0], "."]) for caption in captions)
    return [
        [Word(token.text, _COARSE_TAGS.get(token.tag_, token.tag_)) for token in doc[:-1]] for doc in tagger.pipe(docs)
    ]


def build_word_vectors(training_words: Sequence[str], size: int, width: int) -> tuple[list[str], torch.Tensor]:
    """Return a vocabulary of `size` words and their [size, width] vectors, reduced by PCA.

    The vocabulary is `training_words` followed by BERT's most frequent other words that LemmInflect knows.
    """
    from huggingface_hub import hf_hub_download
    from lemminflect import getAllLemmas
    from safetensors import safe_open
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(BERT, "tokenizer.json"))
    with safe_open(hf_hub_download(BERT, "model.safetensors"), "pt") as file:
        token_embeddings = file.get_tensor("bert.embeddings.word_embeddings.weight")
    # BERT's vocabulary has names and foreign words, which would make a foreign caption count as English.
    vocabulary_by_id = sorted(tokenizer.get_vocab().items(), key=lambda item: item[1])
    other_words = [word for word, _ in vocabulary_by_id if len(word) > 2 and word.isalpha() and getAllLemmas(word)]
    words = list(dict.fromkeys([*training_words, *other_words]))[:size]
    encoded = tokenizer.encode_batch(words, add_special_tokens=False)
    vectors = torch.stack([token_embeddings[encoding.ids or [0]].mean(0) for encoding in encoded])
    vectors = torch.nn.functional.normalize(vectors - vectors[: len(training_words)].mean(0))
    axes = torch.linalg.eigh(vectors[: len(training_words)].T.cov()).eigenvectors[:, -width:]
    reduced = vectors @ axes
    return words, reduced / reduced.std()
