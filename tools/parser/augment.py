"""Augmentations with implausible statements and rare word orders, so that the parser follows syntax, not priors."""

from __future__ import annotations

import random

from structclip.graphs.assemble import CanonicalNames
from structclip.graphs.english import PARTICIPLES, PREPOSITIONS
from tools.parser.examples import ParserExample, Word, parse_tagged_words

_PREPOSITIONS = (
    "on,in,under,behind,beside,near,above,outside,inside,without,next to,far from,in front of,on top of,away from"
)


def reverse_relation(example: ParserExample, rng: random.Random) -> None:
    """From "a horse eating grass" to "grass eating a horse"."""
    words, edges = example.words, list(example.edges)
    nouns = rng.choice([edge for edge in edges if edge.label != "is"])[:2]
    for index, edge in enumerate(edges):
        if edge.verb or edge.label == "is" or {*nouns}.isdisjoint(edge[:2]):
            continue
        start, stop = sorted(words.index(noun) for noun in edge[:2])
        between = [word.text for word in words[start + 1 : stop]]
        if edge.label in ("wear", "have") and between[:1] in (["in"], ["with"]) and edge.head is words[start]:
            edges[index] = edge._replace(label=between[0]) if edge.head in nouns else edge
        elif edge.label.partition(" ")[0] not in between:
            return
    example.edges = edges
    names = [[Word(word.text, word.tag, word.role) for word in example.get_name_words(noun)] for noun in nouns]
    for noun, (*inner, last) in zip(nouns, names[::-1], strict=True):
        words[words.index(example.get_name_words(noun)[0]) : words.index(noun)] = inner
        noun.text, noun.tag = last.text, last.tag


def change_preposition(example: ParserExample, rng: random.Random) -> None:
    """From "a cat on a bed" to "a cat far from a bed"."""
    edge, words = rng.choice([edge for edge in example.edges if edge.label != "is"]), example.words
    between = words[words.index(edge.head) + 1 : words.index(edge.tail)]
    prepositions = [word for word in between if word.text in PREPOSITIONS]
    is_shared = sum(other.label == edge.label for other in example.edges) > 1
    if (
        prepositions
        and prepositions[-1].text == edge.label
        and not is_shared
        and (index := words.index(prepositions[-1]))
    ):
        link = rng.choice(_PREPOSITIONS.split(","))
        prepositions[-1].text, *rest = link.split()
        words[index + 1 : index + 1] = [Word(text, "NN" if text in ("front", "top") else "IN") for text in rest]
        example.edges[example.edges.index(edge)] = edge._replace(label=link)


def move_phrase_to_front(example: ParserExample, first_word: Word) -> None:
    """Move the final phrase, which starts at `first_word`, to the front: "on a beach, a man flies a kite"."""
    index = example.words.index(first_word)
    if first_word.text in PREPOSITIONS and example.words[index - 1] in example.objects:
        example.words = [*example.words[index:], *parse_tagged_words(",/,"), *example.words[:index]]


def invert_clause(example: ParserExample, first_word: Word, names: CanonicalNames) -> bool:
    """Rewrite a one-relation `example` as "a table with a cup on it" or in the passive; return whether it changed."""
    relations, words = [edge for edge in example.edges if edge.label != "is"], example.words
    if (
        len(relations) != 1
        or relations[0].tail is not words[-1]
        or words.index(first_word) < words.index(relations[0].head)
    ):
        return False
    start, is_plural = words.index(first_word), words[-1].tag == "NNS"
    stop = start + (first_word.tag[0] == "V") + len(relations[0].label.split())
    subject, link, target = words[:start], words[start:stop], words[stop:]
    if relations[0].label and " ".join(word.text for word in link).endswith(relations[0].label):
        example.words = [
            *target,
            *parse_tagged_words("with/IN"),
            *subject,
            *link,
            *parse_tagged_words("them/PRP" if is_plural else "it/PRP"),
        ]
    elif not relations[0].label and names.get_lemma(first_word.text) in PARTICIPLES and first_word.tag == "VBG":
        first_word.text, first_word.tag = PARTICIPLES[names.get_lemma(first_word.text)], "VBN"
        copula = "are/VBP" if is_plural else "is/VBZ"
        auxiliaries = [copula, "being/VBG", f"{copula} being/VBG"][len(words) % 3]
        example.words = [*target, *parse_tagged_words(auxiliaries), first_word, *parse_tagged_words("by/IN"), *subject]
    return example.words is not words
