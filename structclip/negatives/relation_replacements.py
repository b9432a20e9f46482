"""Negatives that replace a verb or a preposition with a contradicting one that is plausible in its context."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial

from structclip.graphs import Relation
from structclip.graphs.assemble import CanonicalNames
from structclip.graphs.english import PREPOSITIONS
from structclip.negatives.context import CandidateEdit, RewriteContext, WeightedChoices
from structclip.negatives.counts import CooccurrenceCounts, get_attribute_key, get_head_key, get_tail_key
from structclip.negatives.image_facts import split_relation
from structclip.negatives.inflection import inflect_verb
from structclip.negatives.lexicon.nouns import ABSTRACT_NOUNS, NOUN_CATEGORIES, is_person
from structclip.negatives.lexicon.relations import (
    DISTANCE_ANTONYMS,
    GENERIC_TRANSITIVE_VERBS,
    INTRANSITIVE_VERBS,
    SLOPE_NOUNS,
    SPATIAL_PREPOSITIONS,
    TRANSITIVE_VERBS,
)
from structclip.negatives.replacements import rename_element
from structclip.negatives.style import Style

_ACTIVE_TAGS = ("VBG", "VBZ", "VBP")
_IMPLAUSIBLE_TAIL_CATEGORIES = {
    "under": ("land", "room", "person", "surface"),
    "behind": ("land", "room", "surface", "water"),
}
_DISTANCE_ANTONYM_PROBABILITY = 0.2
"""True captions seldom contain "far from", so frequent use would teach a model to reject the phrase itself."""


def replace_relation(context: RewriteContext) -> Iterator[CandidateEdit]:
    """From "a cat sitting on a chair": "a cat sitting under a chair", "a cat standing on a chair"."""
    sentence = context.sentence
    # Relations may share words, as in "riding a bike down a hill". Those words belong to the nearest tail.
    relations = sorted(sentence.graph.relations, key=lambda relation: -relation.tail)
    links = {relation.start: relation for relation in relations if relation.stop > relation.start}
    if sentence.style is not Style.EVERYDAY:
        links = {
            start: relation
            for start, relation in links.items()
            if sentence.is_direct_relation(relation)
            and all(map(sentence.is_known_noun, (relation.head, relation.tail)))
        }
    for replace, relation in context.shuffle(
        (function, relation) for relation in links.values() for function in (_replace_verb, _replace_preposition)
    ):
        yield from replace(context, relation)
    yield from _replace_intransitive_verb(context)


def _replace_preposition(context: RewriteContext, relation: Relation) -> Iterator[CandidateEdit]:
    sentence = context.sentence
    verb, preposition = split_relation(relation.name)
    start = relation.start + bool(verb)
    if start + 1 < relation.stop and sentence.words[start] in ("up", "down"):
        start += 1  # "sitting down on"
    head, tail = sentence.nouns[relation.head], sentence.nouns[relation.tail]
    written_preposition = " ".join(sentence.words[start : relation.stop])
    if (
        not SPATIAL_PREPOSITIONS.are_compatible(written_preposition, preposition)
        or sentence.entities[relation.tail].phrase_start != relation.stop
    ):
        return
    if tail in ABSTRACT_NOUNS or sentence.get_word(start - 1) in PREPOSITIONS - {"up", "down"}:
        return
    if (
        not verb
        and written_preposition in DISTANCE_ANTONYMS
        and not relation.head
        and context.rng.random() < _DISTANCE_ANTONYM_PROBABILITY
    ):
        replacement: str | None = DISTANCE_ANTONYMS[written_preposition]
    else:
        replacement = context.sample(
            _get_preposition_choices(context.counts, verb, written_preposition, tail),
            lambda candidate: context.facts.has_relation(head, candidate, tail),
        )
    if replacement:
        name = f"{verb} {'under' if replacement == 'below' else replacement}"
        yield rename_element(sentence, relation, (start, relation.stop, replacement), name)


@lru_cache(maxsize=1 << 15)
def _get_preposition_choices(counts: CooccurrenceCounts, verb: str, preposition: str, tail: str) -> WeightedChoices:
    def get_weight(other: str) -> float:
        if (verb and not counts.get_noun_counts(get_tail_key(f"{verb} {other}"))) or (
            other in ("up", "down") and tail not in SLOPE_NOUNS
        ):
            return 0
        if NOUN_CATEGORIES.get(tail) in _IMPLAUSIBLE_TAIL_CATEGORIES.get(other, ()):
            return 0
        score = counts.get_plausibility(get_tail_key(other), tail)
        return (
            score * (score >= 1 or tail not in NOUN_CATEGORIES)
            + 3 * counts.get_plausibility(get_tail_key(f"{verb} {other}"), tail)
        ) ** 0.6

    return WeightedChoices.from_weights(
        (other, get_weight(other)) for other in SPATIAL_PREPOSITIONS.contradicting.get(preposition, ())
    )


def _replace_verb(context: RewriteContext, relation: Relation) -> Iterator[CandidateEdit]:
    sentence, position = context.sentence, relation.start
    verb, preposition = split_relation(relation.name)
    is_active = sentence.tags[position] in _ACTIVE_TAGS or sentence.words[position] == "parked"
    if (
        not verb
        or not is_active
        or context.names.get_lemma(sentence.words[position]) != verb
        or sentence.get_word(position - 1) == "to"
    ):
        return
    head, tail = sentence.nouns[relation.head], sentence.nouns[relation.tail]
    choices = _get_verb_choices(context.counts, context.names, verb, preposition, head, tail)
    if not (replacement := context.sample(choices, partial(_is_verb_mentioned, context))):
        return
    new_verb, _, new_preposition = replacement.partition(" ")
    text, name = _inflect_like(context, new_verb, position), f"{context.names.get_lemma(new_verb)} {new_preposition}"
    if new_preposition == preposition:
        following = sentence.get_word(position + 1)
        has_particle = following in ("up", "down", "out") and not preposition.startswith(following)
        yield rename_element(sentence, relation, (position, position + 1 + has_particle, text), name)
    elif sentence.entities[relation.tail].phrase_start == relation.stop:
        yield rename_element(sentence, relation, (position, relation.stop, f"{text} {new_preposition}".strip()), name)


@lru_cache(maxsize=1 << 15)
def _get_verb_choices(
    counts: CooccurrenceCounts, names: CanonicalNames, verb: str, preposition: str, head: str, tail: str
) -> WeightedChoices:
    """Return contradicting verbs in their -ing form, each with `preposition` or, less often, another plausible one."""

    def get_weight(other: str, other_preposition: str) -> float:
        relation = f"{names.get_lemma(other)} {other_preposition}".strip()
        is_plausible_agent = is_person(head) or counts.get_plausibility(get_head_key(relation), head) > 0
        score = counts.get_plausibility(get_tail_key(relation), tail)
        if other_preposition != preposition:
            return 0.3 * (score >= 1 and is_plausible_agent)
        return (
            is_plausible_agent * (score + 0.02 * (other in GENERIC_TRANSITIVE_VERBS and tail in NOUN_CATEGORIES))
        ) ** 0.5

    prepositions = dict.fromkeys([preposition, "on", "in", "next to"]) if preposition else [preposition]
    links = [
        (other, each) for other in _get_contradicting_verbs(names, verb, bool(preposition)) for each in prepositions
    ]
    if verb == "ride" and not preposition:
        links += [("standing", "next to"), ("walking", "with")]
    return WeightedChoices.from_weights((" ".join(link).strip(), get_weight(*link)) for link in links)


def _replace_intransitive_verb(context: RewriteContext) -> Iterator[CandidateEdit]:
    """Replace a verb with no object, which is an attribute in the graph: "a man standing"."""
    sentence = context.sentence
    for element in sentence.graph.attributes:
        follows_owner = (
            element.start >= sentence.entities[element.owner].stop
            and sentence.get_word(element.stop) not in PREPOSITIONS
        )
        if (
            follows_owner
            and element.name in INTRANSITIVE_VERBS.contradicting
            and element.name == sentence.get_text(element.start, element.stop)
        ):
            weighted_verbs = (
                (verb, context.counts.get_plausibility(get_attribute_key(verb), sentence.nouns[element.owner]))
                for verb in INTRANSITIVE_VERBS.contradicting[element.name]
            )
            choices = WeightedChoices.from_weights(weighted_verbs)
            if replacement := context.sample(choices, partial(_is_verb_mentioned, context)):
                yield rename_element(sentence, element, (element.start, element.stop, replacement), replacement)


@lru_cache(maxsize=1 << 12)
def _get_contradicting_verbs(names: CanonicalNames, lemma: str, has_preposition: bool) -> tuple[str, ...]:
    table = INTRANSITIVE_VERBS if has_preposition else TRANSITIVE_VERBS
    return next(
        (contradicting for form, contradicting in table.contradicting.items() if names.get_lemma(form) == lemma), ()
    )


def _is_verb_mentioned(context: RewriteContext, link: str) -> bool:
    verb = link.partition(" ")[0]
    return verb in context.facts.words or context.names.get_lemma(verb) in context.facts.words


def _inflect_like(context: RewriteContext, verb: str, position: int) -> str:
    """Return the -ing form `verb` inflected like the word at `position`."""
    lemma = "lie" if verb == "lying" else context.names.get_lemma(verb)
    return {"VBZ": inflect_verb(lemma, "VBZ"), "VBP": lemma}.get(
        context.sentence.tags[position], "parked" if verb == "parking" else verb
    )
