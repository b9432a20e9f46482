"""Rewrites that add an attribute or an object that no caption of the image mentions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial

from structclip.graphs.english import ANAPHORS, CONJUNCTIONS, choose_article, parse_word_set
from structclip.negatives.agreement import build_agreement_splices
from structclip.negatives.context import CandidateEdit, RewriteContext, WeightedChoices
from structclip.negatives.counts import TOTAL_KEY, CooccurrenceCounts, get_attribute_key, get_cooccurrence_key
from structclip.negatives.lexicon.adjectives import NUMERALS
from structclip.negatives.lexicon.nouns import (
    ABSTRACT_NOUNS,
    CATEGORIES,
    HYPERNYMS,
    MASS_NOUNS,
    NOUN_CATEGORIES,
    NOUNS,
    is_person,
)
from structclip.negatives.modifiers import find_adjective_index
from structclip.negatives.replacements import get_attribute_choices, is_excluded_attribute
from structclip.negatives.sentence import Sentence
from structclip.negatives.style import Style

_ABSENCE_PROBABILITY = 0.25
_NO_COLOR_CATEGORIES = parse_word_set("person child pet animal dish produce drink game land surface water")
_SCENERY_CATEGORIES = ("building", "land", "surface", "water")
_BRIGHT_COLORS = ("red", "blue", "green", "yellow", "orange", "pink", "purple")
_COORDINATING_RELATIONS = frozenset(
    ["with", "have", "hold", "carry", "wear", "eat", "next to", "near", "beside", "fill with", "top with"]
)
# These are often in an image without being mentioned, so adding one can be true.
_UBIQUITOUS_NOUNS = parse_word_set("man woman table chair car plate cup plant shelf ball bottle lamp hat cap helmet")
_INSERTABLE_NOUNS = {
    addition
    for contradicting in NOUNS.contradicting.values()
    for addition in contradicting
    if CATEGORIES[NOUN_CATEGORIES[addition]].is_portable
}
_INSERTABLE_NOUNS -= _UBIQUITOUS_NOUNS | MASS_NOUNS


def add_attribute(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a bus" to "a green bus" if another caption calls it red, and otherwise to "a rusty bus"."""
    sentence = context.sentence
    concrete_entities = context.shuffle(
        index for index, noun in enumerate(sentence.nouns) if noun not in ABSTRACT_NOUNS
    )
    slots = [
        (index, position)
        for index in concrete_entities
        if (position := find_adjective_index(sentence, index)) is not None
    ]
    lexicon_slots = [
        (index, position) for index, position in slots if sentence.nouns[index].rpartition(" ")[2] in NOUN_CATEGORIES
    ]
    if sentence.style is not Style.EVERYDAY:
        slots = lexicon_slots = [
            (index, position)
            for index, position in slots
            if sentence.is_known_noun(index) and sentence.get_tag(position) != "JJ"
        ]
    # The order of two adjectives is unknown for a noun outside the lexicon, so it must have none yet.
    fallback_slots = lexicon_slots or [slot for slot in slots if sentence.get_tag(slot[1]) in ("NN", "NNS")]
    for contradicts, candidate_slots in ((True, slots), (False, fallback_slots)):
        for index, position in candidate_slots:
            noun = sentence.nouns[index]
            existing_attributes = sentence.get_attribute_names(index)
            if not contradicts:
                choices = _get_salient_attribute_choices(context.counts, noun)
            elif stated_attributes := sorted(context.facts.get_attributes(noun) - existing_attributes - NUMERALS):
                choices = get_attribute_choices(context.counts, context.rng.choice(stated_attributes), noun)
            else:
                continue
            if addition := context.sample(choices, partial(is_excluded_attribute, context, existing_attributes)):
                yield CandidateEdit(
                    [(position, position, addition)],
                    sorted([*sentence.triples, (sentence.names[index], "is", addition)]),
                )


@lru_cache(maxsize=1 << 12)
def _get_salient_attribute_choices(counts: CooccurrenceCounts, noun: str) -> WeightedChoices:
    """Return attributes that a caption would mention if `noun` had them. Colors seen with `noun` weigh more."""
    category = NOUN_CATEGORIES.get(noun) or NOUN_CATEGORIES.get(noun.rpartition(" ")[2])
    salient_attributes = dict.fromkeys(
        CATEGORIES[category].salient_attributes.split() if category else ["muddy", "striped", "tiny"], 1.0
    )
    if category and category not in _NO_COLOR_CATEGORIES:
        color_counts = {
            color: counts.get_noun_counts(get_attribute_key(color)).get(noun, 0) for color in _BRIGHT_COLORS
        }
        total = counts.get_noun_counts(TOTAL_KEY).get(noun, 0)
        salient_attributes |= {color: 2 for color, count in color_counts.items() if 0 < count < total / 25}
    return WeightedChoices.from_weights(salient_attributes.items())


