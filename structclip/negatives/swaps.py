"""Negatives that exchange the positions of a caption's words."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from structclip.graphs import Relation, Triple
from structclip.graphs.english import (
    CONJUNCTIONS,
    COPULAS,
    PREPOSITIONS,
    QUANTITY_NOUNS,
    choose_article,
    parse_word_set,
)
from structclip.graphs.graph import build_triples
from structclip.negatives.agreement import build_agreement_splices
from structclip.negatives.context import CandidateEdit, RewriteContext
from structclip.negatives.counts import get_attribute_key, get_head_key, get_tail_key
from structclip.negatives.image_facts import split_relation
from structclip.negatives.lexicon.adjectives import ADJECTIVES, COLORS, NUMERALS, SHADES, SUBJECTIVE_ADJECTIVES
from structclip.negatives.lexicon.nouns import ABSTRACT_NOUNS, MASS_NOUNS, NOUN_CATEGORIES, is_person, may_corefer
from structclip.negatives.lexicon.relations import ASYMMETRIC_VERBS, SYMMETRIC_PREPOSITIONS, SYMMETRIC_VERBS
from structclip.negatives.modifiers import Modifier, find_modifiers, reassign_modifiers
from structclip.negatives.sentence import Sentence, Splice
from structclip.negatives.style import Style

_POSSESSIVES = parse_word_set("his her its their")
_NUMBER_ANAPHORS = parse_word_set("it its them their they each together")
_DIRECTIONAL_PREPOSITIONS = ("at the left of", "on the right side of", "above", "under", "behind", "in front of")
_AUXILIARIES = COPULAS | {"has", "have", "'s"}
_WORD_CLASSES = {"NN": "noun", "NNS": "noun", "JJ": "adjective", "RB": "adverb"}


class _Phrase(NamedTuple):
    objects: range
    start: int
    stop: int
    is_plural: bool


def is_symmetric(link: str) -> bool:
    """Return whether the relation `link` can stay true when its head and tail are exchanged."""
    verb, preposition = split_relation(link)
    return verb in SYMMETRIC_VERBS or (preposition in SYMMETRIC_PREPOSITIONS and verb not in ASYMMETRIC_VERBS)


def swap_relation(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "an old man rides two horses" to "two horses ride an old man"."""
    sentence, nouns = context.sentence, context.sentence.nouns
    for relation in _sort_by_reversed_plausibility(context):
        link = " ".join(sentence.words[relation.start : relation.stop])
        # The words are checked as well as the name, because "a room with a bed" is (room, have, bed).
        is_worn = link == "with" and is_person(nouns[relation.head]) and relation.name in ("have", "wear")
        if not link or is_symmetric(relation.name) or (link in SYMMETRIC_PREPOSITIONS and not is_worn):
            continue
        if nouns[relation.tail] == "way" or _is_of_complement(sentence, min(relation.head, relation.tail)):
            continue  # "making its way", "a vase of flowers on a shelf"
        if sentence.style is not Style.EVERYDAY and not _is_unambiguous(sentence, relation):
            continue
        heads, tails = sentence.conjunct_groups[relation.head], sentence.conjunct_groups[relation.tail]
        if any(context.facts.has_relation(nouns[tail], relation.name, nouns[head]) for head in heads for tail in tails):
            continue
        if edit := _exchange_phrases(sentence, heads, tails):
            yield edit


def _is_unambiguous(sentence: Sentence, relation: Relation) -> bool:
    """Return whether `relation` directly connects the subject to a simple noun phrase, and can be reversed."""
    if not sentence.is_direct_relation(relation) or relation.head or sentence.entities[0].phrase_start:
        return False
    tail = sentence.entities[relation.tail]
    if sentence.get_word(tail.stop) == "of" or sentence.words[tail.phrase_start] in _POSSESSIVES:
        return False
    if any(sentence.tags[entity.phrase_start] not in ("DT", "CD") for entity in (sentence.entities[0], tail)):
        return False
    if split_relation(relation.name)[1] in _DIRECTIONAL_PREPOSITIONS and tail.stop == len(sentence.words):
        return ABSTRACT_NOUNS.isdisjoint((sentence.nouns[0], sentence.nouns[relation.tail]))
    return sentence.style is Style.PROSE and sentence.is_known_noun(0) and sentence.is_known_noun(relation.tail)


