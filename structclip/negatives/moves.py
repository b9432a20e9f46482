"""Negatives that move an attribute or a numeral to another entity."""

from __future__ import annotations

from collections.abc import Iterator

from structclip.graphs.english import ANAPHORS, CONJUNCTIONS, choose_article
from structclip.graphs.graph import build_triples
from structclip.negatives.agreement import build_agreement_splices
from structclip.negatives.context import CandidateEdit, RewriteContext
from structclip.negatives.counts import get_attribute_key
from structclip.negatives.inflection import pluralize
from structclip.negatives.lexicon.adjectives import COLORS, MATERIALS, NUMERALS, PATTERNS
from structclip.negatives.lexicon.nouns import ABSTRACT_NOUNS, MASS_NOUNS, NOUN_CATEGORIES, is_person, may_corefer
from structclip.negatives.modifiers import find_adjective_index, find_modifiers, reassign_modifiers
from structclip.negatives.style import Style

_SURFACE_ATTRIBUTES = COLORS | MATERIALS | PATTERNS


def move_attribute(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a red car behind a bus" to "a car behind a red bus"."""
    sentence = context.sentence
    modifiers = [
        modifier
        for modifier in find_modifiers(sentence)
        if _SURFACE_ATTRIBUTES.issuperset(modifier.names) and modifier.stop <= sentence.entities[modifier.owner].start
    ]
    for modifier, index in context.shuffle(
        (modifier, index) for modifier in modifiers for index in range(len(sentence.nouns))
    ):
        noun, position = sentence.nouns[index], find_adjective_index(sentence, index)
        if (
            position is None
            or is_person(noun)
            or noun in ABSTRACT_NOUNS
            or may_corefer(noun, sentence.nouns[modifier.owner])
        ):
            continue
        if sentence.style is not Style.EVERYDAY and not sentence.is_known_noun(index):
            continue
        has_surface_attribute = not _SURFACE_ATTRIBUTES.isdisjoint(sentence.get_attribute_names(index))
        if has_surface_attribute or sentence.get_word(modifier.stop) in CONJUNCTIONS:
            continue
        if all(
            context.counts.get_plausibility(get_attribute_key(name), noun)
            and not context.facts.has_attribute(noun, name)
            for name in modifier.names
        ):
            splices = [
                (modifier.start, modifier.stop, ""),
                (position, position, sentence.get_text(modifier.start, modifier.stop)),
            ]
            yield CandidateEdit(splices, reassign_modifiers(sentence, {modifier: index}))
    if sentence.style is Style.EVERYDAY and not NUMERALS.isdisjoint(sentence.words):
        yield from _move_count(context)


def _move_count(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "two men riding a horse" to "a man riding two horses"."""
    sentence, entities = context.sentence, context.sentence.entities
    countable_entities = [
        index
        for index, noun in enumerate(sentence.nouns)
        if noun in NOUN_CATEGORIES and noun not in MASS_NOUNS and sentence.is_complete_noun_phrase(index)
    ]
    plural_entities = [
        index for index in countable_entities if sentence.words[entities[index].phrase_start] in NUMERALS
    ]
    singular_entities = [
        index
        for index in countable_entities
        if sentence.words[entities[index].phrase_start] in ("a", "an") and not sentence.is_plural(index)
    ]
    for plural_index, singular_index in context.shuffle(
        (plural_index, singular_index) for plural_index in plural_entities for singular_index in singular_entities
    ):
        numeral = sentence.words[entities[plural_index].phrase_start]
        nouns = sentence.nouns[plural_index], sentence.nouns[singular_index]
        if (
            may_corefer(*nouns)
            or context.facts.has_attribute(nouns[1], numeral)
            or not ANAPHORS.isdisjoint(sentence.words)
        ):
            continue
        names, splices = list(sentence.names), []
        for index, noun in ((plural_index, nouns[0]), (singular_index, pluralize(nouns[1]))):
            _, start, stop, phrase_start, *_ = entities[index]
            names[index], rest = noun, f"{sentence.get_text(phrase_start + 1, start)} {noun}".lstrip()
            splices.append(
                (phrase_start, stop, f"{numeral if index == singular_index else choose_article(rest)} {rest}")
            )
            if len(sentence.conjunct_groups[index]) == 1:
                splices += build_agreement_splices(sentence, index, is_plural=index == singular_index)
        attributes = {
            attribute._replace(owner=singular_index) if attribute.name == numeral else attribute
            for attribute in sentence.graph.attributes
        }
        if not any("of" in text.split() for _, _, text in splices):
            yield CandidateEdit(splices, build_triples(names, list(attributes), sentence.graph.relations))
