"""Sets of mutually exclusive words.

In "big, large, *full-size | small, little", a bar separates words that contradict each other, and a comma separates
words that can be true of the same object. A starred word can be replaced but is never inserted, because it is vague,
rare, or often true without being mentioned. In YAML, a value that starts with a star needs quotes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable


class Contrasts:
    """The `compatible` and the `contradicting` words of each word in `sets`."""

    def __init__(self, sets: Iterable[str]) -> None:
        self.compatible: dict[str, set[str]] = defaultdict(set)
        """The words compatible with each word, itself included."""
        contradicting: dict[str, list[str]] = defaultdict(list)
        for text in sets:
            groups = [[" ".join(word.split()) for word in group.split(",")] for group in text.split("|")]
            for group in groups:
                words = [word.lstrip("*") for word in group]
                others = [word for other in groups if other is not group for word in other if word[0] != "*"]
                for word in words:
                    self.compatible[word].update(words)
                    contradicting[word] += others
        self.compatible = dict(self.compatible)
        self.contradicting = {
            word: tuple(other for other in dict.fromkeys(others) if other not in self.compatible[word])
            for word, others in contradicting.items()
        }

    def are_compatible(self, first: str, second: str) -> bool:
        """Return whether both words can be true of the same object."""
        return first == second or second in self.compatible.get(first, ())