def _is_of_complement(sentence: Sentence, index: int) -> bool:
    between = sentence.words[sentence.entities[index - 1].stop : sentence.entities[index].phrase_start]
    return index > 0 and between == ["of"] and sentence.nouns[index - 1] not in ABSTRACT_NOUNS


def _sort_by_reversed_plausibility(context: RewriteContext) -> list[Relation]:
    nouns, get_plausibility = context.sentence.nouns, context.counts.get_plausibility
    return sorted(
        context.shuffle(context.sentence.graph.relations),
        key=lambda relation: (
            -(get_plausibility(get_head_key(relation.name), nouns[relation.tail]) > 0)
            - (get_plausibility(get_tail_key(relation.name), nouns[relation.head]) > 0),
            nouns[relation.tail] in ABSTRACT_NOUNS,
            abs(relation.tail - relation.head),
        ),
    )


def swap_object(context: RewriteContext) -> Iterator[CandidateEdit]:
    """Exchange objects across two relations: "a girl on a couch holding a cat" to "a girl on a cat holding a couch"."""
    sentence, nouns, get_plausibility = context.sentence, context.sentence.nouns, context.counts.get_plausibility
    relations = sentence.graph.relations
    linked_pairs = {frozenset((relation.head, relation.tail)) for relation in relations}
    for first, second in context.shuffle(combinations(relations, 2)):
        if first.name == second.name or (is_symmetric(first.name) and is_symmetric(second.name)):
            continue
        for side, get_key in (("head", get_head_key), ("tail", get_tail_key)):
            first_entity, second_entity = getattr(first, side), getattr(second, side)
            is_shared = first_entity in (second.head, second.tail) or second_entity in (first.head, first.tail)
            if is_shared or frozenset((first_entity, second_entity)) in linked_pairs:
                continue
            moves = ((first, nouns[second_entity]), (second, nouns[first_entity]))
            if any(noun in ABSTRACT_NOUNS or not get_plausibility(get_key(each.name), noun) for each, noun in moves):
                continue
            swapped = [first._replace(**{side: second_entity}), second._replace(**{side: first_entity})]
            if any(context.facts.has_relation(nouns[each.head], each.name, nouns[each.tail]) for each in swapped):
                continue
            groups = sentence.conjunct_groups
            if edit := _exchange_phrases(sentence, groups[first_entity], groups[second_entity]):
                yield edit


