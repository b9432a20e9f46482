"""Negatives that add or remove a negation."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

from structclip.graphs import Attribute, Relation, Triple
from structclip.graphs.cues import Cue, find_cues
from structclip.graphs.english import ANAPHORS, COPULAS, QUANTITY_NOUNS, choose_article, parse_word_set
from structclip.graphs.graph import build_triples
from structclip.negatives.context import CandidateEdit, RewriteContext
from structclip.negatives.inflection import inflect_verb, singularize
from structclip.negatives.lexicon.domains import GENERIC_NOUNS
from structclip.negatives.lexicon.nouns import ABSTRACT_NOUNS, MASS_NOUNS, NOUN_CATEGORIES
from structclip.negatives.sentence import Sentence, Splice
from structclip.negatives.style import Style

_EXISTENTIAL_VERBS = parse_word_set("shows showing demonstrates demonstrating reveals revealing")
_UNCOUNTABLE_NOUNS = MASS_NOUNS | parse_word_set(
    """evidence hair text light sunlight smoke shade vegetation fluid makeup writing enhancement contrast equipment
    jewelry sauce money space paint power color colour rain wind land disease consolidation edema oedema"""
)


def toggle_negation(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a man with a hat" to "a man without a hat", and from "no cat on the bed" to "a cat on the bed"."""
    sentence = context.sentence
    if sentence.graph.negated_spans:
        cues = find_cues(sentence.words, sentence.tags, sorted(sentence.negated_words))
        for cue in context.shuffle(cues):
            if splices := _build_removal_splices(sentence, cue):
                yield CandidateEdit(splices, None, may_edit=frozenset(sentence.negated_words))
    elif sentence.style is not Style.TITLE:
        yield from context.shuffle(
            [*_negate_relations(sentence), *_negate_attributes(sentence), *_negate_finding(sentence)]
        )


def _build_removal_splices(sentence: Sentence, cue: Cue) -> list[Splice]:
    """Return the splices that remove `cue`, or none if the result would not be grammatical."""
    start, stop = cue.start, cue.stop
    word, previous, following = sentence.words[stop - 1], sentence.get_word(start - 1), sentence.get_word(stop)
    if not following or not {"any", "either", "nor", "yet", "else", "other"}.isdisjoint(sentence.words[stop + 1 :]):
        return []
    if previous == "but" or following in ("else", "other") or "but" in sentence.words[stop:]:
        return []
    splices: list[Splice]
    if word == "without" and cue.is_nominal:
        splices = [(start, stop + (following == "any"), "with")]
    elif word == "no":
        entity = next((entity for entity in sentence.entities if entity.stop > stop), None)
        if entity is None:
            return []
        noun = sentence.words[entity.stop - 1]
        is_bare = singularize(noun) != noun or noun in _UNCOUNTABLE_NOUNS or sentence.style is Style.SPECIALIST
        splices = [(start, stop, "" if is_bare else choose_article(following))]
    elif word in ("nobody", "nothing", "one"):
        splices = [(start, stop, cue.replacement)]
    elif word == "doesn't" or (word == "not" and sentence.words[start] == "does"):
        splices = [(start, stop + 1, inflect_verb(following, "VBZ"))]
    elif word in ("not", "don't") and sentence.words[start] in (word, "do") and following != "any":
        splices = [(start, stop, "")]
    elif cue.replacement in COPULAS:
        splices = [(start, stop, cue.replacement)]
    else:
        return []
    scope = takewhile(sentence.negated_words.__contains__, range(stop + 1, len(sentence.words)))
    return splices + [(index, index + 1, "and") for index in scope if sentence.words[index] == "or"]


def _negate_relations(sentence: Sentence) -> Iterator[CandidateEdit]:
    """Negate a relation whose words directly connect its head to its tail."""
    graph, entities = sentence.graph, sentence.entities
    for relation in graph.relations:
        tail, start, noun = entities[relation.tail], relation.start, sentence.nouns[relation.tail]
        if not sentence.is_direct_relation(relation):
            continue
        if noun in ABSTRACT_NOUNS or not sentence.is_complete_noun_phrase(relation.tail):
            continue
        previous, determiner = sentence.words[start - 1], sentence.words[tail.phrase_start]
        if sentence.words[start : relation.stop] == ["with"] and previous not in COPULAS:
            is_indefinite = determiner in ("a", "an") or tail.phrase_start == tail.start
            is_last = tail.stop == len(sentence.words) or sentence.get_tag(tail.stop) in ("VBZ", "VBP")
            if not is_indefinite or not is_last or not ANAPHORS.isdisjoint(sentence.words[tail.stop :]):
                continue
            splice = (start, start + 1, "without")
        elif (previous in ("is", "are") and sentence.get_tag(start) in ("VBG", "IN")) or (
            sentence.words[start] in ("wearing", "holding", "carrying") and sentence.style is Style.EVERYDAY
        ):
            splice = (start, start, "not")
        else:
            continue
        yield CandidateEdit([splice], _build_negated_triples(sentence, relation))


def _negate_attributes(sentence: Sentence) -> Iterator[CandidateEdit]:
    """From "the door is green" to "the door is not green"."""
    for attribute in sentence.graph.attributes:
        is_predicate = sentence.get_word(attribute.start - 1) in ("is", "are") and attribute.stop == len(sentence.words)
        if is_predicate and sentence.tags[attribute.start] in ("JJ", "VBN", "VBG"):
            splice = (attribute.start, attribute.start, "not")
            yield CandidateEdit([splice], _build_negated_triples(sentence, attribute))


def _negate_finding(sentence: Sentence) -> Iterator[CandidateEdit]:
    """From "there is a cat on the bed" to "there is no cat on the bed", and from "shows a cyst" to "shows no cyst"."""
    for index, entity in enumerate(sentence.entities):
        start, noun = entity.phrase_start, sentence.nouns[index]
        is_existential = sentence.words[max(start - 2, 0) : start] == ["there", "is"]
        is_finding = sentence.style is Style.SPECIALIST and sentence.get_word(start - 1) in _EXISTENTIAL_VERBS
        if not (is_existential or is_finding) or sentence.words[start] not in ("a", "an"):
            continue
        is_vague = noun in ABSTRACT_NOUNS or (noun in GENERIC_NOUNS and not is_finding)
        is_known = is_finding or noun in NOUN_CATEGORIES or sentence.style is not Style.EVERYDAY
        is_simple = (QUANTITY_NOUNS | {"and", "few", "little"}).isdisjoint(sentence.words[start : entity.stop + 1])
        if is_known and is_simple and not is_vague:
            yield CandidateEdit([(start, start + 1, "no")], None)


def _build_negated_triples(sentence: Sentence, element: Attribute | Relation) -> list[Triple]:
    graph = sentence.graph
    attributes = [each._replace(negated=each == element) for each in graph.attributes]
    relations = [each._replace(negated=each[:3] == element[:3]) for each in graph.relations]
    return build_triples(sentence.names, attributes, relations)
