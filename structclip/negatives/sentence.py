"""A parsed sentence that is edited by replacing spans of its words."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from functools import cached_property

from structclip.graphs import Attribute, Relation, SceneGraph, Triple
from structclip.graphs.english import CONJUNCTIONS, COPULAS, RELATIVE_PRONOUNS, choose_article, parse_word_set
from structclip.graphs.graph import Span, build_triples
from structclip.graphs.tokens import to_lowercase
from structclip.negatives.inflection import singularize
from structclip.negatives.lexicon.adjectives import NUMERALS
from structclip.negatives.lexicon.nouns import ABSTRACT_NOUNS, AMBIGUOUS_NOUNS, NOUN_CATEGORIES
from structclip.negatives.protection import find_color_names, find_name_words, find_negated_words, find_position_words
from structclip.negatives.style import Style, is_title_case

Splice = tuple[int, int, str]
"""(start, stop, text): replaces `words[start:stop]` with `text`. If start == stop, inserts it before that word."""

_ALWAYS_PLURAL = parse_word_set("people cattle police they others")
_COMPOUND_PARTICIPLES = parse_word_set("covered filled shaped colored themed lined")
_ENCLOSING_PUNCTUATION = frozenset('"()\u201c\u201d')
_WORD = re.compile(r"[^\W_]+(?:['\u2019]\w+)?")


class Sentence:
    """The one-sentence `graph`, which starts at character `offset` of a caption of `style`.

    Rules read and write text in the letter case that it has in mid-sentence; `apply_splices` restores the caption's.
    """

    def __init__(self, graph: SceneGraph, offset: int, style: Style, vocabulary: Container[str]) -> None:
        self.graph, self.offset, self.style = graph, offset, style
        self.words, self.tags, self.entities = graph.words, graph.tags, graph.entities
        self.triples = graph.triples
        self.names = [entity.name for entity in graph.entities]
        self.nouns = [singularize(name) for name in self.names]
        """The entity names in the singular."""
        self.negated_words, self.position_words = find_negated_words(graph), find_position_words(graph)
        self.name_words = find_name_words(graph, style, vocabulary)
        self.protected_words = self.negated_words | self.position_words | self.name_words
        """Indices of the words that an edit may not change."""
        self._color_names = find_color_names(graph, self.name_words)

        caption, first = graph.caption, graph.offsets[0][0]
        self._is_uppercase, self._is_title_case = caption.isupper(), is_title_case(caption)
        first_word = caption[first : graph.offsets[0][1]]
        self._starts_with_capital = first_word[0].isupper()
        if self._is_uppercase or self._is_title_case:
            self._text = to_lowercase(caption)
        elif (first_word[:2].isupper() and first_word[:2].isalpha() and first_word[1:]) or 0 in self.name_words:
            self._text = caption
        else:
            self._text = caption[:first] + to_lowercase(caption[first]) + caption[first + 1 :]

    def get_text(self, start: int, stop: int) -> str:
        """Return the text of `words[start:stop]`, with the caption's spacing."""
        offsets = self.graph.offsets
        return self._text[offsets[start][0] : offsets[stop - 1][1]] if stop > start else ""

    def get_word(self, index: int) -> str:
        """Return word `index`, or the empty string if `index` is out of range."""
        return self.words[index] if 0 <= index < len(self.words) else ""

    def get_tag(self, index: int) -> str:
        """Return the part-of-speech tag of word `index`, or the empty string if `index` is out of range."""
        return self.tags[index] if 0 <= index < len(self.tags) else ""

    def get_attribute_names(self, index: int) -> set[str]:
        """Return the names of the attributes of entity `index`."""
        return {attribute.name for attribute in self.graph.attributes if attribute.owner == index}

    def build_exchange_splices(self, first: Span, second: Span) -> list[Splice]:
        """Return the splices that exchange the words of two spans."""
        return [(*first, self.get_text(*second)), (*second, self.get_text(*first))]

    def extend_to_color_name(self, start: int, stop: int) -> Span:
        """Return the span `start:stop`, widened to include every color name that it overlaps."""
        overlapping = [span for span in self._color_names if span[0] < stop and start < span[1]]
        return (min(start, overlapping[0][0]), max(stop, overlapping[-1][1])) if overlapping else (start, stop)

    def allows_edit(self, splices: Sequence[Splice], may_edit: frozenset[int] = frozenset()) -> bool:
        """Return whether `splices` split no color name, and change no protected word that is not in `may_edit`."""
        if self._color_names and any(self.extend_to_color_name(*splice[:2]) != splice[:2] for splice in splices):
            return False
        if not self.protected_words:
            return True
        protected = (self.protected_words - may_edit) | self.name_words
        # An insertion modifies the word after it, or extends a negated phrase before it.
        return not any(
            not protected.isdisjoint(range(start, max(stop, start + 1)))
            or (start == stop and start - 1 in self.negated_words)
            for start, stop, _ in splices
        )

    def apply_splices(self, splices: Sequence[Splice]) -> str:
        """Return the sentence after the non-overlapping `splices`, with "a" or "an" and the letter case corrected."""
        text = self.graph.caption if self._is_title_case else self._text
        offsets, words = self.graph.offsets, self.words
        pieces: list[str] = []
        cursor = 0
        for start, stop, replacement in sorted(splices):
            if start == len(words):
                begin = end = offsets[-1][1]
                replacement = " " + replacement
            elif not replacement and stop == len(words):
                begin, end = offsets[start - 1][1], offsets[-1][1]
            else:
                begin = offsets[start][0]
                end = offsets[stop - 1][1] if replacement and stop > start else offsets[stop][0]
                if start == stop:
                    replacement += " "
                if start and words[start - 1] in ("a", "an") and offsets[start - 1][0] >= cursor:
                    article = choose_article(replacement or words[stop])
                    begin, replacement = offsets[start - 1][0], f"{article} {replacement}"
            if self._is_title_case:
                replacement = self._to_title_case(replacement, min(start, len(words) - 1))
            pieces += text[cursor:begin], replacement
            cursor = end
        edited = "".join(pieces) + text[cursor:]
        if self._is_uppercase:
            return edited.upper()
        first = offsets[0][0]
        return edited[:first] + edited[first].upper() + edited[first + 1 :] if self._starts_with_capital else edited

    def _to_title_case(self, text: str, index: int) -> str:
        """Return `text` with the caption's spelling of its words; new words take the case of word `index`."""
        caption = self.graph.caption
        spellings = {to_lowercase(word): word for word in _WORD.findall(caption)}
        is_lowercase = caption[self.graph.offsets[index][0]].islower()
        return _WORD.sub(
            lambda match: spellings.get(match[0], match[0] if is_lowercase else match[0].capitalize()), text
        )

    def is_plural(self, index: int) -> bool:
        """Return whether entity `index` is plural."""
        entity = self.entities[index]
        last, premodifiers = self.words[entity.stop - 1], self.words[entity.phrase_start : entity.start]
        if last in ("sheep", "deer", "fish"):
            return "of" in premodifiers or not (premodifiers and premodifiers[0] in ("a", "an", "one", "the"))
        return last in _ALWAYS_PLURAL or singularize(last) != last or not NUMERALS.isdisjoint(premodifiers[:1])

    def is_complete_noun_phrase(self, index: int) -> bool:
        """Return whether entity `index` heads a whole noun phrase, unlike "he", "the dog's" or "pizza" in "a pizza
        box".
        """
        return self._complete_noun_phrases[index]

    def is_known_noun(self, index: int) -> bool:
        """Return whether entity `index` is a whole noun phrase, whose noun is in the lexicon and not in a compound."""
        entity, noun = self.entities[index], self.nouns[index]
        is_compound = entity.start > entity.phrase_start and self.tags[entity.start - 1] in ("NN", "NNS", "VBG")
        is_concrete = noun in NOUN_CATEGORIES and noun not in ABSTRACT_NOUNS and noun not in AMBIGUOUS_NOUNS
        return (
            is_concrete
            and not is_compound
            and self.is_complete_noun_phrase(index)
            and self.get_word(entity.stop) != "of"
        )

    def is_direct_relation(self, relation: Relation) -> bool:
        """Return whether only the words of `relation`, and optionally "that is", separate its head from its tail."""
        head, tail = self.entities[relation.head], self.entities[relation.tail]
        return (
            self.find_predicate_start(relation.start) == head.stop
            and relation.start < relation.stop == tail.phrase_start
        )

    @cached_property
    def _complete_noun_phrases(self) -> list[bool]:
        def continues_phrase(stop: int) -> bool:
            # "snow covered hill"
            is_adjective = self.get_tag(stop) == "JJ" or self.get_word(stop) in _COMPOUND_PARTICIPLES
            return self.get_tag(stop) in ("POS", "NN", "NNS", "HYPH") or (
                is_adjective and self.get_tag(stop + 1)[:1] in ("N", "J")
            )

        has_enclosing_punctuation = not _ENCLOSING_PUNCTUATION.isdisjoint(self.graph.caption)
        return [
            self.tags[stop - 1][0] == "N"
            and not continues_phrase(stop)
            and self.get_word(start - 1) != "'s"
            and self.get_tag(start - 1) not in ("POS", "NN", "NNS", "JJ", "DT", "CD", "PRP$", "HYPH")
            and not (has_enclosing_punctuation and self._touches_punctuation(start, stop))
            for _, _, stop, start, *_ in self.entities
        ]

    def _touches_punctuation(self, start: int, stop: int) -> bool:
        begin, end = self.graph.offsets[start][0], self.graph.offsets[stop - 1][1]
        return not _ENCLOSING_PUNCTUATION.isdisjoint(self._text[max(begin - 1, 0) : end + 1])

    def build_renamed_triples(self, part: Attribute | Relation, name: str) -> list[Triple]:
        """Return the triples after `part`, and every element with the same words, is renamed to `name`."""
        attributes, relations = self.graph.attributes, self.graph.relations
        if isinstance(part, Attribute):
            attributes = [element._replace(name=name) if element[:3] == part[:3] else element for element in attributes]
        else:
            relations = [element._replace(name=name) if element[:3] == part[:3] else element for element in relations]
        return build_triples(self.names, attributes, relations)

    @cached_property
    def conjunct_groups(self) -> list[range]:
        """For each entity, the entities that it is coordinated with, as in "a fork, a knife and a spoon"."""
        edges: list[set[tuple[str, int, int]]] = [set() for _ in self.entities]
        for name, start, _, head, tail, _ in self.graph.relations:
            edges[head].add((name, start, tail))
            edges[tail].add((name, start, head))
        conjunct_groups: list[range] = []
        for index, entity in enumerate(self.entities):
            first = index
            if index:
                between = self.words[self.entities[index - 1].stop : entity.phrase_start]
                previous_first = conjunct_groups[-1].start
                shares_relations = (
                    edges[index] & edges[index - 1] or not edges[index] or not (previous_first or edges[index - 1])
                )
                starts_sentence = not previous_first and self.entities[0].phrase_start == 0
                if between and CONJUNCTIONS.issuperset(between) and (shares_relations or starts_sentence):
                    first = previous_first
            conjunct_groups[first:] = [range(first, index + 1)] * (index + 1 - first)
        return conjunct_groups

    def find_predicate_start(self, index: int) -> int:
        """Return the index of the "that is" before word `index`, or `index` if there is none."""
        while self.get_word(index - 1) in COPULAS or self.get_word(index - 1) in RELATIVE_PRONOUNS:
            index -= 1
        return index
