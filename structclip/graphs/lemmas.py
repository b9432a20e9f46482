"""The suffix rules that the parser's weights were built with.

The `verbs` table in parser.json lists only the exceptions to `guess_lemma`, and stored models learned from its output,
so these rules are part of the parser's file format. Edited text is inflected by `structclip.negatives.inflection`.
"""

from __future__ import annotations

import re
from functools import lru_cache

from structclip.graphs.english import parse_word_table

_IRREGULAR_SINGULARS = parse_word_table(
    """men:man women:woman people:person children:child feet:foot teeth:tooth mice:mouse geese:goose oxen:ox
    gentlemen:gentleman policemen:policeman knives:knife leaves:leaf shelves:shelf scarves:scarf wolves:wolf calves:calf
    tomatoes:tomato potatoes:potato buses:bus cookies:cookie ties:tie pies:pie hoodies:hoodie"""
)
_IRREGULAR_BASE_FORMS = parse_word_table(
    "is:are was:were has:have does:do goes:go skis:ski lies:lie ties:tie taxis:taxi"
)


def _strip_s_suffix(word: str) -> str:
    if word.endswith("ies") and len(word) > 4:
        return word[:-3] + "y"
    if word.endswith(("sses", "xes", "ches", "shes")):
        return word[:-2]
    return word if word.endswith(("ss", "us", "is")) and word != "skis" else word.removesuffix("s")


def guess_singular(word: str) -> str:
    """Return the singular of the one-word noun `word`."""
    return _IRREGULAR_SINGULARS.get(word) or _strip_s_suffix(word)


@lru_cache(maxsize=1 << 14)
def guess_lemma(verb: str) -> str:
    """Return the lemma of `verb`, which ends in -s, -ed or -ing or is uninflected."""
    stem = re.sub(r"(?<=\w)([aeiouy]\w*?)(ing|(?<!e)ed)$|^([aeiou]\w+?)(ing|ed)$", r"\1\3", verb)
    if stem == verb:
        return _IRREGULAR_BASE_FORMS.get(verb) or _strip_s_suffix(verb)
    if re.search(r"([bdgmnprt])\1$", stem):
        return stem[:-1]
    has_silent_e = re.search(
        r"([cvzu]|[^s]s|[^n]g|[^aeiourlw]l|[^aeiou](at|ur|in|id|ar)|^[^aeiou]+[aeiou][^aeiouwxy])$", stem
    )
    return stem + "e" if has_silent_e else stem
