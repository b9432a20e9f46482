"""Aligns each element of a FACTUAL graph with the words of its caption."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from difflib import SequenceMatcher
from functools import cache
from itertools import product

from structclip.graphs.english import COPULAS, PREPOSITIONS, parse_word_table
from structclip.graphs.lemmas import guess_lemma, guess_singular
from structclip.graphs.network import Role
from tools.factual import Fact
from tools.parser.examples import ParserExample, Word, WordEdge

Span = tuple[int, int]

_DIGITS = parse_word_table("zero:0 one:1 two:2 three:3 four:4 five:5 six:6 seven:7 eight:8 nine:9 ten:10")
# FACTUAL's names for words with a dissimilar spelling.
_ALIASES = {
    "person": "guy guys he she someone somebody they persons",
    "people": "guys they persons",
    "man": "he him guy",
    "woman": "she",
    "wooden": "wood",
    "clothes": "clothing",
    "t-shirt": "tee",
}
_IRREGULAR = parse_word_table(
    """lying:lay lies:lay lie:lay laid:lay has:have had:have sat:sit seated:sit made:make held:hold
    worn:wear hung:hang built:build stuck:stick written:write drawn:draw ridden:ride eaten:eat flown:fly stood:stand
    thrown:throw driven:drive taken:take caught:catch fed:feed lit:light grown:grow seen:see shown:show led:lead
    tied:tie carried:carry dug:dig bent:bend hidden:hide fallen:fall used:use using:use going:go doing:do"""
)


@cache
def get_stem(word: str) -> str:
    """Return a stem that is equal for all inflections of `word`."""
    word = _DIGITS.get(word) or _IRREGULAR.get(word) or guess_singular(word)
    word = re.sub(r"([aeiouy]\w*?)(ing|ed)$", r"\1", word.replace("-", ""))
    return re.sub(r"(\w)\1$", r"\1", re.sub(r"(?<=\w\w)e$", "", word))


class Aligner:
    """Aligns graphs with captions, and counts the names that FACTUAL gives to the aligned words."""

    def __init__(self) -> None:
        self._name_counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))

    def align(self, words: list[Word], facts: list[Fact]) -> ParserExample | None:
        """Return the example for `words` and `facts`, or None if an object of `facts` is not in `words`."""
        texts = [word.text for word in words]
        facts = [_keep_adjective(fact, texts) for fact in facts]
        roles = {fact[-1]: Role.ATTRIBUTE for fact in facts if len(fact) == 3 and fact[1] == "is"}
        roles |= {name: Role.OBJECT for fact in facts for name in (fact[:1] if "is" in fact[1:2] else fact[::2])}
        spans: dict[str, list[Span]] = {}
        used_indices: set[int] = set()
        for find_spans in (_find_exact_spans, _find_similar_spans):
            for name in sorted(roles, key=lambda name: (roles[name], -len(name))):
                if not spans.get(name):
                    spans[name] = [span for span in find_spans(name, texts) if used_indices.isdisjoint(range(*span))]
                    used_indices.update(index for span in spans[name] for index in range(*span))
        if not all(spans[name] for name, role in roles.items() if role == Role.OBJECT):
            return None

        example, used_pairs = ParserExample(words), set()
        for fact in facts:
            pairs = [pair for pair in product(spans[fact[0]], spans[fact[-1]]) if pair not in used_pairs]
            if not pairs:
                continue
            head, tail = min(pairs, key=lambda pair: _compute_pair_cost(*pair))
            used_pairs.add((head, tail))
            for name, span in ((fact[0], head), (fact[-1], tail)):
                self._assign_roles(words, span, name, roles[name])
            if len(fact) == 3 and (fact[1] == "is") == (roles[fact[2]] == Role.ATTRIBUTE):
                example.edges.append(self._build_edge(words, head[1] - 1, tail[1] - 1, fact[1], used_indices))
        return example

    def _assign_roles(self, words: list[Word], span: Span, name: str, role: Role) -> None:
        *inner, last = words[slice(*span)]
        for word in inner:
            word.role = Role(role + 1)
        last.role = role
        if role == Role.OBJECT and last.tag not in ("NN", "NNS", "PRP"):
            last.tag = "NN" if guess_singular(last.text) == last.text else "NNS"
        text = " ".join(word.text for word in words[slice(*span)])
        has_same_stems = [*map(get_stem, text.split())] == [*map(get_stem, name.split())] and text.count(
            "-"
        ) == name.count("-")
        self._name_counts["objects" if role == Role.OBJECT else "attributes"][text][
            text if has_same_stems else name
        ] += 1

    def _build_edge(self, words: list[Word], head: int, tail: int, relation: str, used_indices: set[int]) -> WordEdge:
        lemma, _, rest = relation.partition(" ")
        verbs = [
            index
            for index, word in enumerate(words)
            if index not in used_indices and get_stem(word.text) == get_stem(lemma)
        ]
        if lemma in PREPOSITIONS or lemma in COPULAS or not verbs or (rest and rest.split()[0] not in PREPOSITIONS):
            return WordEdge(words[head], words[tail], relation)
        verb = words[min(verbs, key=lambda index: abs(index - tail + 1))]
        if verb.text.endswith("ing"):
            verb.tag = "VBG"
        elif verb.text == lemma:
            verb.tag = verb.tag if verb.tag == "VBN" else "VBP"
        else:
            verb.tag = "VBZ" if verb.text.endswith("s") else "VBN"
        self._name_counts["verbs"][verb.text][lemma] += 1
        return WordEdge(words[head], words[tail], rest, verb)

    def build_name_tables(self) -> dict[str, dict[str, str]]:
        """Return the tables of `CanonicalNames`, from the examples aligned so far."""
        tables: dict[str, dict[str, str]] = {"objects": {}, "attributes": {}, "verbs": dict(_IRREGULAR)}
        for kind, table in tables.items():
            for text, counts in sorted(self._name_counts[kind].items()):
                name, count = counts.most_common(1)[0]
                if name != guess_lemma(text) if kind == "verbs" else name != text and count > 1:
                    table[text] = name
        return tables


def _keep_adjective(fact: Fact, texts: list[str]) -> Fact:
    """Return `fact` with "snowy" as an attribute, where FACTUAL annotates "a snowy hill" as snow on a hill."""
    if len(fact) == 3 and fact[1] != "is":
        for noun, other in (fact[::2], fact[::-2]):
            if noun + "y" in texts and noun not in texts:
                return other, "is", noun + "y"
    return fact


def _compute_pair_cost(head: Span, tail: Span) -> float:
    return 99 if head == tail else abs(head[0] - tail[0]) + (tail > head) / 2


def _find_exact_spans(name: str, texts: list[str]) -> list[Span]:
    """Return the spans of `name` in `texts` or, if there are none, its spans with other spacing or inflection."""
    size = len(name.split())
    exact = [(index, index + size) for index in range(len(texts)) if " ".join(texts[index : index + size]) == name]
    expected_stems = {"".join(map(get_stem, name.split())), get_stem(name.replace(" ", ""))}
    return exact or [
        (start, stop)
        for start in range(len(texts))
        for stop in range(start + 1, min(start + size + 1, len(texts)) + 1)
        if "".join(map(get_stem, texts[start:stop])) in expected_stems
        or get_stem("".join(texts[start:stop])) in expected_stems
    ]


def _find_similar_spans(name: str, texts: list[str]) -> list[Span]:
    """Return the spans of an alias or a misspelling of `name`, or else of its last word."""
    aliases, last = _ALIASES.get(name, "").split(), name.split()[-1]
    matches = [
        index for index, text in enumerate(texts) if text in aliases or SequenceMatcher(None, text, name).ratio() > 0.75
    ]
    if not matches and last not in PREPOSITIONS:
        matches = [index for index, text in enumerate(texts) if get_stem(text) == get_stem(last)]
    return [(index, index + 1) for index in matches]