def _exchange_phrases(sentence: Sentence, first_group: range, second_group: range) -> CandidateEdit | None:
    """Return the edit that exchanges two groups of entities, or None if it would be ungrammatical or stay true."""
    nouns = sentence.nouns
    if not all(sentence.is_complete_noun_phrase(index) for index in (*first_group, *second_group)):
        return None
    if any(may_corefer(nouns[index], nouns[other]) for index in first_group for other in second_group):
        return None
    if second_group.start < first_group.start:
        first_group, second_group = second_group, first_group
    first = _build_phrase(sentence, first_group, second_group.start)
    second = _build_phrase(sentence, second_group, len(nouns))
    between = sentence.words[first.stop : second.start]
    if not between or between[-1] in CONJUNCTIONS or between == [sentence.get_word(first.start - 1)]:
        return None  # In a list, or in "on a chair on a porch", the swap can stay true.
    if _breaks_pronoun_agreement(sentence, first, second):
        return None
    texts = [sentence.get_text(phrase.start, phrase.stop) for phrase in (first, second)]
    after_there = sentence.get_word(first.start - 2) == "there" and sentence.words[second.start] == "the"
    if sentence.words[second.start] in _POSSESSIVES or after_there:
        rest = sentence.get_text(second.start + 1, second.stop)
        is_bare = sentence.is_plural(second_group.start) or nouns[second_group.start] in MASS_NOUNS
        texts[1] = f"{choose_article(rest) if not is_bare else 'some' if after_there else 'the'} {rest}"
    if not first.start and _lacks_article(sentence, first):
        # Keep the omission of the first article: "Man riding a horse", "Horse riding a man".
        determiner, _, rest = texts[1].partition(" ")
        texts = [f"{choose_article(texts[0])} {texts[0]}", rest if determiner in ("a", "an") else texts[1]]

    splices: list[Splice] = []
    for phrase, incoming, text in ((first, second, texts[1]), (second, first, texts[0])):
        splices.append((phrase.start, phrase.stop, text))
        splices += build_agreement_splices(sentence, phrase.objects.start, incoming.is_plural)
        if sentence.get_word(phrase.stop) == "who" and not is_person(nouns[incoming.objects.start]):
            splices.append((phrase.stop, phrase.stop + 1, "that"))
    return CandidateEdit(splices, _build_exchanged_triples(sentence, first, second))


def _breaks_pronoun_agreement(sentence: Sentence, first: _Phrase, second: _Phrase) -> bool:
    """Return whether the exchange gives "their" or "it" an antecedent of the wrong number, or "own" none."""
    words = sentence.words
    outside = [*words[first.stop : second.start], *words[second.stop :]]
    if first.is_plural != second.is_plural and not _NUMBER_ANAPHORS.isdisjoint(outside):
        return True
    return "own" in words[second.start : second.stop]


def _build_phrase(sentence: Sentence, objects: range, limit: int) -> _Phrase:
    """Return the phrase of `objects` with its complements ("a man in a red hat"), stopping before entity `limit`."""
    entities, last = sentence.entities, objects[-1]
    while (
        last + 1 < limit
        and sentence.conjunct_groups[last + 1].stop <= limit
        and sentence.is_complete_noun_phrase(last + 1)
    ):
        link = sentence.words[entities[last].stop : entities[last + 1].phrase_start]
        is_possession = any(
            relation[3:5] == (last, last + 1) and relation.name in ("wear", "have")
            for relation in sentence.graph.relations
        )
        is_possession |= NOUN_CATEGORIES.get(sentence.nouns[last + 1]) in ("top", "legwear", "accessory")
        if link != ["of"] and not (is_possession and link in (["in"], ["with"])):
            break
        last = sentence.conjunct_groups[last + 1][-1]
    start = entities[objects.start].phrase_start
    premodifiers = sentence.words[start : entities[objects.start].start]
    portion = premodifiers[premodifiers.index("of") - 1] if "of" in premodifiers[1:] else ""  # "two slices of pizza"
    is_plural = len(objects) > 1 or sentence.is_plural(objects.start) or (portion != "lots" and portion.endswith("s"))
    return _Phrase(objects, start, entities[last].stop, is_plural)


def _lacks_article(sentence: Sentence, phrase: _Phrase) -> bool:
    noun = sentence.nouns[phrase.objects.start]
    if sentence.words[phrase.start] in QUANTITY_NOUNS and sentence.words[phrase.start + 1] == "of":
        return not sentence.words[phrase.start].endswith("s")
    is_countable = (
        noun.rpartition(" ")[2] in NOUN_CATEGORIES
        and noun not in MASS_NOUNS
        and sentence.words[phrase.start] != "someone"
    )
    has_determiner = sentence.tags[phrase.start] in ("DT", "CD", "PRP$")
    return is_countable and not has_determiner and not sentence.is_plural(phrase.objects.start)


