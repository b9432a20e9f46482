"""Synonyms and hypernyms, which keep a caption true. synonyms.yaml lists the words."""

from structclip.negatives.lexicon import load_tables


def _parse_synonyms(rules: list[str]) -> dict[str, tuple[str, ...]]:
    """Return the replacements of each word in `rules`, where "a = b" is symmetric and "a > b, c" is one-way."""
    table: dict[str, tuple[str, ...]] = {}
    for rule in rules:
        left, _, right = rule.partition(">")
        same = [word.strip() for word in left.split("=")]
        broader = [word.strip() for word in right.split(",") if right]
        table |= {word: (*(other for other in same if other != word), *broader) for word in same}
    return table


_TABLES = load_tables("synonyms")

NOUN_SYNONYMS = _parse_synonyms(_TABLES["nouns"])
ADJECTIVE_SYNONYMS = _parse_synonyms(_TABLES["adjectives"])
PREPOSITION_SYNONYMS = _parse_synonyms(_TABLES["prepositions"])
