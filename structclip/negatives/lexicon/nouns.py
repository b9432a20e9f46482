"""Objects, by category. nouns.yaml lists and describes the words."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from structclip.graphs.english import parse_word_set
from structclip.negatives.lexicon import load_tables
from structclip.negatives.lexicon.contrasts import Contrasts


class Category(NamedTuple):
    """Nouns that can replace each other. nouns.yaml describes the fields."""

    members: str
    hypernyms: str = ""
    salient_attributes: str = ""
    is_portable: bool = True


_TABLES = load_tables("nouns")

CATEGORIES: dict[str, Category] = {name: Category(**fields) for name, fields in _TABLES["categories"].items()}
NOUNS = Contrasts([*(category.members for category in CATEGORIES.values()), *_TABLES["cross_category_contrasts"]])
NOUN_CATEGORIES = {
    noun: name for name, category in reversed(CATEGORIES.items()) for noun in Contrasts([category.members]).compatible
}
NOUN_CATEGORIES |= _TABLES["assigned_categories"]
NOUN_CATEGORIES = dict.fromkeys(CATEGORIES["person"].hypernyms.split(), "person") | NOUN_CATEGORIES
HYPERNYMS = {name: parse_word_set(category.hypernyms) for name, category in CATEGORIES.items()}
HYPERNYMS["child"] |= HYPERNYMS["person"]

MASS_NOUNS = parse_word_set(_TABLES["mass"])
COUNT_OR_MASS_NOUNS = parse_word_set(_TABLES["count_or_mass"])
MALE_NOUNS = parse_word_set(_TABLES["male"])
FEMALE_NOUNS = parse_word_set(_TABLES["female"])
IMAGE_NOUNS = parse_word_set(_TABLES["image"])
ABSTRACT_NOUNS = IMAGE_NOUNS | parse_word_set(_TABLES["abstract"])
AMBIGUOUS_NOUNS = parse_word_set(_TABLES["ambiguous"])
_PERSON_NOUNS = {noun for noun, category in NOUN_CATEGORIES.items() if category in ("person", "child")}


def is_person(noun: str) -> bool:
    """Return whether the singular `noun` refers to a person."""
    return noun in _PERSON_NOUNS or noun.rpartition(" ")[2] in _PERSON_NOUNS


@lru_cache(maxsize=1 << 16)
def may_corefer(first: str, second: str) -> bool:
    """Return whether two singular nouns can refer to one object: "dog" and "puppy", "shirt" and "polo shirt"."""
    if NOUNS.are_compatible(first, second):
        return True
    first_last, second_last = first.rpartition(" ")[2], second.rpartition(" ")[2]
    return (
        first == second_last
        or second == first_last
        or _is_hypernym(first_last, second_last)
        or _is_hypernym(second_last, first_last)
    )


def _is_hypernym(word: str, noun: str) -> bool:
    return word in HYPERNYMS.get(NOUN_CATEGORIES.get(noun, ""), ())
