"""Applies the rewrite rules to the captions of each image."""

from __future__ import annotations

import hashlib
import logging
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from structclip.errors import StructclipError
from structclip.fingerprints import compute_fingerprint
from structclip.graphs import Parser, SceneGraph, Triple
from structclip.negatives.context import RewriteContext
from structclip.negatives.context_window import Tokenize, count_visible_characters
from structclip.negatives.counts import COUNTS_FILE, CooccurrenceCounts
from structclip.negatives.custom import CustomNegative, load_custom_negatives
from structclip.negatives.image_facts import ImageFacts
from structclip.negatives.kinds import NEGATIVE_KINDS
from structclip.negatives.rules import NEGATIVE_RULES, POSITIVE_RULES, Rule
from structclip.negatives.sentence import Sentence
from structclip.negatives.style import classify_style
from structclip.plugins import is_plugin_address

_RULES_REVISION = 3
"""Increment it when a change to the rules or the lexicon alters the rewrites."""
_MAX_PASSES = 50
_MAX_CUSTOM_NEGATIVES = 50

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Rewrite:
    """An edited caption, the kind of edit, and the triples of the result."""

    text: str
    kind: str
    triples: list[Triple]


class _PendingRewrite(NamedTuple):
    text: str
    kind: str
    triples: list[Triple] | None
    """None if `text` must be parsed."""


class _CaptionEditor:
    """Applies rules to the sentences of one caption, and discards invalid and duplicate results."""

    def __init__(self, graph: SceneGraph, contexts: Sequence[RewriteContext], visible_length: int) -> None:
        self._graph, self._contexts, self._visible_length = graph, contexts, visible_length
        self._seen_texts: set[str] = set()
        self.shuffle = contexts[0].shuffle

    def iter_rewrites(self, rule: Rule, pass_count: int = 1) -> Iterator[_PendingRewrite]:
        """Yield the new rewrites from `pass_count` calls of `rule` on each sentence that starts within the context."""
        if self._contexts[0].sentence.style not in rule.styles:
            return
        contexts = self._contexts
        if len(contexts) > 1:
            contexts = self.shuffle(context for context in contexts if context.sentence.offset < self._visible_length)
        for _ in range(1 if rule.is_exhaustive else pass_count):
            has_candidates = False
            for context in contexts:
                sentence = context.sentence
                for splices, triples, may_edit in rule.function(context):
                    has_candidates = True
                    if not sentence.allows_edit(splices, may_edit):
                        continue
                    if self._visible_length < len(self._graph.caption):
                        last_word = max(max(stop, 1) for _, stop, _ in splices) - 1
                        if sentence.offset + sentence.graph.offsets[last_word][1] > self._visible_length:
                            continue
                    rewrite = self._build_rewrite(sentence, sentence.apply_splices(splices), rule.kind, triples)
                    if rewrite.text not in self._seen_texts and not context.facts.has_caption(rewrite.text):
                        self._seen_texts.add(rewrite.text)
                        yield rewrite
            if not has_candidates:
                return

    def _build_rewrite(self, sentence: Sentence, text: str, kind: str, triples: list[Triple] | None) -> _PendingRewrite:
        """Return the rewrite of the whole caption in which `sentence` becomes `text`, with `triples`."""
        if self._graph.sentences:
            caption = self._graph.caption
            text = caption[: sentence.offset] + text + caption[sentence.offset + len(sentence.graph.caption) :]
            if triples is not None:
                others = (context.sentence for context in self._contexts if context.sentence is not sentence)
                triples = sorted({*triples, *(triple for other in others for triple in other.triples)})
        return _PendingRewrite(text, kind, triples)


_Generate = Callable[[_CaptionEditor], Iterable[_PendingRewrite]]


