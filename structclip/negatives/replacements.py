"""Negatives that replace an adjective or a noun with a contradicting one that is plausible in its context."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from math import prod

from structclip.graphs import Attribute, Relation
from structclip.graphs.cues import CUE_WORDS
from structclip.graphs.graph import build_triples
from structclip.negatives.context import CandidateEdit, RewriteContext, WeightedChoices
from structclip.negatives.counts import TOTAL_KEY, CooccurrenceCounts, get_attribute_key, get_head_key, get_tail_key
from structclip.negatives.inflection import pluralize, singularize
from structclip.negatives.lexicon.adjectives import ADJECTIVES, COLORS, NUMERALS
from structclip.negatives.lexicon.nouns import (
    ABSTRACT_NOUNS,
    COUNT_OR_MASS_NOUNS,
    FEMALE_NOUNS,
    MALE_NOUNS,
    MASS_NOUNS,
    NOUN_CATEGORIES,
    NOUNS,
    is_person,
)
from structclip.negatives.modifiers import find_modifiers
from structclip.negatives.sentence import Sentence, Splice
from structclip.negatives.style import Style

_PRIVATIVE_ADJECTIVES = ("barefoot", "shirtless", "bald", "hairless", "empty", "abandoned")
_TO_FEMALE = {"his": "her", "him": "her", "he": "she", "himself": "herself"}
_TO_MALE = {"her": "his", "she": "he", "herself": "himself"}


def replace_attribute(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a red bus" to "a green bus"."""
    sentence, graph = context.sentence, context.sentence.graph
    movable_words = {
        position for modifier in find_modifiers(sentence) for position in range(modifier.start, modifier.stop)
    }
    for attribute in context.shuffle(
        attribute for attribute in graph.attributes if attribute.stop - 1 in movable_words
    ):
        start = attribute.start if attribute.name in ADJECTIVES.contradicting else attribute.stop - 1
        word = attribute.name if start == attribute.start else sentence.words[start]
        noun = sentence.nouns[attribute.owner]
        others = {other.name for other in graph.attributes if other.owner == attribute.owner and other != attribute}
        if replacement := context.sample(
            get_attribute_choices(context.counts, word, noun), partial(is_excluded_attribute, context, others - COLORS)
        ):
            start = sentence.extend_to_color_name(start, attribute.stop)[0]
            name = " ".join([*sentence.words[attribute.start : start], replacement])
            triples = sentence.build_renamed_triples(attribute, name) if start >= attribute.start else None
            yield CandidateEdit([(start, attribute.stop, replacement)], triples)


def is_excluded_attribute(context: RewriteContext, existing_attributes: set[str], attribute: str) -> bool:
    """Return whether a caption mentions `attribute`, or it contradicts `existing_attributes` ("clean and messy")."""
    if attribute in _PRIVATIVE_ADJECTIVES and not CUE_WORDS.isdisjoint(context.facts.words):
        return True  # "barefoot" is true of a child "without shoes".
    return context.facts.mentions_attribute(attribute) or not existing_attributes.isdisjoint(
        ADJECTIVES.contradicting.get(attribute, ())
    )


@lru_cache(maxsize=1 << 15)
def get_attribute_choices(counts: CooccurrenceCounts, attribute: str, noun: str) -> WeightedChoices:
    """Return the attributes that contradict `attribute`, weighted by their plausibility for `noun`."""
    if (attribute in COLORS and is_person(noun)) or (
        attribute in ("young", "little") and NOUN_CATEGORIES.get(noun) == "child"
    ):
        return WeightedChoices.from_weights([])
    others = ADJECTIVES.contradicting.get(attribute, ())
    plausibilities = [counts.get_plausibility(get_attribute_key(other), noun) for other in others]
    default_weight = 0.5 if attribute in NUMERALS or not any(plausibilities) else 0
    return WeightedChoices.from_weights(
        (other, score**0.7 or default_weight) for other, score in zip(others, plausibilities, strict=True)
    )


