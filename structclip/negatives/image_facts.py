"""The statements of all of an image's captions, so that no negative repeats one."""

from __future__ import annotations

from collections.abc import Sequence

from structclip.graphs.english import PREPOSITIONS
from structclip.negatives.inflection import singularize
from structclip.negatives.lexicon.adjectives import ADJECTIVES
from structclip.negatives.lexicon.nouns import NOUNS, may_corefer
from structclip.negatives.lexicon.relations import CONVERSE_PREPOSITIONS, PROXIMITY_PREPOSITIONS, SPATIAL_PREPOSITIONS
from structclip.negatives.sentence import Sentence


def split_relation(name: str) -> tuple[str, str]:
    """Return the verb and the preposition of the relation `name`. Either can be empty."""
    verb, _, rest = name.partition(" ")
    return ("", name) if verb in PREPOSITIONS else (verb, rest)


def _normalize_caption(text: str) -> str:
    return " ".join(text.lower().split()).strip(" .")


class ImageFacts:
    """An index over the `captions` of one image and their parsed `sentences`."""

    def __init__(self, captions: Sequence[str], sentences: Sequence[Sentence]) -> None:
        self.sentences = sentences
        self._captions = set(map(_normalize_caption, captions))
        self.words: set[str] = set()
        """Every word and entity name, also in the singular, and every verb's lemma. Negated ones are included."""
        self._attributes: dict[str, set[str]] = {}
        self._relation_pairs: dict[str, set[tuple[str, str]]] = {}
        for sentence in self.sentences:
            graph, nouns = sentence.graph, sentence.nouns
            self.words.update(graph.words, map(singularize, graph.words), nouns)
            for attribute in graph.attributes:
                self.words.add(attribute.name)
                if attribute.negated or graph.entities[attribute.owner].negated:
                    continue
                for word in {attribute.name, *attribute.name.split()}:
                    self._attributes.setdefault(nouns[attribute.owner], set()).add(word)
            for relation in graph.relations:
                verb, preposition = split_relation(relation.name)
                head, tail = nouns[relation.head], nouns[relation.tail]
                self.words.add(verb)
                self._relation_pairs.setdefault(preposition or verb, set()).add((head, tail))
                if preposition in CONVERSE_PREPOSITIONS:
                    self._relation_pairs.setdefault(CONVERSE_PREPOSITIONS[preposition], set()).add((tail, head))

    def has_caption(self, text: str) -> bool:
        """Return whether `text` is one of the captions, ignoring case, spacing and a final period."""
        return _normalize_caption(text) in self._captions

    def mentions_noun(self, noun: str) -> bool:
        """Return whether a caption contains the singular `noun` or a compatible noun."""
        return noun in self.words or not self.words.isdisjoint(NOUNS.compatible.get(noun, ()))

    def mentions_attribute(self, attribute: str) -> bool:
        """Return whether a caption contains `attribute` or a compatible attribute."""
        return attribute in self.words or not self.words.isdisjoint(ADJECTIVES.compatible.get(attribute, ()))

    def get_attributes(self, noun: str) -> set[str]:
        """Return the attributes that the captions assert of the singular `noun`."""
        return self._attributes.get(noun, set())

    def has_attribute(self, noun: str, attribute: str) -> bool:
        """Return whether a caption gives `attribute`, or a compatible one, to an entity that may be `noun`."""
        compatible = ADJECTIVES.compatible.get(attribute, (attribute,))
        return any(
            not attributes.isdisjoint(compatible) and may_corefer(noun, owner)
            for owner, attributes in self._attributes.items()
        )

    def has_relation(self, head: str, relation: str, tail: str) -> bool:
        """Return whether a caption states or implies `relation` between entities that may be `head` and `tail`."""
        verb, preposition = split_relation(relation)
        relation_names = SPATIAL_PREPOSITIONS.compatible.get(preposition, {preposition or verb})
        # "Behind" implies "near", but "near" does not imply "behind".
        if preposition not in PROXIMITY_PREPOSITIONS:
            relation_names = relation_names - PROXIMITY_PREPOSITIONS
        return any(
            may_corefer(head, known_head) and may_corefer(tail, known_tail)
            for relation_name in relation_names
            for known_head, known_tail in self._relation_pairs.get(relation_name, ())
        )
