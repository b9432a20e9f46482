"""Every text that training may sample for an image: its captions, negatives and positives, with triples and tokens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from structclip.backbones.inputs import Tokenizer
from structclip.backbones.spec import BackboneSpec
from structclip.config.settings import PrepareSettings
from structclip.graphs import Parser, Triple
from structclip.inputs.facts import MAX_LABELED_CAPTIONS, list_labels
from structclip.negatives import NEGATIVE_KINDS, SEMANTIC_KINDS, Rewriter
from structclip.shards.schema import CAPTION, OWN_NEGATIVE, POSITIVE
from structclip.sources import Caption


class CaptionPreprocessor:
    """Generates every semantic kind of negative, so that different recipes can train on the same shards."""

    def __init__(self, spec: BackboneSpec, settings: PrepareSettings) -> None:
        self.tokenizer = Tokenizer(spec)
        self._parser = Parser()
        self._rewriter = Rewriter(self._parser, settings.seed)
        self._per_kind = settings.rewrites_per_kind
        self._kinds = [*(NEGATIVE_KINDS if settings.random_swaps else SEMANTIC_KINDS), *settings.custom_negatives]
        self.fingerprint = self._rewriter.fingerprint

    def __call__(self, images: Sequence[Sequence[Caption]]) -> tuple[list[list[dict[str, Any]]], Counter[str]]:
        """Return each image's entries for the `texts` column, and the number of unparsed captions by reason."""
        all_captions = [caption for captions in images for caption in captions]
        all_graphs = self._parser.parse([caption.text for caption in all_captions])
        own_graphs = iter(self._parser.parse([text for caption in all_captions for text in caption.negatives]))
        graph_iterator = iter(all_graphs)
        graphs = [[next(graph_iterator) for _ in captions] for captions in images]
        negatives, positives = self._rewriter.generate_negatives_and_positives(
            graphs, self._kinds, self._per_kind, self.tokenizer
        )

        columns = []
        for image in zip(images, graphs, negatives, positives, strict=True):
            entries: list[tuple[int, str, str, Sequence[Triple]]] = []
            for index, (caption, graph, false_texts, true_texts) in enumerate(zip(*image, strict=True)):
                entries.append((index, CAPTION, caption.text, graph.triples))
                entries += [(index, OWN_NEGATIVE, text, next(own_graphs).triples) for text in caption.negatives]
                entries += [(index, rewrite.kind, rewrite.text, rewrite.triples) for rewrite in false_texts]
                entries += [(index, POSITIVE, rewrite.text, rewrite.triples) for rewrite in true_texts]
            labels = {(i, CAPTION): list_labels(graph) for i, graph in enumerate(image[1][:MAX_LABELED_CAPTIONS])}
            tokens = self.tokenizer([text for _, _, text, _ in entries])
            columns.append(
                [
                    {
                        "caption": index,
                        "kind": kind,
                        "text": text,
                        "tokens": token_ids,
                        "triples": triples,
                        "facts": labels.get((index, kind), []),
                    }
                    for (index, kind, text, triples), token_ids in zip(entries, tokens, strict=True)
                ]
            )
        return columns, Counter(graph.problem for graph in all_graphs if graph.problem)
