"""The wording of generated prompts and queries."""

import re

from structclip.negatives.inflection import singularize

DEFAULT_TEMPLATE = "a photo of a {}."
NUMBER_WORDS = {2: "two", 3: "three", 4: "four", 5: "five"}

_MASS_NOUN = re.compile(
    r"\b(air|bread|broccoli|cheese|clothing|dirt|equipment|\w*land|food|\w*wear|fur|furniture|gear|grass|hair|ice"
    r"|jewell?e?ry|luggage|meat|milk|mud|paint|rice|sand|smoke|snow|soccer|tennis|traffic|water|wood)(?<!island)$"
)
_VOWEL_SOUND = re.compile(r"(?!eu|one\b|uni|u[kst][aeb]|uri)[aeiou]|hour|suv\b", re.IGNORECASE)


def is_countable(noun: str) -> bool:
    """Return whether the noun phrase is a singular that takes "a": "red shirt", but not "blue jeans" or "snow"."""
    return singularize(noun.lower()) == noun.lower() and not _MASS_NOUN.search(noun.lower())


def add_article(phrase: str) -> str:
    """Return the noun phrase with its article, if it takes one."""
    if phrase in ("air", "ground", "ocean", "sea", "sky"):
        return f"the {phrase}"
    return f"{'an' if _VOWEL_SOUND.match(phrase) else 'a'} {phrase}" if is_countable(phrase) else phrase
