"""Samples search queries, with exact graphs, from the templates in queries.txt and the nouns of the training captions.

A line is `name = a|b`, which defines `$name`, or `WEIGHT template`, optionally followed by `=> label`, which relates
the first object to each later one. In a template:

    {a|b|}      one of the alternatives
    !word       a negation word that is about the image; every other negation word is labelled as not being so
    =word       an object
    word/TAG    a word with this part of speech, instead of its most frequent one
    N, NOMINAL, NP          an object: its name alone, with attributes, and with a determiner too
    ATTRIBUTE, PREDICATE    an attribute of the next object, and of the previous one
    VING                    the verb of the relation, whose label is then VERB; PREPOSITION is the last preposition
    WORD, ADJECTIVE, VERB, VING_, RARE      a noun, an adjective, a verb or an unknown word that is not in the graph
    CLAUSE, SENTENCE, NEGATED               a phrase of FACTUAL, a full caption, and either with a negation inserted
"""

from __future__ import annotations

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Generic, TypeVar

from lemminflect import getAllLemmas

from structclip.graphs.cues import CUE_WORDS
from structclip.graphs.english import COPULAS, PREPOSITIONS, QUANTITY_NOUNS, choose_article
from structclip.graphs.lemmas import guess_lemma
from structclip.graphs.network import Role
from structclip.negatives.inflection import pluralize
from tools.parser.examples import ParserExample, Word, WordEdge

T = TypeVar("T")

_LINES = [line for line in Path(__file__).with_name("queries.txt").read_text().splitlines() if line[:1].isalnum()]
_DEFINITIONS = dict(line.split(" = ") for line in _LINES if line[0].isalpha())
_TEMPLATES = {line.partition(" ")[2]: int(line.split()[0]) for line in _LINES if line[0].isdigit()}
TEMPLATE_WORDS = sorted({word for line in _LINES for word in re.findall(r"(?<![\w$])[a-z][a-z']*(?!\w| = )", line)})
_NOUN_TAGS = ("NN", "NNS")
_NUMBERS = ["two", "two", "three", "three", "four", "five", "six", "2", "3", "4"]


class _Pool(Generic[T]):
    """Samples keys of `counts` in proportion to `count ** exponent`."""

    def __init__(self, counts: Mapping[T, int], rng: random.Random, exponent: float = 0.5) -> None:
        self._items, self._rng = list(counts), rng
        self._totals = list(accumulate(count**exponent for count in counts.values()))

    def sample(self) -> T:
        return self._rng.choices(self._items, cum_weights=self._totals)[0]