def _build_negative_generator(kinds: Sequence[str], per_kind: int | None) -> _Generate:
    if unknown_kinds := sorted({kind for kind in kinds if kind not in NEGATIVE_KINDS and not is_plugin_address(kind)}):
        raise StructclipError(
            f"unknown kind of negative {', '.join(unknown_kinds)}: choose from {', '.join(NEGATIVE_KINDS)}, "
            "or give module:Class"
        )
    rule_groups = [[rule for rule in NEGATIVE_RULES if rule.kind == kind] for kind in NEGATIVE_KINDS if kind in kinds]
    pass_count = 1 if per_kind is None else min(per_kind, _MAX_PASSES)

    def generate(editor: _CaptionEditor) -> Iterator[_PendingRewrite]:
        for rules in rule_groups:
            yield from islice((each for rule in rules for each in editor.iter_rewrites(rule, pass_count)), per_kind)

    return generate


def _build_positive_generator(per_caption: int) -> _Generate:
    def generate_round_robin(editor: _CaptionEditor) -> Iterator[_PendingRewrite]:
        queue = [editor.iter_rewrites(rule) for rule in editor.shuffle(POSITIVE_RULES)]
        for rewrites in queue:
            if rewrite := next(rewrites, None):
                yield rewrite
                queue.append(rewrites)

    return lambda editor: islice(generate_round_robin(editor), per_caption)


