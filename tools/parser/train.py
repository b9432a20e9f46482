"""Trains the parser and writes its directory."""

from __future__ import annotations

import json
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from safetensors.numpy import save

from structclip.graphs.assemble import CanonicalNames
from structclip.graphs.english import PREPOSITIONS
from structclip.graphs.network import Role
from structclip.graphs.parser import FORMAT_VERSION, TABLES_FILE, WEIGHTS_FILE
from structclip.graphs.tagger import SUFFIX_LENGTH
from tools.parser.compose import Composer
from tools.parser.examples import ParserExample
from tools.parser.model import IGNORE_INDEX, ParserModel, SentenceBatch
from tools.parser.queries import QuerySampler

BATCH_WORDS = 512
LEARNING_RATE = 6e-3
COMPOSED_FRACTION, TAG_ONLY_FRACTION, QUERY_FRACTION = 0.35, 0.07, 0.55
"""The number of sentences of each kind in an epoch, relative to the number from FACTUAL."""

logger = logging.getLogger(__name__)


def get_frequent_items(items: Iterable[str], min_count: int) -> list[str]:
    """Return the `items` that occur at least `min_count` times, most frequent first."""
    return [item for item, count in Counter(items).most_common() if count >= min_count]


class ParserTrainer:
    """Trains on `examples`, with the vocabulary `words` and the tables from `Aligner.build_name_tables`."""

    def __init__(self, examples: Sequence[ParserExample], words: list[str], names: dict[str, dict[str, str]]) -> None:
        self._graphs = [example for example in examples if example.has_graph]
        self._tag_only = [example for example in examples if not example.has_graph]
        self._names = names
        all_words = [word for example in examples for word in example.words]
        suffixes = get_frequent_items((text[-SUFFIX_LENGTH:] for text in sorted({word.text for word in all_words})), 4)
        labels = get_frequent_items((edge.label for example in self._graphs for edge in example.edges), 4)
        self._words = {word: row for row, word in enumerate(words, 1)}
        self._suffixes = {suffix: row for row, suffix in enumerate(suffixes, 1)}
        self._tags = {tag: row for row, tag in enumerate(get_frequent_items((word.tag for word in all_words), 5))}
        self._labels = {label: row for row, label in enumerate(dict.fromkeys(["unrelated", "is", "", *labels]))}

    def train(self, vectors: torch.Tensor, trained_word_count: int, epochs: int, seed: int) -> ParserModel:
        """Return a model trained for `epochs`. `vectors` and `trained_word_count` are as for `ParserModel`."""
        rng = random.Random(seed)
        torch.manual_seed(seed)
        model = ParserModel(vectors, trained_word_count, len(self._suffixes), len(self._tags), len(self._labels))
        optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0.04, fused=True)
        composer = Composer(self._graphs, CanonicalNames(**self._names), rng)
        sampler = QuerySampler([*self._graphs, *self._tag_only], list(self._words), rng)
        for epoch in range(epochs):
            composed = [composer.compose_sentence() for _ in range(int(COMPOSED_FRACTION * len(self._graphs)))]
            tag_only = rng.sample(self._tag_only, min(len(self._tag_only), int(TAG_ONLY_FRACTION * len(self._graphs))))
            queries = [sampler.sample_query() for _ in range(int(QUERY_FRACTION * len(self._graphs)))]
            groups, loss_sum = _group_by_length([*self._graphs, *composed, *tag_only, *queries], rng), 0.0
            for step, group in enumerate(groups):
                progress = (epoch + step / len(groups)) / epochs
                optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(progress / 0.02, 1 - progress)
                batch = self._build_batch(group)
                loss = model(batch) * batch.words.numel() / BATCH_WORDS
                optimizer.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(model.lstms.parameters(), 0.5)
                optimizer.step()
                loss_sum += loss.item()
            logger.info("epoch %d of %d: loss %.3f", epoch + 1, epochs, loss_sum / len(groups))
        return model

    def _build_batch(self, examples: list[ParserExample]) -> SentenceBatch:
        words, pairs = [], []
        for sentence, example in enumerate(examples):
            for word in example.words:
                ids = self._words.get(word.text, 0), self._suffixes.get(word.text[-SUFFIX_LENGTH:], 0)
                role = word.role if example.has_graph else IGNORE_INDEX
                cue = IGNORE_INDEX if word.is_cue is None else int(word.is_cue)
                words.append((*ids, self._tags.get(word.tag, IGNORE_INDEX), role, cue))
            if not example.has_graph:
                continue
            word_indices = {word: index for index, word in enumerate(example.words)}
            edges = {(edge.head, edge.tail): edge for edge in reversed(example.edges)}
            nodes = [word for word in example.words if word.role in (Role.OBJECT, Role.ATTRIBUTE)]
            for head in (node for node in nodes if node.role == Role.OBJECT):
                for tail in nodes:
                    label, verb = 0, IGNORE_INDEX
                    if edge := edges.get((head, tail)):
                        label = self._labels.get(edge.label, IGNORE_INDEX)
                        if not edge.label or edge.label.split()[0] in PREPOSITIONS:
                            verb = word_indices[edge.verb or head]
                    pairs.append((sentence, word_indices[head], word_indices[tail], label, verb))
        columns = torch.tensor(words).view(len(examples), -1, 5).unbind(-1)
        return SentenceBatch(*columns, pairs=torch.tensor(pairs, dtype=torch.long).view(-1, 5))  # type: ignore[misc]

    def save(self, model: ParserModel, directory: Path) -> None:
        """Write `model` and the tables to `directory`, for `Parser(directory)`."""
        directory.mkdir(parents=True, exist_ok=True)
        (directory / WEIGHTS_FILE).write_bytes(save(model.export()))
        tables = {
            "format_version": FORMAT_VERSION,
            "tags": list(self._tags),
            "labels": list(self._labels),
            **self._names,
        }
        tables |= {"suffixes": " ".join(self._suffixes), "words": " ".join(self._words)}
        (directory / TABLES_FILE).write_text(json.dumps(tables) + "\n")


def _group_by_length(examples: list[ParserExample], rng: random.Random) -> list[list[ParserExample]]:
    rng.shuffle(examples)
    by_length = defaultdict(list)
    for example in examples:
        by_length[len(example.words)].append(example)
    groups = []
    for length, same_length in by_length.items():
        size = max(1, BATCH_WORDS // length)
        groups += [same_length[start : start + size] for start in range(0, len(same_length), size)]
    rng.shuffle(groups)
    return groups
