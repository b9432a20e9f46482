"""The parser: segments captions, runs the network and builds their scene graphs."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Container, Sequence
from functools import cached_property
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load

from structclip.errors import StructclipError, check_format_version
from structclip.fingerprints import compute_fingerprint
from structclip.graphs.analysis import analyze_sentences, build_graph
from structclip.graphs.assemble import CanonicalNames
from structclip.graphs.graph import SceneGraph
from structclip.graphs.language import is_english, is_mostly_known
from structclip.graphs.stored_formats import analyze_stored_format
from structclip.graphs.tagger import Tagger
from structclip.graphs.tokens import split_sentences, tokenize, tokenize_with_exclusions

DEFAULT_WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
TABLES_FILE, WEIGHTS_FILE = "parser.json", "parser.safetensors"
FORMAT_VERSION = 3
_RULES_REVISIONS = {1: 0, 2: 2, 3: 0}
"""By format version. Increment a revision when a code change alters the graphs of that version."""
MAX_CHARACTERS = {1: 1000, 2: 2000, 3: 2000}
"""By format version."""
MAX_SENTENCE_WORDS = 100
_BATCH_SIZE = 256

logger = logging.getLogger(__name__)


class Parser:
    """Parses English captions into scene graphs.

    Args:
        directory: a directory written by `save` or by `python -m tools.parser`.
        format_version: selects the parsing rules, and defaults to the version stored in `directory`. Models and shards
            that were built with an earlier version need its graphs.
    """

    def __init__(self, directory: Path | str = DEFAULT_WEIGHTS_DIRECTORY, format_version: int | None = None) -> None:
        self.directory = Path(directory)
        try:
            self._tables = tables = json.loads((self.directory / TABLES_FILE).read_bytes())
            check_format_version(f"the parser in {directory}", tables["format_version"], FORMAT_VERSION)
            self._weights_bytes = (self.directory / WEIGHTS_FILE).read_bytes()
            self._tagger = Tagger(load(self._weights_bytes), tables)
            self.names = CanonicalNames(tables["objects"], tables["attributes"], tables["verbs"])
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            raise StructclipError(f"cannot read the parser in {directory} ({error}): restore its files") from None
        self.format_version: int = tables["format_version"] if format_version is None else format_version
        if self.format_version not in _RULES_REVISIONS:
            raise StructclipError(f"format_version must be between 1 and {FORMAT_VERSION}, not {self.format_version}")
        tables["format_version"] = self.format_version
        self.vocabulary: Container[str] = self._tagger.word_ids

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
        """Return a graph that has only the words, or the sentences, or the problem of `caption`."""
        is_version_1 = self.format_version == 1
        if len(caption) > MAX_CHARACTERS[self.format_version]:
            return SceneGraph(caption, "too long")
        split_words = tokenize_with_exclusions if self.format_version == FORMAT_VERSION else tokenize
        sentences = []
        for start, stop in [(0, len(caption))] if is_version_1 else split_sentences(caption):
            text = caption[start:stop]
            sentences.append((start, SceneGraph(text, None, *split_words(text))))
        if not any(sentence.words for _, sentence in sentences):
            return SceneGraph(caption, "empty")
        parsable = [(start, sentence) for start, sentence in sentences if 0 < len(sentence.words) <= MAX_SENTENCE_WORDS]
        if not parsable:
            return SceneGraph(caption, "too long")
        words = [word for _, sentence in parsable for word in sentence.words]
        if not (is_mostly_known if is_version_1 else is_english)(words, self.vocabulary):
            return SceneGraph(caption, "not English")
        return sentences[0][1] if len(sentences) == 1 else SceneGraph(caption, sentences=parsable)

    def _parse_batch(self, graphs: list[SceneGraph]) -> None:
        """Fill in the one-sentence `graphs`, which have only their words."""
        sentences = [graph.words for graph in graphs]
        if self.format_version == FORMAT_VERSION:
            analyses = analyze_sentences(self._tagger, sentences)
        else:
            analyses = analyze_stored_format(self._tagger, sentences, self.format_version)
        for graph, analysis in zip(graphs, analyses, strict=True):
            try:
                build_graph(graph, analysis, self.names)
            except Exception:
                logger.exception("cannot parse %r", graph.caption)
                graph.problem, graph.entities, graph.attributes, graph.relations = "parser error", (), (), ()
