"""Training examples. Edges refer to `Word` objects instead of indices, so that sentences can be split and joined."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from structclip.graphs.network import Role


@dataclass(eq=False, slots=True)
class Word:
    text: str
    tag: str
    role: Role = Role.OTHER
    is_cue: bool | None = None
    """For a negation word, whether it is about the image. None if that is not labelled."""


def parse_tagged_words(tagged_text: str) -> list[Word]:
    """Return the words of `tagged_text`, written as "a/DT lot/NN of/IN"."""
    return [Word(text, tag) for text, _, tag in (pair.partition("/") for pair in tagged_text.split())]


class WordEdge(NamedTuple):
    """A labelled edge between the last words of two names, with its `verb` if it has one."""

    head: Word
    tail: Word
    label: str
    verb: Word | None = None


@dataclass
class ParserExample:
    """A tagged sentence and its edges."""

    words: list[Word]
    edges: list[WordEdge] = field(default_factory=list)
    has_graph: bool = True
    """False for a sentence that supervises only the part-of-speech tags and the cues."""

    @property
    def objects(self) -> list[Word]:
        return [word for word in self.words if word.role == Role.OBJECT]

    def get_name_words(self, noun: Word) -> list[Word]:
        """Return all the words of the object name that ends with `noun`."""
        start = last = self.words.index(noun)
        while start and self.words[start - 1].role == Role.OBJECT_INNER:
            start -= 1
        return self.words[start : last + 1]

    def copy(self) -> ParserExample:
        """Return a deep copy, whose edges refer to its own words."""
        copies = {word: Word(word.text, word.tag, word.role) for word in self.words}
        edges = [
            WordEdge(copies[head], copies[tail], label, verb and copies[verb]) for head, tail, label, verb in self.edges
        ]
        return ParserExample(list(copies.values()), edges)
