"""Subject-verb agreement after an edit changes the number of a subject."""

from __future__ import annotations

from structclip.graphs.english import CONJUNCTIONS, PREPOSITIONS, RELATIVE_PRONOUNS, parse_word_set
from structclip.negatives.inflection import conjugate_verb
from structclip.negatives.sentence import Sentence, Splice

_CLAUSE_INTRODUCERS = parse_word_set("while as where when ; . whilst but")
_NON_SUBJECT_WORDS = parse_word_set("to can will he she it they this a an the")


def build_agreement_splices(sentence: Sentence, index: int, is_plural: bool) -> list[Splice]:
    """Return the splices that give the verbs of subject entity `index` the number `is_plural`."""
    splices = []
    for position in _find_finite_verbs(sentence).get(index, ()):
        verb = sentence.words[position]
        was_plural = sentence.tags[position] == "VBP" or verb == "were"
        if is_plural != was_plural:
            splices.append((position, position + 1, conjugate_verb(verb, is_plural)))
    return splices


def _find_finite_verbs(sentence: Sentence) -> dict[int, list[int]]:
    """Return the word indices of the finite verbs, keyed by the first entity of their subject."""
    verbs: dict[int, list[int]] = {}
    clause_start, subject = 0, None
    for position, (word, tag) in enumerate(zip(sentence.words, sentence.tags, strict=True)):
        if word in _CLAUSE_INTRODUCERS:
            clause_start = position
        if tag not in ("VBZ", "VBP") and word not in ("was", "were"):
            continue
        previous = sentence.get_word(position - 1 - (sentence.get_tag(position - 1) == "RB"))
        if previous in _NON_SUBJECT_WORDS or word in ("be", "'s"):
            continue
        preceding_entities = [i for i, entity in enumerate(sentence.entities) if clause_start < entity.stop <= position]
        if previous in RELATIVE_PRONOUNS:
            verb_subject = sentence.conjunct_groups[preceding_entities[-1]].start if preceding_entities else None
        elif previous == "there":
            verb_subject = next((i for i, entity in enumerate(sentence.entities) if entity.start > position), None)
            clause_start = position
        else:
            if len(preceding_entities) > 1 and _follows_object(sentence, preceding_entities[-1], position):
                verbs.setdefault(preceding_entities[-1], []).append(position)  # "the ball a boy is holding"
                continue
            candidates = (i for i in preceding_entities if _may_be_subject(sentence, i, after_verb=subject is not None))
            verb_subject = subject = (
                subject if previous in CONJUNCTIONS and subject is not None else next(candidates, None)
            )
            clause_start = position
        if verb_subject is not None:
            verbs.setdefault(verb_subject, []).append(position)
    return verbs


def _follows_object(sentence: Sentence, index: int, verb: int) -> bool:
    _, _, stop, start, *_ = sentence.entities[index]
    return stop == verb and sentence.tags[start] == "DT" and sentence.get_tag(start - 1) in ("NN", "NNS", "WDT")


def _may_be_subject(sentence: Sentence, index: int, after_verb: bool) -> bool:
    position = sentence.entities[index].phrase_start - 1
    if sentence.get_word(position) in _CLAUSE_INTRODUCERS:
        return True
    if after_verb:
        return sentence.get_word(position) in CONJUNCTIONS or sentence.get_word(position) in RELATIVE_PRONOUNS
    return sentence.get_word(position) not in PREPOSITIONS or (not index and sentence.get_word(position) == "of")
