"""Verbs and prepositions. relations.yaml lists and describes the words."""

from structclip.graphs.english import parse_word_set
from structclip.negatives.lexicon import load_tables
from structclip.negatives.lexicon.contrasts import Contrasts

_TABLES = load_tables("relations")
_PROXIMITY = _TABLES["proximity"]

PROXIMITY_PREPOSITIONS = frozenset(Contrasts([_PROXIMITY]).compatible)
SPATIAL_PREPOSITIONS = Contrasts(text.format(proximity=_PROXIMITY) for text in _TABLES["spatial_prepositions"])
SYMMETRIC_PREPOSITIONS: frozenset[str] = frozenset(_TABLES["symmetric_prepositions"])
CONVERSE_PREPOSITIONS: dict[str, str] = _TABLES["converse_prepositions"]
DISTANCE_ANTONYMS: dict[str, str] = _TABLES["distance_antonyms"]
SLOPE_NOUNS = parse_word_set(_TABLES["slope_nouns"])

INTRANSITIVE_VERBS = Contrasts(_TABLES["intransitive_verbs"])
TRANSITIVE_VERBS = Contrasts(_TABLES["transitive_verbs"])
GENERIC_TRANSITIVE_VERBS = parse_word_set(_TABLES["generic_transitive_verbs"])
ASYMMETRIC_VERBS = parse_word_set(_TABLES["asymmetric_verbs"])
SYMMETRIC_VERBS = parse_word_set(_TABLES["symmetric_verbs"])