class Rewriter:
    """Makes negatives and positives. They depend only on `seed`, the arguments and the captions of the same image.

    Args:
        parser: the parser that produced the graphs.
        seed: seeds the choice of edits and words.
        reparse: whether to parse every rewrite for its triples, instead of editing the caption's graph.
    """

    def __init__(self, parser: Parser, seed: int = 0, reparse: bool = False) -> None:
        self._parser, self._seed, self._reparse, self._counts = parser, seed, reparse, CooccurrenceCounts()
        self._custom_negatives: dict[str, CustomNegative] = {}
        counts_digest = hashlib.sha256(COUNTS_FILE.read_bytes()).hexdigest()
        self.fingerprint = compute_fingerprint([parser.fingerprint, seed, reparse, counts_digest, _RULES_REVISION])

    def negatives(
        self,
        images: Sequence[Sequence[SceneGraph]],
        kinds: Sequence[str],
        per_kind: int | None = None,
        *,
        tokenize: Tokenize | None = None,
    ) -> list[list[list[Rewrite]]]:
        """Return the negatives of each caption, indexed by image and then by caption.

        Args:
            images: the caption graphs of each image.
            kinds: names from `NEGATIVE_KINDS`, or the `module:Class` of a `CustomNegative`.
            per_kind: the most negatives of one kind for a caption. With None, one for each editable position.
            tokenize: the model's tokenizer, which truncates to its context; no edit falls past the context. The
                default is an estimate of CLIP's.
        """
        [negatives] = self._rewrite_images(images, [_build_negative_generator(kinds, per_kind)], tokenize)
        return self._add_custom_negatives(negatives, images, kinds, per_kind, tokenize)

    def positives(
        self, images: Sequence[Sequence[SceneGraph]], per_caption: int, *, tokenize: Tokenize | None = None
    ) -> list[list[list[Rewrite]]]:
        """Return up to `per_caption` true paraphrases of each caption, of different kinds where possible.

        `images`, `tokenize` and the indexing of the result are as for `negatives`.
        """
        return self._rewrite_images(images, [_build_positive_generator(per_caption)], tokenize)[0]

    def generate_negatives_and_positives(
        self, images: Sequence[Sequence[SceneGraph]], kinds: Sequence[str], per_kind: int, tokenize: Tokenize
    ) -> list[list[list[list[Rewrite]]]]:
        """Return `negatives` and 2 * `per_kind` `positives`, from one analysis."""
        generators = [_build_negative_generator(kinds, per_kind), _build_positive_generator(2 * per_kind)]
        negatives, positives = self._rewrite_images(images, generators, tokenize)
        return [self._add_custom_negatives(negatives, images, kinds, per_kind, tokenize), positives]

    def _add_custom_negatives(
        self,
        negatives: list[list[list[Rewrite]]],
        images: Sequence[Sequence[SceneGraph]],
        kinds: Sequence[str],
        per_kind: int | None,
        tokenize: Tokenize | None,
    ) -> list[list[list[Rewrite]]]:
        """Append the negatives of the custom `kinds` to `negatives`, and return it."""
        for kind, custom_class in load_custom_negatives(kinds).items():
            if kind not in self._custom_negatives:
                self._custom_negatives[kind] = custom_class()
            pending = [
                (rewrites, text)
                for graphs, image_negatives in zip(images, negatives, strict=True)
                for graph, rewrites in zip(graphs, image_negatives, strict=True)
                for text in self._generate_custom_texts(kind, graph, graphs, tokenize)[:per_kind]
            ]
            for (rewrites, text), graph in zip(pending, self._parser.parse([text for _, text in pending]), strict=True):
                rewrites.append(Rewrite(text, kind, graph.triples))
        return negatives

    def _generate_custom_texts(
        self, kind: str, graph: SceneGraph, image_graphs: Sequence[SceneGraph], tokenize: Tokenize | None
    ) -> list[str]:
        """Return the distinct negatives of `kind` that the model can tell from every caption of the image."""
        rng = random.Random(f"{self._seed} {graph.caption}")
        try:
            result = self._custom_negatives[kind].generate_negatives(graph, image_graphs, rng)
            texts = list(islice(result, _MAX_CUSTOM_NEGATIVES))
        except Exception as error:
            raise StructclipError(f"the kind of negative {kind} failed on {graph.caption!r}: {error!r}") from error
        if isinstance(result, str) or not all(isinstance(text, str) for text in texts):
            raise StructclipError(f"{kind}.generate_negatives must return an iterable of strings, not {result!r}")
        texts = [*(each.caption for each in image_graphs), *filter(str.strip, texts)]
        keys = [*map(tuple, tokenize(texts) if tokenize else (text.lower().split() for text in texts))]
        return [
            text for index, text in enumerate(texts) if index >= len(image_graphs) and keys[index] not in keys[:index]
        ]

    def _build_sentences(self, graph: SceneGraph) -> list[Sentence]:
        style = classify_style(graph, self._parser.vocabulary, self._counts)
        return [Sentence(part, offset, style, self._parser.vocabulary) for offset, part in graph.get_sentences()]

    def _rewrite_images(
        self, images: Sequence[Sequence[SceneGraph]], generators: Sequence[_Generate], tokenize: Tokenize | None
    ) -> list[list[list[list[Rewrite]]]]:
        """Return the rewrites, indexed by generator, image and caption."""
        pending = [self._rewrite_captions(graphs, generators, tokenize) for graphs in images]
        return [self._complete_triples([image[row] for image in pending]) for row in range(len(generators))]

    def _complete_triples(self, pending: list[list[list[_PendingRewrite]]]) -> list[list[list[Rewrite]]]:
        rewrites = (rewrite for image in pending for caption in image for rewrite in caption)
        graphs = iter(self._parser.parse([text for text, _, triples in rewrites if triples is None or self._reparse]))
        return [
            [
                [
                    Rewrite(text, kind, next(graphs).triples if triples is None or self._reparse else triples)
                    for text, kind, triples in caption
                ]
                for caption in image
            ]
            for image in pending
        ]

    def _rewrite_captions(
        self, graphs: Sequence[SceneGraph], generators: Sequence[_Generate], tokenize: Tokenize | None
    ) -> list[list[list[_PendingRewrite]]]:
        """Return the rewrites of one image, indexed by generator and caption."""
        captions = [[] if graph.problem else self._build_sentences(graph) for graph in graphs]
        facts = ImageFacts([graph.caption for graph in graphs], [each for sentences in captions for each in sentences])
        results: list[list[list[_PendingRewrite]]] = [[[] for _ in graphs] for _ in generators]
        for index, (graph, sentences) in enumerate(zip(graphs, captions, strict=True)):
            if not sentences:
                continue
            visible_length = count_visible_characters(graph, tokenize, self._parser.vocabulary)
            for generate, rewrites in zip(generators, results, strict=True):
                rng = random.Random(f"{self._seed} {' '.join(graph.words)}")
                contexts = [
                    RewriteContext(sentence, graph.words, facts, self._counts, self._parser.names, rng)
                    for sentence in sentences
                ]
                try:
                    rewrites[index] = list(generate(_CaptionEditor(graph, contexts, visible_length)))
                except Exception:
                    logger.exception("cannot rewrite %r", graph.caption)
        return results