def add_object(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a cat on a couch" to "a cat and a rabbit on a couch" or "a cat on a couch next to a laptop"."""
    sentence = context.sentence
    sites = [(_add_conjunct, index) for index, noun in enumerate(sentence.nouns) if noun in NOUN_CATEGORIES]
    for add, index in context.shuffle([*sites, (_add_neighbor, len(sentence.nouns) - 1)] if sentence.nouns else []):
        if sentence.is_complete_noun_phrase(index):
            yield from add(context, index)


def _add_conjunct(context: RewriteContext, index: int) -> Iterator[CandidateEdit]:
    sentence, noun, entity = context.sentence, context.sentence.nouns[index], context.sentence.entities[index]
    as_tail = [relation.name for relation in sentence.graph.relations if relation.tail == index]
    is_subject = not entity.phrase_start
    if len(sentence.conjunct_groups[index]) > 1 or sentence.get_word(entity.stop) in ("of", *CONJUNCTIONS):
        return
    if not is_subject and not (as_tail and _COORDINATING_RELATIONS.issuperset(as_tail)):
        return
    if is_subject and (
        not ANAPHORS.isdisjoint(sentence.words) or sentence.get_word(entity.stop) in ("in", "with", "wearing")
    ):
        return
    if addition := _sample_absent_noun(context, _get_cohyponym_choices(context.counts, noun)):
        name, existing_name = context.names.objects.get(addition, addition), sentence.names[index]
        copies = [
            (name if head == existing_name else head, relation, name if tail == existing_name else tail)
            for head, relation, tail in sentence.triples
            if relation not in ("is", "is not") and existing_name in (head, tail)
        ]
        if is_subject and sentence.tags[0] == "DT" and context.rng.random() < 0.5:
            splice = (0, 0, f"{_add_article(addition)} and")
        else:
            text = f"{sentence.get_text(entity.start, entity.stop)} and {_add_article(addition)}"
            splice = (entity.start, entity.stop, text)
        yield CandidateEdit(
            [splice, *build_agreement_splices(sentence, index, is_plural=True)], sorted({*sentence.triples, *copies})
        )


def _add_neighbor(context: RewriteContext, index: int) -> Iterator[CandidateEdit]:
    sentence, end = context.sentence, len(context.sentence.words)
    if sentence.entities[index].stop != end:
        return
    link = context.rng.choice(["next to", "near", "beside"])
    if link.split()[0] in sentence.words:
        return
    anchor = _choose_anchor_noun(context)
    if addition := _sample_absent_noun(context, _get_neighbor_choices(context.counts, anchor)):
        added = (sentence.names[_find_anchor_entity(sentence)], link, context.names.objects.get(addition, addition))
        yield CandidateEdit([(end, end, f"{link} {_add_article(addition)}")], sorted([*sentence.triples, added]))


def add_absence(context: RewriteContext) -> Iterator[CandidateEdit]:
    """Make a positive, from "a cat on a couch" to "a cat on a couch without a laptop".

    Few true captions contain a negation, so without these a model could learn that the word itself marks a negative.
    """
    sentence, end = context.sentence, len(context.sentence.words)
    if context.rng.random() >= _ABSENCE_PROBABILITY or not sentence.nouns or sentence.entities[-1].stop != end:
        return
    choices = _get_neighbor_choices(context.counts, _choose_anchor_noun(context))
    if "with" not in sentence.words and (noun := _sample_absent_noun(context, choices)):
        phrase = context.rng.choice([f"without {_add_article(noun)}", f"with no {noun}"])
        triple = (sentence.names[_find_anchor_entity(sentence)], "not with", context.names.objects.get(noun, noun))
        yield CandidateEdit([(end, end, phrase)], sorted([*sentence.triples, triple]))


def _choose_anchor_noun(context: RewriteContext) -> str:
    """Return a noun of the sentence whose co-occurrences suit an added object, or "" if it has only scenery."""
    nouns = [noun if noun in NOUN_CATEGORIES else noun.rpartition(" ")[2] for noun in context.sentence.nouns]
    candidates = [noun for noun in nouns if NOUN_CATEGORIES.get(noun, "land") not in _SCENERY_CATEGORIES]
    return context.rng.choice(candidates) if candidates else ""


def _find_anchor_entity(sentence: Sentence) -> int:
    """Return the entity that a phrase at the end of `sentence` most likely modifies."""
    return sentence.graph.relations[0].head if sentence.graph.relations else 0


def _add_article(noun: str) -> str:
    return noun if noun in MASS_NOUNS else f"{choose_article(noun)} {noun}"


def _sample_absent_noun(context: RewriteContext, choices: WeightedChoices) -> str | None:
    """Return a noun that no caption mentions, itself or by a hypernym such as "people" or "vegetables"."""
    facts = context.facts
    return context.sample(
        choices, lambda noun: facts.mentions_noun(noun) or not facts.words.isdisjoint(HYPERNYMS[NOUN_CATEGORIES[noun]])
    )


@lru_cache(maxsize=1 << 12)
def _get_cohyponym_choices(counts: CooccurrenceCounts, noun: str) -> WeightedChoices:
    if is_person(noun):
        others: tuple[str, ...] = ("dog", "boy", "girl", "woman", "man")
    else:
        others = NOUNS.contradicting.get(noun, ()) if CATEGORIES[NOUN_CATEGORIES[noun]].is_portable else ()
    cooccurrence_counts = counts.get_noun_counts(get_cooccurrence_key(noun))
    return WeightedChoices.from_weights(
        (other, (cooccurrence_counts.get(other, 0) + 1) ** 0.3)
        for other in others
        if is_person(other) or other not in _UBIQUITOUS_NOUNS
    )


@lru_cache(maxsize=1 << 12)
def _get_neighbor_choices(counts: CooccurrenceCounts, noun: str) -> WeightedChoices:
    cooccurrence_counts = counts.get_noun_counts(get_cooccurrence_key(noun))
    return WeightedChoices.from_weights(
        (other, (count - 0.9) ** 0.6)
        for other, count in cooccurrence_counts.items()
        if count > 1 and other in _INSERTABLE_NOUNS
    )
