"""The registry of rewrite rules: the kind that each produces and the caption styles that it applies to."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from structclip.negatives import additions, directions, moves, negation, positives, replacements, swaps, terms
from structclip.negatives.context import RewriteRule
from structclip.negatives.relation_replacements import replace_relation
from structclip.negatives.style import Style

_ALL = frozenset(Style)
_EVERYDAY = frozenset([Style.EVERYDAY])
_RELIABLE_GRAPH = frozenset([Style.EVERYDAY, Style.PROSE])


class Rule(NamedTuple):
    """A function that yields edits, and when to call it."""

    kind: str
    """The name stored with its rewrites. Several rules can have the same kind; they run in registry order."""
    function: RewriteRule
    styles: frozenset[Style]
    is_exhaustive: bool = False
    """Whether one call yields every possible edit, because the rule samples no words."""


NEGATIVE_RULES = (
    Rule("swap_relation", swaps.swap_relation, _ALL - {Style.TITLE}, is_exhaustive=True),
    Rule("swap_attribute", swaps.swap_attribute, _ALL, is_exhaustive=True),
    Rule("swap_object", swaps.swap_object, _EVERYDAY, is_exhaustive=True),
    Rule("swap_random", swaps.swap_random, _ALL - {Style.TITLE}),
    Rule("replace_attribute", partial(directions.exchange_directions, is_relation=False), _ALL, is_exhaustive=True),
    Rule("replace_attribute", replacements.replace_attribute, _EVERYDAY),
    Rule("replace_attribute", partial(terms.replace_term, is_noun=False), _ALL - _EVERYDAY),
    Rule("replace_relation", partial(directions.exchange_directions, is_relation=True), _ALL, is_exhaustive=True),
    Rule("replace_relation", replace_relation, _RELIABLE_GRAPH),
    Rule("replace_object", replacements.replace_object, _RELIABLE_GRAPH),
    Rule("replace_object", partial(terms.replace_term, is_noun=True), _ALL - _RELIABLE_GRAPH),
    Rule("move_attribute", moves.move_attribute, _RELIABLE_GRAPH, is_exhaustive=True),
    Rule("add_attribute", additions.add_attribute, _RELIABLE_GRAPH),
    Rule("add_object", additions.add_object, _EVERYDAY),
    Rule("negation", negation.toggle_negation, _ALL, is_exhaustive=True),
)

# add_detail is listed twice, to balance the negatives that make a caption longer.
POSITIVE_RULES = (
    Rule("reverse_relation", positives.reverse_relation, _EVERYDAY),
    Rule("reorder", positives.reorder, _RELIABLE_GRAPH),
    Rule("front_phrase", positives.front_phrase, _EVERYDAY),
    Rule("reframe", positives.reframe, _EVERYDAY),
    Rule("synonym", positives.replace_with_synonym, _RELIABLE_GRAPH),
    Rule("drop_detail", positives.drop_detail, _ALL - {Style.SPECIALIST}),
    Rule("add_detail", positives.add_detail, _EVERYDAY),
    Rule("add_detail", positives.add_detail, _EVERYDAY),
    Rule("add_absence", additions.add_absence, _EVERYDAY),
)
