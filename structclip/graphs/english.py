"""Closed word classes of English, and the choice of indefinite article."""

from __future__ import annotations

import re


def parse_word_set(text: str) -> frozenset[str]:
    """Return the whitespace-separated words of `text`."""
    return frozenset(text.split())


def parse_word_table(text: str) -> dict[str, str]:
    """Return the mapping written in `text` as "key:value key:value"."""
    return dict(pair.split(":") for pair in text.split())


PREPOSITIONS = parse_word_set(
    """aboard about above across after against along alongside amid among amongst around at atop away before behind
    below beneath beside besides between beyond by close down during for from in inside into near nearby next of off
    on onto opposite out outside over past through throughout to toward towards under underneath up upon with within
    without"""
)
COPULAS = parse_word_set("is are was were be being been")
RELATIVE_PRONOUNS = parse_word_set("that which who")
ANAPHORS = parse_word_set("his her its their it them him each other another together")
"""Words that refer to an earlier noun, whose position and number therefore cannot change."""
CONJUNCTIONS = parse_word_set(", and & or /")
CLAUSE_BOUNDARIES = parse_word_set(", ; : and but while whereas although though as because yet ( ) - |")
# In "a herd of sheep" the object is the sheep, and the herd is part of its noun phrase.
QUANTITY_NOUNS = parse_word_set(
    """amount array assortment bit body bouquet bunch bunches bundle cluster collection couple crowd dozens flock
    group groups handful heap herd herds hundreds kind kinds line lot lots number pack pair pairs patch piece
    pieces pile piles plenty row rows selection series set sets slice slices sort stack stacks team trio type
    types variety"""
)
PARTICIPLES = parse_word_table(
    """ride:ridden hold:held eat:eaten throw:thrown catch:caught fly:flown carry:carried pull:pulled
    push:pushed wear:worn cut:cut use:used feed:fed drive:driven hit:hit swing:swung kick:kicked play:played
    chase:chased watch:watched make:made prepare:prepared pet:petted read:read wash:washed perform:performed"""
)

_VOWEL_SOUND = re.compile(
    r"(?!uni(?!n|d)|us[eu]|ut[ei]|ur[ia]|uk|eu|ewe|one\b|once)[aeiou]|hour|hon[eo][sr]|heir|8|1[18]\b"
)


def choose_article(word: str) -> str:
    """Return "a" or "an", by the first sound of `word`."""
    return "an" if _VOWEL_SOUND.match(word.lower()) else "a"
