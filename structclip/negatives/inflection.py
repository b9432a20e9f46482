"""English inflection, from LemmInflect's dictionary and its model for unknown words."""

from __future__ import annotations

from functools import lru_cache

from structclip.graphs.english import parse_word_set
from structclip.graphs.lemmas import guess_singular

# Where the dictionary's first choice is wrong for captions: "persons", "fishes", "busses".
_PLURALS = {"person": "people", "bus": "buses", "scarf": "scarves", "taxi": "taxis", "ski": "skis", "zebra": "zebras"}
_PLURALS |= {"lens": "lenses"} | {noun: noun for noun in ("sheep", "deer", "fish", "aircraft")}
_SINGULARS = {plural: singular for singular, plural in _PLURALS.items()}
# The dictionary has these as their own lemmas, which would give them singular verbs.
_PLURAL_ONLY_NOUNS = parse_word_set(
    """scissors clothes jeans goggles pajamas pyjamas overalls coveralls electronics furnishings belongings pliers
    surroundings trousers tongs tweezers binoculars leggings tights"""
)
_SINGULARS |= {noun: noun[:-1] for noun in _PLURAL_ONLY_NOUNS} | {"graffiti": "graffiti"}
_PLURAL_COPULAS = {"is": "are", "was": "were"}
_SINGULAR_COPULAS = {"are": "is", "were": "was"}


@lru_cache(maxsize=1 << 16)
def singularize(noun: str) -> str:
    """Return the lowercase noun phrase `noun` with its last word in the singular."""
    from lemminflect import getAllLemmas  # Imported here because it imports spaCy, which takes seconds.

    prefix, space, word = noun.rpartition(" ")
    if word in _SINGULARS:
        return prefix + space + _SINGULARS[word]
    lemmas = getAllLemmas(word, "NOUN").get("NOUN", ())
    # The suffix rules break ties, as for "glasses", and cover words that the dictionary lacks.
    guess = word[:-3] + "man" if word.endswith("men") and len(word) > 5 else guess_singular(word)
    return prefix + space + (guess if guess in lemmas or not lemmas else lemmas[0])


@lru_cache(maxsize=1 << 14)
def is_singular_noun(word: str) -> bool:
    """Return whether the dictionary has the lowercase `word` as a singular noun, and not as an adjective."""
    from lemminflect import getAllLemmas

    lemmas = getAllLemmas(word)
    return lemmas.get("NOUN", ())[:1] == (word,) and "ADJ" not in lemmas


@lru_cache(maxsize=1 << 14)
def pluralize(noun: str) -> str:
    """Return the singular noun phrase `noun` with its last word in the plural."""
    from lemminflect import getInflection

    prefix, space, word = noun.rpartition(" ")
    forms = [form for form in getInflection(word, "NNS") if form != word]
    return prefix + space + (_PLURALS.get(word) or (forms[0] if forms else word))


@lru_cache(maxsize=1 << 14)
def inflect_verb(lemma: str, tag: str) -> str:
    """Return the form of the verb `lemma` for the Penn Treebank `tag`, such as "VBZ"."""
    from lemminflect import getInflection

    return next(iter(getInflection(lemma, tag)), lemma)


@lru_cache(maxsize=1 << 14)
def conjugate_verb(verb: str, is_plural: bool) -> str:
    """Return the finite `verb` in agreement with a plural or singular third-person subject."""
    from lemminflect import getLemma

    if verb in _PLURAL_COPULAS or verb in _SINGULAR_COPULAS:
        return (_PLURAL_COPULAS if is_plural else _SINGULAR_COPULAS).get(verb, verb)
    if is_plural:
        return next(iter(getLemma(verb, "VERB")), verb) if verb.endswith("s") else verb
    return inflect_verb(verb, "VBZ")
