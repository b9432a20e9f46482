"""Attributes. adjectives.yaml lists and describes the words."""

from structclip.graphs.english import parse_word_set
from structclip.negatives.lexicon import load_tables
from structclip.negatives.lexicon.contrasts import Contrasts

_TABLES = load_tables("adjectives")
_NAMED_SETS = [_TABLES[name] for name in ("colors", "materials", "patterns", "numerals")]

ADJECTIVES = Contrasts([*_NAMED_SETS, *_TABLES["other_contrasts"]])
COLORS, MATERIALS, PATTERNS, NUMERALS = (frozenset(Contrasts([members]).compatible) for members in _NAMED_SETS)
SHADES = parse_word_set(_TABLES["shades"])
NON_VISUAL_ADJECTIVES = parse_word_set(_TABLES["non_visual"])
SUBJECTIVE_ADJECTIVES = parse_word_set(_TABLES["subjective"])
LEADING_ADJECTIVES = NON_VISUAL_ADJECTIVES | SUBJECTIVE_ADJECTIVES | parse_word_set(_TABLES["leading"])