def replace_object(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a man riding a horse" to "a man riding a camel" or "a woman riding a horse"."""
    sentence, graph = context.sentence, context.sentence.graph
    for index in context.shuffle(range(len(sentence.nouns))):
        noun, entity = sentence.nouns[index], sentence.entities[index]
        if noun not in NOUNS.contradicting or noun in ABSTRACT_NOUNS or sentence.nouns.count(noun) > 1:
            continue
        if sentence.style is not Style.EVERYDAY and not _is_safe_to_replace(context, index):
            continue
        follows_noun = entity.start > entity.phrase_start and sentence.tags[entity.start - 1] in ("NN", "VBG")
        if follows_noun or sentence.get_tag(entity.stop) in ("NN", "NNS"):
            continue  # Part of a compound noun.
        keys = [get_attribute_key(attribute.name) for attribute in graph.attributes if attribute.owner == index]
        keys += [get_head_key(relation.name) for relation in graph.relations if relation.head == index]
        keys += [get_tail_key(relation.name) for relation in graph.relations if relation.tail == index]
        form = get_noun_form(sentence, index)
        if replacement := context.sample(
            _get_object_choices(context.counts, noun, form, tuple(keys)), context.facts.mentions_noun
        ):
            edit = rename_object(context, index, replacement)
            pronouns = _TO_FEMALE if noun in MALE_NOUNS and replacement in FEMALE_NOUNS else {}
            pronouns = _TO_MALE if noun in FEMALE_NOUNS and replacement in MALE_NOUNS else pronouns
            for position, word in enumerate(sentence.words if pronouns else ()):
                if word in pronouns:
                    is_object = word == "her" and sentence.tags[position] == "PRP"
                    edit.splices.append((position, position + 1, "him" if is_object else pronouns[word]))
            yield edit


def _is_safe_to_replace(context: RewriteContext, index: int) -> bool:
    """Return whether entity `index` is unambiguous, and no other part of a long caption refers to it."""
    sentence, words = context.sentence, context.caption_words
    noun = sentence.nouns[index].rpartition(" ")[2]
    if noun in MALE_NOUNS | FEMALE_NOUNS and len(words) > len(sentence.words):
        return (_TO_FEMALE | _TO_MALE).keys().isdisjoint(words) and words.count(noun) == 1
    return sentence.is_known_noun(index) and sum(singularize(word) == noun for word in words) == 1


def get_noun_form(sentence: Sentence, index: int) -> str:
    """Return the form that a replacement for entity `index` must have: "plural", "countable" or "mass"."""
    if sentence.is_plural(index):
        return "plural"
    entity, noun = sentence.entities[index], sentence.nouns[index]
    premodifiers = sentence.words[entity.phrase_start : entity.start]
    if "of" in premodifiers:
        return "mass"
    has_article = premodifiers[:1] in (["a"], ["an"], ["one"], ["another"])
    return (
        "mass"
        if not has_article and (noun in MASS_NOUNS or (noun in COUNT_OR_MASS_NOUNS and premodifiers[:1] != ["the"]))
        else "countable"
    )


def matches_noun_form(noun: str, form: str) -> bool:
    """Return whether `noun` can be used in `form`, a result of `get_noun_form`."""
    return noun in COUNT_OR_MASS_NOUNS or (noun in MASS_NOUNS) == (form == "mass")


def rename_element(sentence: Sentence, element: Attribute | Relation, splice: Splice, name: str) -> CandidateEdit:
    """Return the edit that applies `splice`, and renames `element` to `name` in the triples."""
    return CandidateEdit([splice], sentence.build_renamed_triples(element, name.strip()))


def rename_object(context: RewriteContext, index: int, noun: str) -> CandidateEdit:
    """Return the edit that replaces the noun of entity `index` with the singular `noun`, in the same number."""
    sentence, entity = context.sentence, context.sentence.entities[index]
    text = pluralize(noun) if sentence.is_plural(index) else noun
    names = [*sentence.names[:index], context.names.objects.get(text, text), *sentence.names[index + 1 :]]
    triples = build_triples(names, sentence.graph.attributes, sentence.graph.relations)
    return CandidateEdit([(entity.start, entity.stop, text)], triples)


@lru_cache(maxsize=1 << 15)
def _get_object_choices(counts: CooccurrenceCounts, noun: str, form: str, keys: tuple[str, ...]) -> WeightedChoices:
    def get_weight(other: str) -> float:
        total = counts.get_noun_counts(TOTAL_KEY).get(other, 0) + 10
        return (total * prod((counts.get_noun_counts(key).get(other, 0) + 0.1) / total for key in keys)) ** 0.6

    others = [other for other in NOUNS.contradicting[noun] if matches_noun_form(other, form)]
    if form == "mass" and noun in COUNT_OR_MASS_NOUNS:
        others += [other for other in NOUNS.contradicting[noun] if other in MASS_NOUNS]
    return WeightedChoices.from_weights((other, get_weight(other)) for other in others)