class QuerySampler:
    """Samples queries whose words come from `examples`, and sometimes from the rest of `vocabulary`."""

    def __init__(self, examples: Sequence[ParserExample], vocabulary: Sequence[str], rng: random.Random) -> None:
        self._rng, self._templates = rng, _Pool(_TEMPLATES, rng, exponent=1)
        self._clauses = [example for example in examples if example.has_graph and example.objects]
        self._sentences = [example for example in examples if not example.has_graph] or self._clauses
        tag_counts: dict[str, Counter[str]] = defaultdict(Counter)
        for example in examples:
            for word in example.words:
                tag_counts[word.text][word.tag] += 1
        self._tags = {text: counts.most_common(1)[0][0] for text, counts in tag_counts.items()}

        def count_words(*tags: str) -> dict[str, int]:
            texts = (text for text, tag in self._tags.items() if tag in tags and text.isalpha() and len(text) > 2)
            return {text: tag_counts[text].total() for text in texts if text not in CUE_WORDS | QUANTITY_NOUNS}

        roles = Counter((word.text, word.role) for example in self._clauses for word in example.words)
        nouns = {
            text: count
            for text, count in count_words(*_NOUN_TAGS).items()
            if roles[text, Role.ATTRIBUTE] <= roles[text, Role.OBJECT] + roles[text, Role.OBJECT_INNER]
        }
        names, attributes = self._count_names(nouns)
        self._nouns, self._names, self._attributes = _Pool(nouns, rng), _Pool(names, rng), _Pool(attributes, rng)
        self._compounds = _Pool({name: count for name, count in names.items() if " " in name}, rng)
        self._modifier_nouns = _Pool({text: 1 for text in nouns if self._tags[text] == "NN"}, rng)
        self._adjectives, self._participles = _Pool(count_words("JJ"), rng), _Pool(count_words("VBG"), rng, 0.3)
        self._verbs = _Pool(
            Counter(e.verb.text for x in self._clauses for e in x.edges if _is_transitive(e) and e.verb), rng
        )
        unseen = {text: getAllLemmas(text) for text in vocabulary if text not in self._tags}
        self._unseen_nouns = [text for text, lemmas in unseen.items() if "NOUN" in lemmas] or list(nouns)
        self._unseen_verbs = [text for text, lemmas in unseen.items() if text in lemmas.get("VERB", ())] or ["go"]
        self._unseen_adjectives = [text for text, lemmas in unseen.items() if list(lemmas) == ["ADJ"]] or ["new"]

    def _count_names(self, nouns: Mapping[str, int]) -> tuple[Counter[str], Counter[str]]:
        """Return the counts of the objects' names, and of the attributes that directly precede one."""
        names: Counter[str] = Counter()
        attributes: Counter[str] = Counter()
        parts: Counter[str] = Counter()
        for example in self._clauses:
            names.update(" ".join(word.text for word in example.get_name_words(noun)) for noun in example.objects)
            for first, second in pairwise(example.words):
                if first.role == second.role == Role.OBJECT:
                    parts[second.text] += 1  # FACTUAL's "giraffe head" is two objects.
                elif first.role == Role.ATTRIBUTE and second.role == Role.OBJECT and first.tag in ("JJ", "NN", "VBN"):
                    attributes[first.text] += first.text not in nouns
        names = Counter({name: count for name, count in names.items() if count > 4 or " " in name or name in nouns})
        for example in self._sentences:
            for before, first, second, after in zip(*(example.words[start:] for start in range(4)), strict=False):
                is_pair = first.tag == "NN" and first.text in nouns and second.text in nouns and parts[second.text] < 3
                if is_pair and before.tag not in _NOUN_TAGS and after.tag not in _NOUN_TAGS:
                    names[f"{first.text} {second.text}"] += 1
        return names | Counter(dict.fromkeys(nouns, 1)), +attributes

    def _expand(self, text: str) -> str:
        """Return `text` with one alternative of each `$name` and of each pair of braces."""
        while "$" in text:
            text = re.sub(r"\$(\w+)", lambda match: "{" + _DEFINITIONS[match[1]] + "}", text)
        while "{" in text:
            text = re.sub(r"\{([^{}]*)\}", lambda match: self._rng.choice(match[1].split("|")), text)
        return text

    def sample_query(self) -> ParserExample:
        """Return a new example. One with a negation supervises only the cues and the parts of speech."""
        template, _, label = self._templates.sample().partition(" => ")
        example = ParserExample([])
        pending_attributes: list[Word] = []
        nouns: list[Word] = []
        verb = preposition = None
        for token in self._expand(template).split():
            if token in ("N", "NOMINAL", "NP") or token[0] == "=":
                nouns.append(self._add_noun_phrase(example, token, pending_attributes))
                pending_attributes = []
            elif token in ("ATTRIBUTE", "PREDICATE"):
                example.words += self._sample_attribute()
                if token == "ATTRIBUTE":
                    pending_attributes.append(example.words[-1])
                else:
                    example.edges.append(WordEdge(nouns[-1], example.words[-1], "is"))
            elif token in ("CLAUSE", "SENTENCE", "NEGATED"):
                nouns += self._add_caption(example, token)
            else:
                example.words.append(word := self._build_word(token))
                verb = word if token == "VING" or token.endswith("/VBG") else verb
                preposition = word.text if word.text in PREPOSITIONS - {"of"} else preposition
        label = {"VERB": "", "PREPOSITION": preposition}.get(label, label or None)  # type: ignore[assignment]
        if label is not None:
            example.edges += [WordEdge(nouns[0], noun, label, None if label else verb) for noun in nouns[1:]]
        example.has_graph &= not any(word.is_cue for word in example.words)
        return example

    def _build_word(self, token: str) -> Word:
        slots: dict[str, tuple[Callable[[], str], str]] = {
            "WORD": (self._nouns.sample, ""),
            "ADJECTIVE": (self._adjectives.sample, "JJ"),
            "VERB": (self._sample_verb, "VBP"),
            "VING": (self._verbs.sample, "VBG"),
            "VING_": (self._participles.sample, "VBG"),
            "RARE": (self._sample_unknown_word, "NN"),
        }
        if token in slots:
            text, tag = slots[token][0](), slots[token][1]
            return Word(text, tag or self._tags[text])
        text, tag = re.fullmatch(r"!?(.+?)(?:/([A-Z]+))?", token).groups()  # type: ignore[union-attr]
        return Word(text, tag or self._tags.get(text, ""), is_cue=token[0] == "!" if text in CUE_WORDS else None)

    def _sample_verb(self) -> str:
        is_unseen = self._rng.random() < 0.4
        return self._rng.choice(self._unseen_verbs) if is_unseen else guess_lemma(self._participles.sample())

    def _sample_unknown_word(self) -> str:
        return "~" + self._nouns.sample()  # out of the vocabulary, with the suffix of a real word

    def _sample_name(self) -> str:
        draw = self._rng.random()
        if draw < 0.62:
            return self._names.sample()
        if draw < 0.74:
            return self._compounds.sample()
        rare_word = self._rng.choice(self._unseen_nouns) if self._rng.random() < 0.6 else self._sample_unknown_word()
        if draw < 0.84:
            return rare_word
        head = self._compounds.sample().split()[-1] if draw < 0.95 else rare_word
        return f"{self._modifier_nouns.sample()} {head}"

    def _sample_attribute(self) -> list[Word]:
        draw = self._rng.random()
        if draw > 0.6:
            text = self._attributes.sample()
            return [Word(text, self._tags[text], Role.ATTRIBUTE)]
        template = (
            "$shade $color" if draw < 0.1 else "$color" if draw < 0.53 else self._rng.choice(self._unseen_adjectives)
        )
        *inner, last = self._expand(template).split()
        return [*(Word(text, "JJ", Role.ATTRIBUTE_INNER) for text in inner), Word(last, "JJ", Role.ATTRIBUTE)]

    def _add_noun_phrase(self, example: ParserExample, token: str, attributes: list[Word]) -> Word:
        """Append the words of `token` to `example`, and return its noun, which also gets `attributes`."""
        rng = self._rng
        *inner, text = (token[1:] if token[0] == "=" else self._sample_name()).split()
        is_plural = self._tags.get(text, "NNS" if re.search("[^su]s$", text) else "NN") == "NNS"
        if not is_plural and text in self._tags and token[0] != "=" and rng.random() < (0.1 if token == "NP" else 0.3):
            text, is_plural = pluralize(text), True
        noun = Word(text, _NOUN_TAGS[is_plural], Role.OBJECT, False if text in CUE_WORDS else None)
        words = [*(Word(text, "NN", Role.OBJECT_INNER) for text in inner), noun]
        for _ in range(rng.choices([0, 1, 2], [70, 26, 4])[0] if token in ("NOMINAL", "NP") else 0):
            words[:0] = self._sample_attribute()
        if token == "NP" and rng.random() < (0.35 if is_plural else 0.03):
            words.insert(0, Word(rng.choice(_NUMBERS) if is_plural else "one", "CD", Role.ATTRIBUTE))
        elif token == "NP" and rng.random() < (0.4 if is_plural else 0.93):
            article = choose_article(words[0].text) if rng.random() < (0.2 if is_plural else 0.85) else "the"
            words.insert(0, Word(article, "DT"))
        example.words += words
        example.edges += [WordEdge(noun, word, "is") for word in (*attributes, *words) if word.role == Role.ATTRIBUTE]
        return noun

    def _add_caption(self, example: ParserExample, token: str) -> list[Word]:
        """Append a caption to `example`, and return its first object, if it has a graph."""
        is_clause = token == "CLAUSE" or (token == "NEGATED" and self._rng.random() < 0.4)
        caption = self._rng.choice(self._clauses if is_clause else self._sentences).copy()
        if token == "NEGATED":
            _insert_negation(caption.words, self._rng)
        example.words += caption.words
        example.edges += caption.edges
        example.has_graph &= token == "CLAUSE"
        return caption.objects[:1]


def _is_transitive(edge: WordEdge) -> bool:
    return not edge.label and edge.verb is not None and edge.verb.tag == "VBG"


def _insert_negation(words: list[Word], rng: random.Random) -> None:
    """Negate a random phrase of `words`, in place, if there is one that can be negated."""
    edits: list[tuple[int, int, str]] = []
    for index, (word, following) in enumerate(pairwise(words)):
        has_article = following.text in ("a", "an", "some")
        if word.text == "with":
            edits += [(index, index + 1, "without"), (index + 1, index + 1 + (following.tag == "DT"), "no")]
        elif has_article and word.tag[0] == "V":
            edits.append((index + 1, index + 2, "no"))
        if (word.text in COPULAS and not has_article) or (word.tag in _NOUN_TAGS and following.tag == "VBG"):
            edits.append((index + 1, index + 1, "not"))
    if edits:
        start, stop, text = rng.choice(edits)
        words[start:stop] = [Word(text, {"without": "IN", "no": "DT", "not": "RB"}[text], is_cue=True)]
