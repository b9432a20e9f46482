"""Paraphrases that stay true. Some lengthen the caption and some shorten it, so that length predicts nothing."""

from __future__ import annotations

from collections.abc import Iterator

from structclip.graphs import Relation
from structclip.graphs.english import ANAPHORS, CONJUNCTIONS, COPULAS, PARTICIPLES, PREPOSITIONS
from structclip.graphs.graph import build_triples
from structclip.negatives.context import CandidateEdit, RewriteContext
from structclip.negatives.image_facts import split_relation
from structclip.negatives.lexicon.adjectives import ADJECTIVES, NUMERALS
from structclip.negatives.lexicon.nouns import ABSTRACT_NOUNS, NOUN_CATEGORIES, is_person, may_corefer
from structclip.negatives.lexicon.relations import CONVERSE_PREPOSITIONS
from structclip.negatives.lexicon.synonyms import ADJECTIVE_SYNONYMS, NOUN_SYNONYMS, PREPOSITION_SYNONYMS
from structclip.negatives.modifiers import find_adjective_index, find_modifiers, reassign_modifiers
from structclip.negatives.replacements import rename_element, rename_object
from structclip.negatives.sentence import Sentence
from structclip.negatives.style import Style

_MAX_SOURCE_SENTENCES = 8
_LOCATIVE_PREPOSITIONS = frozenset(
    ["in", "on", "at", "near", "next to", "beside", "under", "behind", "in front of", "inside", "on top of", "by"]
)


def _find_final_relation(sentence: Sentence) -> Relation | None:
    """Return the relation whose words and tail end `sentence`, such as "on a table" or "riding a horse"."""
    last = len(sentence.entities) - 1
    if last < 1 or sentence.entities[last].stop != len(sentence.words) or not sentence.is_complete_noun_phrase(last):
        return None
    start = sentence.entities[last].phrase_start
    final_relations = (
        candidate
        for candidate in sentence.graph.relations
        if candidate.tail == last != candidate.head and candidate.start < candidate.stop == start
    )
    return next(final_relations, None)


def _find_final_locative(sentence: Sentence) -> Relation | None:
    """Return the final relation if it is an optional prepositional phrase directly after a noun."""
    relation = _find_final_relation(sentence)
    if not relation or sentence.get_text(relation.start, relation.stop) not in _LOCATIVE_PREPOSITIONS:
        return None
    verbs = {sentence.words[other.start] for other in sentence.graph.relations if other.stop > other.start}
    is_optional = verbs.isdisjoint(("putting", "puts", "placing", "places"))
    return relation if is_optional and sentence.entities[-2].stop == relation.start else None


