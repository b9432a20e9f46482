"""Negatives that replace one term without using the graph, for captions whose graph is unreliable."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from structclip.graphs import Triple
from structclip.graphs.english import CONJUNCTIONS, COPULAS, PREPOSITIONS, RELATIVE_PRONOUNS, parse_word_set
from structclip.negatives.context import CandidateEdit, RewriteContext, WeightedChoices
from structclip.negatives.inflection import pluralize, singularize
from structclip.negatives.lexicon import domains
from structclip.negatives.lexicon.adjectives import ADJECTIVES, COLORS, NUMERALS
from structclip.negatives.lexicon.contrasts import Contrasts
from structclip.negatives.lexicon.nouns import NOUNS
from structclip.negatives.sentence import Sentence
from structclip.negatives.style import Style

_MAX_TERM_WORDS = 2
_PHRASE_TERMINATORS = PREPOSITIONS | CONJUNCTIONS | COPULAS | RELATIVE_PRONOUNS
_PHRASE_TERMINATORS |= parse_word_set("shows showing demonstrates demonstrating reveals revealing")
_FIXED_EXPRESSIONS = parse_word_set(
    "matter scale blood wine pepper tea bowel intestine vessel cell gold plated sinus limits duct radiograph view"
)
"""Words before which an adjective is part of a fixed term: "white matter", "small bowel", "normal limits"."""


def replace_term(context: RewriteContext, is_noun: bool) -> Iterator[CandidateEdit]:
    """Replace a noun ("left femur" to "left tibia") or an adjective ("axial CT" to "coronal CT") of a domain table."""
    attribute_tables, noun_tables = _select_tables(context)
    if context.sentence.style is Style.TITLE and not any(_iter_terms(context.sentence, noun_tables)):
        # A title that names no product is usually the alt text of an everyday photograph.
        attribute_tables, noun_tables = [*attribute_tables, ADJECTIVES], [NOUNS]
    return _replace_from_tables(context, noun_tables if is_noun else attribute_tables, is_noun)


def _select_tables(context: RewriteContext) -> tuple[list[Contrasts], list[Contrasts]]:
    """Return the attribute tables and the noun tables for the domain of the sentence."""
    if context.sentence.style is Style.TITLE:
        return [domains.PRODUCT_ATTRIBUTES], [domains.PRODUCT_NOUNS]
    if context.sentence.style is Style.PROSE:
        return [domains.GENERAL_ATTRIBUTES], []
    is_medical = not context.facts.words.isdisjoint(domains.MEDICAL_MARKERS)
    noun_tables = [domains.MEDICAL_NOUNS] if is_medical else [domains.MEDICAL_NOUNS, domains.OVERHEAD_NOUNS]
    return [domains.MEDICAL_ATTRIBUTES, domains.GENERAL_ATTRIBUTES], noun_tables


def _iter_terms(sentence: Sentence, tables: Sequence[Contrasts]) -> Iterator[tuple[int, int, str, Contrasts]]:
    """Yield (start, stop, term, table) for the longest match at each position. `term` is the table's form of it."""
    start = 0
    while start < len(sentence.words):
        matches = (
            (start, stop, term, table)
            for stop in range(min(start + _MAX_TERM_WORDS, len(sentence.words)), start, -1)
            for text in [" ".join(sentence.words[start:stop])]
            for table in tables
            for term in (text, singularize(text))
            if term in table.contradicting
        )
        if match := next(matches, None):
            yield match
        start = match[1] if match else start + 1


def _replace_from_tables(
    context: RewriteContext, tables: Sequence[Contrasts], is_noun: bool
) -> Iterator[CandidateEdit]:
    sentence = context.sentence
    for start, stop, term, table in context.shuffle(_iter_terms(sentence, tables)):
        is_plural = term != " ".join(sentence.words[start:stop])
        is_valid = _is_head_noun(sentence, stop) if is_noun else not is_plural and _is_modifier(sentence, start, stop)
        if not is_valid or context.caption_words.count(sentence.words[stop - 1]) > 1:
            continue
        choices = WeightedChoices.from_weights((other, 1) for other in table.contradicting[term])
        if replacement := context.sample(choices, partial(_is_mentioned, context, table)):
            text = pluralize(replacement) if is_plural else replacement
            edit = _build_edit(sentence, *sentence.extend_to_color_name(start, stop), text)
            if sentence.allows_edit(edit.splices):
                yield edit


def _is_mentioned(context: RewriteContext, table: Contrasts, term: str) -> bool:
    return any(context.facts.words.issuperset(other.split()) for other in table.compatible[term])


def _is_head_noun(sentence: Sentence, stop: int) -> bool:
    following = sentence.get_word(stop)
    return not following[:1].isalpha() or following in _PHRASE_TERMINATORS


def _is_modifier(sentence: Sentence, start: int, stop: int) -> bool:
    """Return whether `words[start:stop]` describes something, and is not a noun or part of a fixed expression."""
    word, previous, following = sentence.words[start], sentence.get_word(start - 1), sentence.get_word(stop)
    if following in _FIXED_EXPRESSIONS or following in ("to", "-"):
        return False
    if word in ("black", "white") and {"black", "and", "white"} <= set(sentence.words[max(start - 2, 0) : stop + 2]):
        return False
    if word in NUMERALS:
        return following not in ("of", "or") and previous not in ("or", "to") and not _is_head_noun(sentence, stop)
    if sentence.style is Style.TITLE:
        return word in COLORS or not _is_head_noun(sentence, stop) or previous in (",", "-", "in", "(", "|")
    if word not in ADJECTIVES.compatible and word in domains.GENERAL_ATTRIBUTES.compatible:
        return sentence.tags[stop - 1] == "JJ" and not _is_head_noun(sentence, stop)  # "olive", "coral"
    is_noun = sentence.style is Style.PROSE and sentence.tags[stop - 1] != "JJ"
    return not is_noun and (not _is_head_noun(sentence, stop) or previous in COPULAS)


def _build_edit(sentence: Sentence, start: int, stop: int, replacement: str) -> CandidateEdit:
    term = " ".join(sentence.words[start:stop])
    triples: list[Triple] = [
        (_replace_words(head, term, replacement), relation, _replace_words(tail, term, replacement))
        for head, relation, tail in sentence.triples
    ]
    return CandidateEdit([(start, stop, replacement)], None if triples == sentence.triples else sorted(set(triples)))


def _replace_words(name: str, term: str, replacement: str) -> str:
    return f" {name} ".replace(f" {term} ", f" {replacement} ").strip()
