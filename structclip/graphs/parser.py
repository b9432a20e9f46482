"""The parser: segments captions, runs the network and builds their scene graphs."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Container, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load

from structclip.errors import StructclipError, check_format_version
from structclip.fingerprints import compute_fingerprint
from structclip.graphs.arcs import ArcDecoder
from structclip.graphs.assemble import Arc, CanonicalNames, assemble_graph
from structclip.graphs.corrections import SPATIAL_WORDS, Link, correct_arcs, correct_roles, find_links
from structclip.graphs.graph import SceneGraph
from structclip.graphs.language import is_english, is_mostly_known
from structclip.graphs.negation import CUE_WORDS, Cue, apply_negation, find_cues, remove_cues, restore_cues
from structclip.graphs.network import Network
from structclip.graphs.tokens import split_sentences, tokenize

DEFAULT_WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
TABLES_FILE, WEIGHTS_FILE = "parser.json", "parser.safetensors"
FORMAT_VERSION = 2
_RULES_REVISIONS = {1: 0, 2: 2}
"""By format version. Increment a revision when a code change alters the graphs of that version."""
SUFFIX_LENGTH = 3
MAX_CHARACTERS = {1: 1000, 2: 2000}
"""By format version."""
MAX_SENTENCE_WORDS = 100
_BATCH_SIZE = 256
_RULE_TRIGGERS = CUE_WORDS | SPATIAL_WORDS

logger = logging.getLogger(__name__)


class _NetworkInput(NamedTuple):
    """One sentence as the network reads it. `indices` maps `words` to the sentence's own words if there are `cues`."""

    words: Sequence[str]
    indices: Sequence[int] = ()
    cues: Sequence[Cue] = ()
    links: Sequence[Link] = ()


