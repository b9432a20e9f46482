"""Builds full sentences, with exact graphs, out of FACTUAL's short phrases.

FACTUAL's captions average seven words and often lack articles and finite verbs. Real captions are twice as long.
"""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from structclip.graphs.assemble import CanonicalNames
from structclip.graphs.english import COPULAS, PREPOSITIONS, choose_article, parse_word_set
from structclip.graphs.lemmas import guess_singular
from structclip.graphs.network import Role
from structclip.negatives.inflection import inflect_verb
from tools.parser import augment
from tools.parser.examples import ParserExample, Word, WordEdge, parse_tagged_words

_PEOPLE = parse_word_set("man woman person boy girl lady guy child kid")
_CAPTION_PREFIXES = [
    "a/DT picture/NN of/IN",
    "a/DT photo/NN of/IN",
    "an/DT image/NN of/IN",
    "a/DT close/NN up/NN of/IN",
]
_CAPTION_PREFIXES += ["a/DT view/NN of/IN", "a/DT close-up/NN of/IN", "this/DT is/VBZ", "a/DT photograph/NN of/IN"]
_CAPTION_PREFIXES += ["the/DT image/NN shows/VBZ", "a/DT picture/NN showing/VBG", "the/DT photo/NN depicts/VBZ"]
_QUANTIFIERS = ["a/DT couple/NN of/IN", "a/DT bunch/NN of/IN", "a/DT lot/NN of/IN", "a/DT variety/NN of/IN", "some/DT"]
_QUANTIFIERS += ["several/JJ", "many/JJ", "a/DT few/JJ", "a/DT number/NN of/IN", "a/DT herd/NN of/IN", "various/JJ"]
_ADVERBS = ["together", "alone", "quietly", "happily", "slowly", "peacefully", "closely", "quickly"]


def _is_modifier(word: Word) -> bool:
    return word.role in (Role.ATTRIBUTE, Role.ATTRIBUTE_INNER) or word.tag == "JJ"


def _get_subject_class(word: Word) -> str:
    return "person" if word.text in _PEOPLE else word.text


def _find_predicate_start(example: ParserExample) -> int | None:
    """Return the index of "on" in "a man is on a boat", or None if `example` has another structure."""
    objects, words = example.objects, example.words
    if len(objects) < 2 or words[-1] is not objects[-1] or any(word.tag in ("EX", "PRP", ".") for word in words):
        return None
    start = words.index(objects[0]) + 1
    if any(word.tag in ("IN", "VBZ") and word.role == Role.OTHER for word in words[:start]):
        return None
    start += words[start].text in COPULAS
    starts_predicate = words[start].text in PREPOSITIONS - {"of"} or words[start].tag in ("VBG", "VBN")
    later_verb = any(word.tag in ("VBZ", "VBP") for word in words[start:])
    has_relation = any(objects[0] in edge[:2] and edge.label != "is" for edge in example.edges)
    return start if starts_predicate and has_relation and not later_verb else None


def _is_tree(example: ParserExample) -> bool:
    """Return whether each object after the first adds exactly one relation. Other graphs are noisy when joined."""
    return sum(edge.label != "is" for edge in example.edges) == len(example.objects) - 1


