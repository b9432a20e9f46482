"""The text-only control: a causal language model's log probabilities of captions, cached on disk."""

from __future__ import annotations

import hashlib
import logging
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from itertools import groupby
from pathlib import Path

import platformdirs

from structclip.errors import StructclipError
from structclip.evaluation.similarity_matrix import iter_slices
from structclip.progress import log_progress

logger = logging.getLogger(__name__)

MAX_TOKENS = 128
_TOKENS_PER_BATCH = 512
# Existing caches use these file, table and column names.
_CACHE_FILE = "fluency-1.sqlite"
_CREATE_TABLE = "CREATE TABLE IF NOT EXISTS fluency (key BLOB PRIMARY KEY, value REAL NOT NULL) WITHOUT ROWID"


def compute_mean_log_probs(texts: Iterable[str], model_name: str) -> dict[str, float]:
    """Return each text's mean log probability per token under `model_name`. The cache stores digests, not texts."""
    try:
        fingerprint = _compute_fingerprint(model_name)
        keys = {text: hashlib.sha256(ascii((fingerprint, text)).encode()).digest() for text in texts}
        with closing(_open_cache()) as cache:
            query = "SELECT value FROM fluency WHERE key = ?"
            log_probs = {text: row[0] for text, key in keys.items() if (row := cache.execute(query, [key]).fetchone())}
            if uncached := [text for text in keys if text not in log_probs]:
                log_probs |= zip(uncached, score_texts(uncached, model_name), strict=True)
                rows = [(keys[text], log_probs[text]) for text in uncached]
                with suppress(sqlite3.OperationalError), cache:  # A full or read-only cache only costs time.
                    cache.executemany("REPLACE INTO fluency VALUES (?, ?)", rows)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise StructclipError(f"cannot load the language model {model_name}: {reason}; give another or none") from error
    return log_probs


def check_language_model(model_name: str) -> None:
    """Raise a StructclipError unless `model_name` can score texts. Only the first call for a model loads it."""
    compute_mean_log_probs(["a"], model_name)


def score_texts(texts: Sequence[str], model_name: str) -> list[float]:
    """Return the mean log probability of each text's first MAX_TOKENS tokens, given the start token."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
    from transformers.utils.logging import disable_progress_bar

    from structclip.backbones.devices import get_default_device

    disable_progress_bar()
    device, options = get_default_device(), {"trust_remote_code": False}
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32, use_safetensors=True, **options)
    if model.config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(model.config, "is_decoder", False):
        raise ValueError(f"its model_type is {model.config.model_type}, which is not causal")
    tokenizer = AutoTokenizer.from_pretrained(model_name, **options)
    start_token = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    max_length = min(MAX_TOKENS, getattr(model.config, "max_position_embeddings", MAX_TOKENS))
    encoded = tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True)["input_ids"]
    sequences = [(start_token, *(tokens[:max_length] or [start_token])) for tokens in encoded]

    model.to(device)  # type: ignore[arg-type]
    means: dict[tuple[int, ...], float] = {}
    distinct_sequences = sorted(dict.fromkeys(sequences), key=len)
    for length, group in groupby(distinct_sequences, len):  # A batch has one length, so it needs no padding.
        rows = list(group)
        for batch in iter_slices(len(rows), _TOKENS_PER_BATCH // length):
            tokens = torch.tensor(rows[batch], device=device)
            with torch.inference_mode():
                log_probs = model(tokens[:, :-1], use_cache=False).logits.log_softmax(dim=-1)
            means |= zip(rows[batch], log_probs.gather(2, tokens[:, 1:, None]).mean(dim=(1, 2)).tolist(), strict=True)
            log_progress("Scoring captions without images", len(means), len(distinct_sequences))
    return [means[sequence] for sequence in sequences]


def _compute_fingerprint(model_name: str) -> str:
    """A hub model's directory is named after its commit. A local directory can change, so its files are listed."""
    from transformers.utils import cached_file

    directory = Path(str(cached_file(model_name, "config.json"))).parent
    files = sorted(directory.iterdir()) if Path(model_name).is_dir() else []
    return ascii((directory.resolve(), [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]))


def _open_cache() -> sqlite3.Connection:
    try:
        cache_directory = platformdirs.user_cache_path("structclip", ensure_exists=True)
        cache = sqlite3.connect(cache_directory / _CACHE_FILE, timeout=60)
        cache.execute(_CREATE_TABLE)
    except (OSError, sqlite3.Error) as error:
        # A read-only home directory must not fail the evaluation of a finished training run.
        logger.warning("cannot cache the language model's scores: %s", error)
        cache = sqlite3.connect(":memory:")
        cache.execute(_CREATE_TABLE)
    return cache