class Parser:
    """Parses English captions into scene graphs.

    Args:
        directory: a directory written by `save` or by `python -m structclip.graphs.rebuild`.
        format_version: selects the parsing rules, and defaults to the version stored in `directory`. Version 1 has no
            negation and no sentence splitting; models and shards that were built with it need its graphs.
    """

    def __init__(self, directory: Path | str = DEFAULT_WEIGHTS_DIRECTORY, format_version: int | None = None) -> None:
        self.directory = Path(directory)
        try:
            self._tables = tables = json.loads((self.directory / TABLES_FILE).read_bytes())
            check_format_version(f"the parser in {directory}", tables["format_version"], FORMAT_VERSION)
            self._weights_bytes = (self.directory / WEIGHTS_FILE).read_bytes()
            self._network = Network(load(self._weights_bytes))
            # Row 0 of both embedding tables is the out-of-vocabulary row.
            self._word_ids = {word: row for row, word in enumerate(tables["words"].split(), 1)}
            self._suffix_ids = {suffix: row for row, suffix in enumerate(tables["suffixes"].split(), 1)}
            self._tags = np.array(tables["tags"], object)
            self._arc_decoder = ArcDecoder(self._network, tables["labels"])
            self.names = CanonicalNames(tables["objects"], tables["attributes"], tables["verbs"])
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            raise StructclipError(f"cannot read the parser in {directory} ({error}): restore its files") from None
        self.format_version: int = tables["format_version"] if format_version is None else format_version
        if self.format_version not in _RULES_REVISIONS:
            raise StructclipError(f"format_version must be between 1 and {FORMAT_VERSION}, not {self.format_version}")
        tables["format_version"] = self.format_version
        self.vocabulary: Container[str] = self._word_ids

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the weights, the tables, the format version and the revision of its rules."""
        weights_digest = hashlib.sha256(self._weights_bytes).hexdigest()
        return compute_fingerprint([weights_digest, self._tables, _RULES_REVISIONS[self.format_version]])

    def save(self, directory: Path | str) -> None:
        """Write the files from which `Parser(directory)` loads an equal parser. `directory` is created if missing."""
        Path(directory).mkdir(parents=True, exist_ok=True)
        Path(directory, WEIGHTS_FILE).write_bytes(self._weights_bytes)
        Path(directory, TABLES_FILE).write_text(json.dumps(self._tables), encoding="utf-8")

    def parse(self, captions: Sequence[str]) -> list[SceneGraph]:
        """Return one graph for each of `captions`. One that cannot be parsed gets an empty graph with a `problem`."""
        if isinstance(captions, str):
            raise TypeError("captions must be a list of strings, not one string")
        graphs = [self._segment_caption(caption) for caption in captions]
        sentences = [sentence for graph in graphs if not graph.problem for _, sentence in graph.get_sentences()]
        for start in range(0, len(sentences), _BATCH_SIZE):
            self._parse_batch(sentences[start : start + _BATCH_SIZE])
        for graph in graphs:
            if graph.sentences:
                graph.merge_sentences()
        return graphs

    def _segment_caption(self, caption: str) -> SceneGraph:
        """Return a graph that holds only the words, or the sentences, or the problem of `caption`."""
        is_version_1 = self.format_version == 1
        if len(caption) > MAX_CHARACTERS[self.format_version]:
            return SceneGraph(caption, "too long")
        sentences = []
        for start, stop in [(0, len(caption))] if is_version_1 else split_sentences(caption):
            text = caption[start:stop]
            sentences.append((start, SceneGraph(text, None, *tokenize(text))))
        if not any(sentence.words for _, sentence in sentences):
            return SceneGraph(caption, "empty")
        parsable = [(start, sentence) for start, sentence in sentences if 0 < len(sentence.words) <= MAX_SENTENCE_WORDS]
        if not parsable:
            return SceneGraph(caption, "too long")
        words = [word for _, sentence in parsable for word in sentence.words]
        if not (is_mostly_known if is_version_1 else is_english)(words, self._word_ids):
            return SceneGraph(caption, "not English")
        return sentences[0][1] if len(sentences) == 1 else SceneGraph(caption, sentences=parsable)

    def _build_input(self, words: Sequence[str]) -> _NetworkInput:
        if self.format_version == 1 or _RULE_TRIGGERS.isdisjoint(words):
            return _NetworkInput(words)
        cues = find_cues(words)
        affirmative_words, indices = remove_cues(words, cues)
        if not affirmative_words:
            return _NetworkInput(words)
        return _NetworkInput(affirmative_words, indices, cues, find_links(affirmative_words, indices, cues))

    def _parse_batch(self, graphs: list[SceneGraph]) -> None:
        """Fill in the one-sentence `graphs`, which hold only their words."""
        inputs = [self._build_input(graph.words) for graph in graphs]
        words = [word for network_input in inputs for word in network_input.words]
        lengths = [len(network_input.words) for network_input in inputs]
        word_slices = [slice(*bounds) for bounds in pairwise(accumulate(lengths, initial=0))]
        states = self._network.encode(
            np.array([self._word_ids.get(word, 0) for word in words]),
            np.array([self._suffix_ids.get(word[-SUFFIX_LENGTH:], 0) for word in words]),
            np.array(lengths),
        )
        roles, tag_ids = self._network.predict_roles_and_tags(states)
        tags = self._tags[tag_ids]
        for network_input, word_slice in zip(inputs, word_slices, strict=True):
            if network_input.links:
                correct_roles(network_input.words, network_input.links, roles[word_slice], tags[word_slice])
        batch_arcs = self._arc_decoder.decode(states, roles, np.array(lengths))
        role_list, tag_list = roles.tolist(), tags.tolist()
        for graph, network_input, word_slice, arcs in zip(graphs, inputs, word_slices, batch_arcs, strict=True):
            try:
                self._build_graph(graph, network_input, role_list[word_slice], tag_list[word_slice], arcs)
            except Exception:
                logger.exception("cannot parse %r", graph.caption)
                graph.problem, graph.entities, graph.attributes, graph.relations = "parser fault", (), (), ()

    def _build_graph(
        self, graph: SceneGraph, network_input: _NetworkInput, roles: list[int], tags: list[str], arcs: list[Arc]
    ) -> None:
        if network_input.links:
            arcs = correct_arcs(network_input.words, network_input.links, roles, arcs)
        if not network_input.cues:
            assemble_graph(graph, roles, tags, arcs, self.names)
            return
        affirmative = SceneGraph(graph.caption, words=network_input.words)
        assemble_graph(affirmative, roles, tags, arcs, self.names)
        restore_cues(graph, affirmative, network_input.indices)
        apply_negation(graph, network_input.cues)