class Composer:
    """Samples synthetic sentences from the phrases of `examples`."""

    def __init__(self, examples: Sequence[ParserExample], names: CanonicalNames, rng: random.Random) -> None:
        self._names, self._rng = names, rng
        self._clauses = [example for example in examples if _find_predicate_start(example) and _is_tree(example)]
        self._by_subject: dict[tuple[str, bool], list[ParserExample]] = defaultdict(list)
        self._adjectives: dict[str, list[Word]] = defaultdict(list)
        self._conjuncts: dict[str, list[list[Word]]] = defaultdict(list)
        for example in self._clauses:
            is_verbal = example.words[_find_predicate_start(example) or 0].tag[0] == "V"
            self._by_subject[_get_subject_class(example.objects[0]), is_verbal].append(example)
        for example in examples:
            for head, tail, label, _ in example.edges:
                index = example.words.index(tail)
                is_single_word = not index or example.words[index - 1].role != Role.ATTRIBUTE_INNER
                if (
                    label == "is"
                    and is_single_word
                    and tail.tag in ("JJ", "NN", "VBN")
                    and index < example.words.index(head)
                ):
                    self._adjectives[head.text].append(tail)
                elif label != "is" and head.tag != "PRP" and tail.tag != "PRP":
                    self._conjuncts[head.text].append(example.get_name_words(tail))
                    self._conjuncts["<" + tail.text].append(example.get_name_words(head))
        self._all_adjectives = [word for pool in self._adjectives.values() for word in pool if word.tag == "JJ"]

    def compose_sentence(self) -> ParserExample:
        """Return a new example: a list of objects, one clause, or two joined clauses."""
        draw = self._rng.random()
        if draw < 0.05:
            return self._compose_list()
        if draw > 0.12:
            return self._compose_clause(extensions=self._rng.choice([0, 1, 1, 1, 2, 2]))
        builders: list[Callable[[], ParserExample]] = [self._compose_description, partial(self._compose_clause, 0)]
        first, second = (build() for build in self._rng.choices(builders, [1, 2], k=2))
        conjunction = parse_tagged_words(
            self._rng.choice(["and/CC", "and/CC", "while/IN", "while/IN", "as/IN", ",/, and/CC", "./."])
        )
        return ParserExample([*first.words, *conjunction, *second.words], first.edges + second.edges)

    def _compose_description(self) -> ParserExample:
        """Return a sentence such as "the door is green"."""
        name = self._sample_object()
        adjective = Word(self._rng.choice(self._all_adjectives).text, "JJ", Role.ATTRIBUTE)
        copula = parse_tagged_words("are/VBP" if name[-1].tag == "NNS" else "is/VBZ")
        return ParserExample(
            [*parse_tagged_words("the/DT"), *name, *copula, adjective], [WordEdge(name[-1], adjective, "is")]
        )

    def _compose_clause(self, extensions: int) -> ParserExample:
        get_random = self._rng.random
        example = self._rng.choice(self._clauses).copy()
        subject = example.objects[0]
        start = example.words.index(subject) + 1
        del example.words[start : _find_predicate_start(example)]
        predicate_words = [example.words[start]]
        for _ in range(extensions):
            noun = subject if get_random() < 0.65 else example.words[-1]
            first_word = self._extend(example, noun, noun is subject and predicate_words[-1].tag[0] == "V")
            if first_word and noun is subject:
                predicate_words.append(first_word)
        if get_random() < 0.15:
            augment.reverse_relation(example, self._rng)
        if get_random() < 0.15:
            augment.change_preposition(example, self._rng)
        last = example.words[-1]
        if get_random() < 0.08:
            self._append_neighbor(example, subject)
        is_plural = subject.tag == "NNS"
        if get_random() < 0.15:
            self._coordinate(example, last)
        if get_random() < 0.07:
            is_plural |= self._coordinate(example, subject)
        for noun in example.objects:
            self._add_modifiers(example, noun)
        if (
            get_random() < 0.25
            and len(predicate_words) == 1
            and augment.invert_clause(example, predicate_words[0], self._names)
        ):
            return example
        if get_random() < 0.12:
            there = "there/EX are/VBP" if is_plural else "there/EX is/VBZ"
            example.words[:0] = parse_tagged_words(there if get_random() < 0.5 else self._rng.choice(_CAPTION_PREFIXES))
        elif get_random() < 0.6:
            main = next((word for word in predicate_words if word.tag[0] == "V"), predicate_words[-1])
            self._conjugate(example, main, is_plural)
        if get_random() < 0.15 and len(predicate_words) > 1:
            augment.move_phrase_to_front(example, predicate_words[-1])
        elif get_random() < 0.1:
            after_verb = example.words.index(predicate_words[0]) + 1
            follows_verb = predicate_words[0].tag[0] == "V" and example.words[after_verb].text in PREPOSITIONS
            example.words.insert(
                after_verb if follows_verb else len(example.words), Word(self._rng.choice(_ADVERBS), "RB")
            )
        return example

    def _sample_object(self) -> list[Word]:
        other = self._rng.choice(self._clauses).copy()
        return other.get_name_words(self._rng.choice(other.objects))

    def _compose_list(self) -> ParserExample:
        """Return objects with no relation, such as "a red dress and a blue book"."""
        example = ParserExample(self._sample_object())
        for conjunction in self._rng.choice([["and/CC"], ["and/CC"], [",/,", "and/CC"]]):
            example.words += [*parse_tagged_words(conjunction), *self._sample_object()]
        for noun in example.objects:
            self._add_modifiers(example, noun, adjective_probability=0.7)
        return example

    def _append_neighbor(self, example: ParserExample, subject: Word) -> None:
        link, name = self._rng.choice(["next to", "near", "beside"]), self._sample_object()
        example.words += [*(Word(text, "IN") for text in link.split()), *name]
        example.edges.append(WordEdge(subject, name[-1], link))

    def _extend(self, example: ParserExample, noun: Word, after_verb: bool) -> Word | None:
        """Append a predicate from another example whose subject is like `noun`, and return its first word."""
        is_last = noun is example.words[-1]
        is_verbal = self._rng.random() < (0.2 if is_last else 0.45 if after_verb else 0.8)
        others = self._by_subject.get((_get_subject_class(noun), is_verbal))
        if not others:
            return None
        other = self._rng.choice(others).copy()
        other_subject, predicate = other.objects[0], other.words[_find_predicate_start(other) :]
        if {word.text for word in example.objects} & {word.text for word in predicate}:
            return None
        if (
            predicate[0].text in ("in", "with")
            and not is_last
            and any(e.label in ("wear", "have") for e in other.edges)
        ):
            # A clothing phrase directly follows its wearer: "a man in a hat riding a horse".
            index = example.words.index(noun) + 1
            example.words[index:index] = predicate
            first_word = None
        else:
            if is_verbal and after_verb and self._rng.random() < 0.6:
                example.words += parse_tagged_words(self._rng.choice(["and/CC", "while/IN", ",/,"]))
            example.words += predicate
            first_word = predicate[0]
            if is_last and self._rng.random() < 0.15:
                self._conjugate(example, first_word, noun.tag == "NNS", relative=True)
        copied_words = {*predicate, other_subject, None}
        for head, tail, label, verb in other.edges:
            if copied_words >= {head, tail, verb}:
                example.edges.append(
                    WordEdge(
                        noun if head is other_subject else head, noun if tail is other_subject else tail, label, verb
                    )
                )
        return first_word

    def _coordinate(self, example: ParserExample, noun: Word) -> bool:
        """Extend `noun` to a list such as "a fork and a knife"; return whether it changed."""
        links = [edge for edge in example.edges if noun in edge[:2] and edge.label != "is"]
        if len(links) != 1:
            return False
        link = links[0]
        conjuncts = self._conjuncts.get(link.head.text if link.tail is noun else "<" + link.tail.text, [])
        names = self._rng.sample(conjuncts, min(len(conjuncts), self._rng.choice([1, 1, 2])))
        names = [name for name in names if name[-1].text != noun.text]
        added: list[Word] = []
        for name in names:
            conjunction = self._rng.choice([",/,", ",/,", ",/,", "a/DT" if name[-1].tag == "NN" else ",/,"])
            if name is names[-1]:
                conjunction = ",/, and/CC" if added and self._rng.random() < 0.4 else "and/CC"
            added += parse_tagged_words(conjunction) + [Word(word.text, word.tag, word.role) for word in name]
            example.edges.append(link._replace(tail=added[-1]) if link.tail is noun else link._replace(head=added[-1]))
        index = example.words.index(noun) + 1
        example.words[index:index] = added
        return bool(added)

    def _add_modifiers(self, example: ParserExample, noun: Word, adjective_probability: float = 0.3) -> None:
        """Add adjectives to `noun`, and a determiner if it has none."""
        words, rng = example.words, self._rng
        index = words.index(example.get_name_words(noun)[0])
        if index and words[index - 1].role == Role.OBJECT:
            return
        is_bare = not index or words[index - 1].role == Role.OTHER
        if is_bare and noun.text in self._adjectives and rng.random() < adjective_probability:
            pool = self._adjectives[noun.text] if rng.random() < 0.75 else self._all_adjectives
            sampled = rng.choices(pool, k=rng.choice([1, 1, 1, 2, 2, 3]))
            adjectives = list({word.text: Word(word.text, word.tag, Role.ATTRIBUTE) for word in sampled}.values())
            example.edges += [WordEdge(noun, adjective, "is") for adjective in adjectives]
            phrase, is_coordinated = adjectives[:1], rng.random() < 0.6 and all(word.tag == "JJ" for word in adjectives)
            for adjective in adjectives[1:]:
                last = rng.choice(["and/CC", ",/, and/CC" if len(adjectives) > 2 else "and/CC", "and/CC", ",/,"])
                phrase += [
                    *parse_tagged_words("" if not is_coordinated else last if adjective is adjectives[-1] else ",/,"),
                    adjective,
                ]
            words[index:index] = phrase
        while index and _is_modifier(words[index - 1 - (index > 1 and words[index - 1].tag in ("CC", ","))]):
            index -= 1
        if (
            index > 2
            and words[index - 1].tag == "CC"
            and words[index - 2].tag == ","
            and _is_modifier(words[index - 3])
        ):
            return
        if (index and words[index - 1].tag in ("DT", "PRP$", "POS", "NN", "RB")) or words[index].tag in ("CD", "DT"):
            return
        if guess_singular(noun.text) == noun.text:
            if rng.random() < 0.85:
                words.insert(index, Word(choose_article(words[index].text) if rng.random() < 0.75 else "the", "DT"))
        elif rng.random() < 0.3:
            words[index:index] = parse_tagged_words(rng.choice(_QUANTIFIERS))
        elif rng.random() < 0.25:
            words.insert(index, Word(rng.choice(["two", "two", "three", "four"]), "CD", Role.ATTRIBUTE))
            example.edges.append(WordEdge(noun, words[index], "is"))

    def _conjugate(self, example: ParserExample, first_word: Word, is_plural: bool, relative: bool = False) -> None:
        """From "riding" to "rides", "is riding" or "that is riding"."""
        index = example.words.index(first_word)
        before = example.words[index - 1]
        # A relative clause modifies the noun directly before it.
        relative |= before is example.objects[0] and self._rng.random() < 0.2
        added = parse_tagged_words(
            self._rng.choice(["that/WDT", "who/WP" if before.text in _PEOPLE else "which/WDT"]) * relative
        )
        if first_word.tag == "VBG" and self._rng.random() < 0.6:
            lemma = self._names.get_lemma(first_word.text)
            first_word.text, first_word.tag = (lemma, "VBP") if is_plural else (inflect_verb(lemma, "VBZ"), "VBZ")
        else:
            added += parse_tagged_words("are/VBP" if is_plural else "is/VBZ")
            if first_word.tag == "IN" and first_word.text != "with" and self._rng.random() < 0.15:
                added.append(Word(self._rng.choice(["positioned", "located", "situated"]), "VBN"))
        example.words[index:index] = added
