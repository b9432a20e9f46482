"""The labels that train the grounding head: which images of a batch have which words in their captions."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from structclip.data.subset import DatasetSubset
from structclip.graphs import Parser
from structclip.inputs.facts import MAX_LABELED_CAPTIONS, Label, list_labels
from structclip.shards.schema import CAPTION, read_shard
from structclip.storage import StoragePath, map_concurrently

_VOCABULARY_SHARD_COUNT = 64
_MAX_NOUNS, _MAX_ATTRIBUTES = 4096, 1024


class Vocabulary(NamedTuple):
    """The id of each word that the head is trained on. It applies to other words too."""

    nouns: dict[str, int]
    attributes: dict[str, int]


class PhraseLabels(NamedTuple):
    """NumPy arrays, or tensors on the device. Each mask has a column for each of `rows`."""

    rows: Any  # [images]: indices into the local batch
    nouns: Any  # [nouns]: ids in the vocabulary
    attributes: Any  # [attributes]: likewise
    bindings: Any  # [bindings, 2]: indices into `nouns` and `attributes`
    has_noun: Any
    has_attribute: Any
    has_binding: Any


def build_vocabulary(subset: DatasetSubset) -> Vocabulary:
    """Return the most frequent words in a bounded number of the shards of `subset`, which are evenly spaced."""

    def read_shard_labels(group: tuple[np.ndarray, StoragePath, np.ndarray]) -> list[list[Label]]:
        columns = [f"texts.list.element.{name}" for name in ("kind", "text", "facts")]
        return read_labels(read_shard(group[1], columns, group[2])["texts"].combine_chunks())

    groups = list(subset.iter_shard_rows())
    nouns, attributes = Counter[str](), Counter[str]()
    for shard_labels in map_concurrently(read_shard_labels, groups[:: -(-len(groups) // _VOCABULARY_SHARD_COUNT)]):
        for labels in shard_labels:
            nouns.update(noun for kind, noun, _ in labels if kind == "presence")
            attributes.update(name for kind, _, name in labels if kind == "binding")
    frequent = (nouns.most_common(_MAX_NOUNS), attributes.most_common(_MAX_ATTRIBUTES))
    return Vocabulary(*({word: index for index, (word, _) in enumerate(words)} for words in frequent))


def read_labels(texts: pa.ListArray) -> list[list[Label]]:
    """Return each image's labels from a shard's `texts` column. Captions of formats 1 and 2 are parsed for them."""
    entries, image_indices = texts.flatten(), texts.value_parent_indices()
    labels: list[list[Label]] = [[] for _ in texts]
    if "facts" in entries.type.names:
        facts = entries.field("facts")
        parts = facts.flatten().flatten().to_numpy(zero_copy_only=False).reshape(-1, 3).tolist()
        for index, label in zip(image_indices.take(facts.value_parent_indices()).to_pylist(), parts, strict=True):
            labels[index].append(label)
        return labels
    is_caption, counts = pc.equal(entries.field("kind"), CAPTION), Counter[int]()
    graphs = _get_parser().parse(entries.field("text").filter(is_caption).to_pylist())
    for index, graph in zip(image_indices.filter(is_caption).to_pylist(), graphs, strict=True):
        counts[index] += 1
        labels[index] += list_labels(graph) if counts[index] <= MAX_LABELED_CAPTIONS else []
    return labels


def pack_labels(rows: np.ndarray, labels: Sequence[Iterable[Label]], vocabulary: Vocabulary) -> PhraseLabels:
    """Pack `labels`, which has those of the image at each of `rows`. Words outside `vocabulary` are left out."""
    found = [
        (column, vocabulary.nouns[noun], vocabulary.attributes.get(name, -1) if kind == "binding" else -1)
        for column, image_labels in enumerate(labels)
        for kind, noun, name in image_labels
        if noun in vocabulary.nouns
    ]
    columns, noun_ids, attribute_ids = np.array(found, np.int64).reshape(-1, 3).T

    def build_mask(keys: np.ndarray, key_columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        distinct, indices = np.unique(keys, return_inverse=True, axis=0)
        mask = np.zeros((len(distinct), len(rows)), bool)
        mask[indices, key_columns] = True
        return distinct, indices, mask

    is_binding = attribute_ids >= 0
    nouns, noun_indices, has_noun = build_mask(noun_ids, columns)
    attributes, attribute_indices, has_attribute = build_mask(attribute_ids[is_binding], columns[is_binding])
    pairs = np.stack([noun_indices[is_binding], attribute_indices], 1)
    bindings, _, has_binding = build_mask(pairs, columns[is_binding])
    return PhraseLabels(rows, nouns, attributes, bindings, has_noun, has_attribute, has_binding)


_get_parser = functools.cache(Parser)