def reverse_relation(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a cup on a table" to "a table with a cup on it", and from the active to the passive."""
    sentence, relation = context.sentence, _find_final_relation(context.sentence)
    if not relation or relation.head or sentence.entities[0].phrase_start or not ANAPHORS.isdisjoint(sentence.words):
        return
    end, tail = len(sentence.words), sentence.nouns[relation.tail]
    subject_stop = sentence.find_predicate_start(relation.start)
    if (
        sentence.entities[-2].stop != subject_stop
        or tail in ABSTRACT_NOUNS
        or (sentence.tags[0] not in ("DT", "CD") and not sentence.is_plural(0))
    ):
        return
    complement = range(sentence.entities[0].stop, subject_stop)
    if any(sentence.tags[position][0] == "V" and sentence.words[position] != "wearing" for position in complement):
        return
    subject, target = sentence.get_text(0, subject_stop), sentence.get_text(relation.stop, end)
    is_plural, link = sentence.is_plural(relation.tail), sentence.get_text(relation.start, relation.stop)
    verb, preposition = split_relation(relation.name)
    is_finite = sentence.tags[relation.start] in ("VBZ", "VBP")
    copula = ("are " if is_plural else "is ") * (is_finite or sentence.get_word(relation.start - 1) in COPULAS)
    if link in CONVERSE_PREPOSITIONS:
        text = f"{target} {copula}{CONVERSE_PREPOSITIONS[link]} {subject}"
    elif (
        not preposition
        and verb in PARTICIPLES
        and context.names.get_lemma(link) == verb
        and sentence.tags[relation.start] != "VBN"
    ):
        text = f"{target} {copula}{'' if is_finite else 'being '}{PARTICIPLES[verb]} by {subject}"
    elif preposition in _LOCATIVE_PREPOSITIONS and link.endswith(preposition) and not is_finite and not is_person(tail):
        text = f"{target} with {subject} {link} {'them' if is_plural else 'it'}"
    else:
        return
    yield CandidateEdit([(0, end, text)], None)


def reorder(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a cat and a dog" to "a dog and a cat", and from "black and white" to "white and black"."""
    sentence, words = context.sentence, context.sentence.words
    spans = [
        ((first.phrase_start, first.stop), (other.phrase_start, other.stop))
        for index, (first, other) in enumerate(zip(sentence.entities, sentence.entities[1:], strict=False))
        if len(sentence.conjunct_groups[index]) == 2
        and sentence.conjunct_groups[index].start == index
        and sentence.is_complete_noun_phrase(index)
        and sentence.is_complete_noun_phrase(index + 1)
        and sentence.get_word(other.stop) not in ("of", "with", "in")
        and (sentence.tags[first.phrase_start] == "DT") == (sentence.tags[other.phrase_start] == "DT")
        and (sentence.tags[other.phrase_start] == "DT" or first.phrase_start == first.start)
        and ANAPHORS.isdisjoint(words[first.phrase_start : other.stop])
    ]
    spans += [
        ((modifier.start, modifier.start + 1), (modifier.stop - 1, modifier.stop))
        for modifier in find_modifiers(sentence)
        if modifier.stop - modifier.start == 3
        and words[modifier.start + 1] == "and"
        and sentence.nouns[modifier.owner] not in ABSTRACT_NOUNS
    ]
    for first, other in context.shuffle(spans):
        yield CandidateEdit(sentence.build_exchange_splices(first, other), sentence.triples)


def front_phrase(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a man flies a kite on a beach" to "on a beach, a man flies a kite"."""
    sentence, relation = context.sentence, _find_final_locative(context.sentence)
    if relation and relation.head == 0 and len(sentence.entities) > 2 and sentence.entities[0].phrase_start == 0:
        end = len(sentence.words)
        if ANAPHORS.isdisjoint(sentence.words[relation.start :]) and "," not in sentence.words:
            yield CandidateEdit(
                [(0, 0, sentence.get_text(relation.start, end) + ","), (relation.start, end, "")], sentence.triples
            )


def reframe(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a cat on a bed" to "there is a cat on a bed" or "a cat is positioned on a bed"."""
    sentence = context.sentence
    if not sentence.entities or sentence.entities[0].phrase_start or sentence.tags[0] not in ("DT", "CD"):
        return
    if sentence.nouns[0] in ABSTRACT_NOUNS or any(tag in ("VBZ", "VBP", "VBD") for tag in sentence.tags):
        return
    subject = sentence.conjunct_groups[0]
    copula, after = "are" if len(subject) > 1 or sentence.is_plural(0) else "is", sentence.entities[subject[-1]].stop
    splices = [(0, 0, context.rng.choice(["a photo of", "an image of", "the image shows", "a picture showing"]))]
    if sentence.words[0] != "the":
        splices.append((0, 0, f"there {copula}"))
    if sentence.get_tag(after) == "VBG" and sentence.tags.count("VBG") == 1:
        splices += 2 * [(after, after, copula)]
    elif len(sentence.entities) == len(subject) + 1 and sentence.get_text(
        after, sentence.entities[-1].phrase_start
    ) in _LOCATIVE_PREPOSITIONS - {"in"}:
        splices += 2 * [(after, after, f"{copula} {context.rng.choice(['positioned', 'located', 'situated'])}")]
    yield CandidateEdit([context.rng.choice(splices)], sentence.triples)


def replace_with_synonym(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a large couch" to "a big couch" or "a large sofa"."""
    sentence, graph, choose = context.sentence, context.sentence.graph, context.rng.choice
    movable_starts = {modifier.start for modifier in find_modifiers(sentence)}
    for element_type, index in context.shuffle(
        (element_type, i)
        for element_type, parts in enumerate((graph.entities, graph.attributes, graph.relations))
        for i in range(len(parts))
    ):
        if element_type == 0:
            if (
                sentence.nouns[index] in NOUN_SYNONYMS
                and sentence.is_complete_noun_phrase(index)
                and sentence.get_tag(graph.entities[index].start - 1) != "NN"
            ):
                yield rename_object(context, index, choose(NOUN_SYNONYMS[sentence.nouns[index]]))
        elif element_type == 1:
            attribute = graph.attributes[index]
            if attribute.name in ADJECTIVE_SYNONYMS and attribute.start in movable_starts:
                synonym = choose(ADJECTIVE_SYNONYMS[attribute.name])
                yield rename_element(sentence, attribute, (attribute.start, attribute.stop, synonym), synonym)
        else:
            _, start, stop, _, _, _ = graph.relations[index]
            start += sentence.get_word(start) not in PREPOSITIONS
            if (link := sentence.get_text(start, stop)) in PREPOSITION_SYNONYMS:
                yield CandidateEdit([(start, stop, choose(PREPOSITION_SYNONYMS[link]))], None)


def drop_detail(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a red bus on a street" to "a bus on a street" or "a red bus"."""
    sentence = context.sentence
    edits = [
        CandidateEdit([(modifier.start, modifier.stop, "")], reassign_modifiers(sentence, {modifier: None}))
        for modifier in find_modifiers(sentence)
        if modifier.stop <= sentence.entities[modifier.owner].start
        and modifier.names[-1] in ADJECTIVES.compatible
        and sentence.get_word(modifier.stop) not in CONJUNCTIONS
        and sentence.get_word(modifier.start - 1) != ","
    ]
    if (relation := _find_final_locative(sentence)) and len(sentence.entities) > 2:
        attributes = [attribute for attribute in sentence.graph.attributes if attribute.owner != relation.tail]
        relations = [
            candidate for candidate in sentence.graph.relations if relation.tail not in (candidate.head, candidate.tail)
        ]
        edits.append(
            CandidateEdit(
                [(relation.start, len(sentence.words), "")], build_triples(sentence.names, attributes, relations)
            )
        )
    yield from context.shuffle(edits)


def add_detail(context: RewriteContext) -> Iterator[CandidateEdit]:
    """Copy an attribute or a final prepositional phrase from another caption of the image."""
    sources = context.rng.sample(context.facts.sentences, min(len(context.facts.sentences), _MAX_SOURCE_SENTENCES))
    for other in sources:
        if other is context.sentence or other.protected_words or other.style is not Style.EVERYDAY:
            continue
        for copy_detail in context.shuffle([_copy_attribute, _copy_phrase]):
            yield from copy_detail(context, other)


def _find_coreferent_entity(sentence: Sentence, other: Sentence, index: int) -> int | None:
    """Return the entity of `sentence` that is entity `index` of `other`, or None if either sentence is ambiguous."""
    noun = other.nouns[index]
    if noun not in sentence.nouns or noun in ABSTRACT_NOUNS:
        return None
    if any(sum(may_corefer(noun, each) for each in caption.nouns) > 1 for caption in (sentence, other)):
        return None
    own_index = sentence.nouns.index(noun)
    return own_index if sentence.is_plural(own_index) == other.is_plural(index) else None


def _copy_attribute(context: RewriteContext, other: Sentence) -> Iterator[CandidateEdit]:
    sentence = context.sentence
    for modifier in find_modifiers(other):
        index = _find_coreferent_entity(sentence, other, modifier.owner)
        if index is None or modifier.names[0] in NUMERALS or sentence.get_attribute_names(index):
            continue
        if (position := find_adjective_index(sentence, index)) is not None and set(sentence.words).isdisjoint(
            modifier.names
        ):
            added = [(sentence.names[index], "is", name) for name in modifier.names]
            yield CandidateEdit(
                [(position, position, other.get_text(modifier.start, modifier.stop))],
                sorted([*sentence.triples, *added]),
            )


def _copy_phrase(context: RewriteContext, other: Sentence) -> Iterator[CandidateEdit]:
    sentence, relation, end = context.sentence, _find_final_relation(other), len(context.sentence.words)
    if (
        not relation
        or _find_coreferent_entity(sentence, other, relation.head) != 0
        or sentence.entities[-1].stop != end
    ):
        return
    verb, preposition = split_relation(relation.name)
    start, tail = relation.start + bool(verb), other.nouns[relation.tail]
    if (
        preposition not in _LOCATIVE_PREPOSITIONS
        or other.get_text(start, relation.stop) != preposition
        or preposition in sentence.get_text(0, end)
    ):
        return
    # A second noun for an entity that is already mentioned would imply two entities.
    is_mentioned = any(
        may_corefer(tail, noun) or NOUN_CATEGORIES.get(tail, 0) == NOUN_CATEGORIES.get(noun) for noun in sentence.nouns
    )
    if not is_mentioned and tail not in sentence.words and ANAPHORS.isdisjoint(other.words[start:]):
        added = [(other.names[relation.tail], "is", name) for name in other.get_attribute_names(relation.tail)]
        added.append((sentence.names[0], preposition, other.names[relation.tail]))
        yield CandidateEdit([(end, end, other.get_text(start, len(other.words)))], sorted({*sentence.triples, *added}))
