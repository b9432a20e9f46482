"""Analyzes sentences with the network and the rules around it, and builds their graphs from the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from structclip.graphs.assemble import Arc, CanonicalNames, assemble_graph
from structclip.graphs.cues import CUE_WORDS, Cue, find_cues, remove_cues
from structclip.graphs.graph import SceneGraph
from structclip.graphs.negation import apply_negation, restore_cues
from structclip.graphs.qualifiers import Qualifier, apply_qualifiers, find_qualifiers
from structclip.graphs.tagger import Tagger

_MIN_CUE_LOG_ODDS = 1.0
"""Above zero, because a false negation ranks the requested images last, while a missed one is no worse than CLIP."""


class SentenceAnalysis(NamedTuple):
    """The network's output for `words`, which are the words of a sentence without its `cues` and `qualifiers`."""

    words: Sequence[str]
    indices: Sequence[int]
    """The index in the sentence of each of `words`. Empty if they are the sentence's own words."""
    roles: list[int]
    tags: list[str]
    arcs: list[Arc]
    cues: Sequence[Cue] = ()
    qualifiers: Sequence[Qualifier] | None = None
    """None under the formats that have no counts, sides or alternatives."""
    sentence_tags: Sequence[str] = ()
    """The part of speech of each word of the sentence, for the words that were removed."""


def analyze_sentences(tagger: Tagger, sentences: Sequence[Sequence[str]]) -> list[SentenceAnalysis]:
    """Return the analysis of the words of each of `sentences`.

    The network reads a sentence twice if words may have to be removed. The first pass decides which negation words are
    about the image: "no" is in "a man with no socks", and is not in "no show socks".
    """
    analyses = [SentenceAnalysis(words, (), [], [], [], (), find_qualifiers(words)) for words in sentences]
    rows = [
        row for row, each in enumerate(analyses) if _get_skipped_indices(each) or CUE_WORDS.intersection(each.words)
    ]
    if rows:
        batch = tagger.tag_sentences([sentences[row] for row in rows])
        is_cue = tagger.network.score_cues(batch.states) > _MIN_CUE_LOG_ODDS
        for row, word_slice in zip(rows, batch.slices, strict=True):
            analyses[row] = _remove_words(analyses[row], batch.tags[word_slice].tolist(), is_cue[word_slice].tolist())
    batch = tagger.tag_sentences([analysis.words for analysis in analyses])
    roles, tags = batch.roles.tolist(), batch.tags.tolist()
    return [
        analysis._replace(roles=roles[word_slice], tags=tags[word_slice], arcs=arcs)
        for analysis, word_slice, arcs in zip(analyses, batch.slices, tagger.decode_arcs(batch), strict=True)
    ]


def _get_skipped_indices(analysis: SentenceAnalysis) -> set[int]:
    qualifiers = analysis.qualifiers or ()
    return {index for each in qualifiers for index in range(each.start, each.stop) if index != each.number_index}


def _remove_words(analysis: SentenceAnalysis, tags: list[str], is_cue: Sequence[bool]) -> SentenceAnalysis:
    skipped_indices = _get_skipped_indices(analysis)
    cue_indices = [index for index, is_accepted in enumerate(is_cue) if is_accepted and index not in skipped_indices]
    cues = find_cues(analysis.words, tags, cue_indices)
    words, indices = remove_cues(analysis.words, cues, skipped_indices)
    return analysis._replace(words=words, indices=indices, cues=cues, sentence_tags=tags) if words else analysis


def build_graph(graph: SceneGraph, analysis: SentenceAnalysis, names: CanonicalNames) -> None:
    """Fill in the one-sentence `graph`, which has only its words, from `analysis`."""
    affirmative = SceneGraph(graph.caption, words=analysis.words) if analysis.indices else graph
    assemble_graph(affirmative, analysis.roles, analysis.tags, analysis.arcs, names)
    if analysis.indices:
        graph.tags = analysis.sentence_tags
        restore_cues(graph, affirmative, analysis.indices)
    if analysis.cues:
        apply_negation(graph, analysis.cues)
    if analysis.qualifiers is not None:
        apply_qualifiers(graph, analysis.qualifiers)