def _build_exchanged_triples(sentence: Sentence, first: _Phrase, second: _Phrase) -> list[Triple]:
    replacements = dict.fromkeys(first.objects, second.objects) | dict.fromkeys(second.objects, first.objects)
    relations = []
    for relation in sentence.graph.relations:
        name, start, stop, head, tail, negated = relation
        endpoints = sentence.entities[head].start, sentence.entities[tail].start
        if any(phrase.start <= min(endpoints) and max(endpoints) < phrase.stop for phrase in (first, second)):
            relations.append(relation)
            continue
        link = sentence.get_text(start, stop)
        if name in ("wear", "have") and link in ("in", "with") and head in replacements:
            name = link  # Only a person "in" something wears it.
        relations += [
            Relation(name, start, stop, new_head, new_tail, negated)
            for new_head in replacements.get(head, (head,))
            for new_tail in replacements.get(tail, (tail,))
        ]
    return build_triples(sentence.names, sentence.graph.attributes, relations)


def swap_attribute(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a red dress and a blue book" to "a blue dress and a red book"."""
    sentence, nouns, facts = context.sentence, context.sentence.nouns, context.facts
    candidates = []
    for first, second in context.shuffle(combinations(find_modifiers(sentence), 2)):
        if nouns[first.owner] == nouns[second.owner] or set(first.names) == set(second.names):
            continue
        names = first.names + second.names
        if (first.names[0] in NUMERALS) != (second.names[0] in NUMERALS) or SUBJECTIVE_ADJECTIVES.issuperset(names):
            continue
        if len(names) == 2 and ADJECTIVES.are_compatible(*names):
            continue
        if sentence.style is not Style.EVERYDAY and not _are_separate_colors(sentence, first, second):
            continue
        moves = ((first.names, nouns[second.owner]), (second.names, nouns[first.owner]))
        if any(all(facts.has_attribute(noun, name) for name in moved_names) for moved_names, noun in moves):
            continue
        implausible_count = sum(
            not context.counts.get_plausibility(get_attribute_key(name), noun)
            for moved_names, noun in moves
            for name in moved_names
        )
        candidates.append((implausible_count, first, second))
    for _, first, second in sorted(candidates, key=lambda candidate: candidate[0]):
        splices = sentence.build_exchange_splices((first.start, first.stop), (second.start, second.stop))
        yield CandidateEdit(splices, reassign_modifiers(sentence, {first: second.owner, second: first.owner}))


def _are_separate_colors(sentence: Sentence, first: Modifier, second: Modifier) -> bool:
    """Return whether both modifiers are colors, of noun phrases that a function word separates."""
    between = sentence.words[min(first.stop, second.stop) : max(first.start, second.start)]
    is_separated = not (PREPOSITIONS | {"and", "a", "an"}).isdisjoint(between)
    is_attributive = all(each.stop <= sentence.entities[each.owner].start for each in (first, second))
    is_color = all((COLORS | SHADES).issuperset(each.names) and each.names[-1] in COLORS for each in (first, second))
    return is_separated and is_attributive and is_color and "matter" not in sentence.words


def swap_random(context: RewriteContext) -> Iterator[CandidateEdit]:
    """Exchange two nouns, adjectives, adverbs, verbs or noun phrases. This is NegCLIP's baseline."""
    sentence = context.sentence
    spans_by_class: dict[str, list[tuple[int, int]]] = {}
    for position, tag in enumerate(sentence.tags):
        is_verb = tag[0] == "V" and sentence.words[position] not in _AUXILIARIES
        if word_class := "verb" if is_verb else _WORD_CLASSES.get(tag):
            spans_by_class.setdefault(word_class, []).append((position, position + 1))
    spans_by_class["phrase"] = [(start, stop) for _, _, stop, start, *_ in sentence.entities if stop - start >= 3]
    for spans in context.shuffle(spans for spans in spans_by_class.values() if len(spans) > 1):
        first, second = context.rng.sample(spans, 2)
        yield CandidateEdit(sentence.build_exchange_splices(first, second), None)
