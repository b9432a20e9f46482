"""A user's own kinds of negative. The name of such a kind is the address of its class, `module:Class`."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from structclip.graphs import SceneGraph
from structclip.plugins import is_plugin_address, load_plugin


class CustomNegative(ABC):
    """The base class of a user's kind of negative. It is constructed without arguments, once for each `Rewriter`."""

    @abstractmethod
    def generate_negatives(
        self, graph: SceneGraph, image_graphs: Sequence[SceneGraph], rng: random.Random
    ) -> Iterable[str]:
        """Return or yield texts that are false of the image, best first.

        Args:
            graph: the caption to edit. Its text is `graph.caption`, also if `graph.problem` is set.
            image_graphs: all captions of the image, including `graph`.
            rng: seeded by the caption and `prepare.seed`. Any other randomness makes shards irreproducible.
        """


def load_custom_negatives(kinds: Iterable[str]) -> dict[str, type[CustomNegative]]:
    """Return the class of each of `kinds` that is an address. On the driver, this also sends them to Ray workers."""
    addresses = filter(is_plugin_address, kinds)
    return {address: load_plugin(address, CustomNegative, "kind of negative") for address in addresses}  # type: ignore[type-abstract]
