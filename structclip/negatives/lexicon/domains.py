"""Terms of product titles, medical images and overhead imagery. domains.yaml lists and describes the words."""

from structclip.graphs.english import parse_word_set
from structclip.negatives.lexicon import load_tables
from structclip.negatives.lexicon.contrasts import Contrasts

_TABLES = load_tables("domains")

GENERAL_ATTRIBUTES = Contrasts([_TABLES["colors"], *_TABLES["general_attributes"]])
PRODUCT_ATTRIBUTES = Contrasts([_TABLES["colors"], *_TABLES["product_attributes"]])
PRODUCT_COLORS = frozenset(Contrasts([_TABLES["colors"]]).compatible)
PRODUCT_NOUNS = Contrasts(_TABLES["product_nouns"])
MEDICAL_ATTRIBUTES = Contrasts(_TABLES["medical_attributes"])
MEDICAL_NOUNS = Contrasts(_TABLES["medical_nouns"])
OVERHEAD_NOUNS = Contrasts(_TABLES["overhead_nouns"])

MEDICAL_MARKERS = parse_word_set(_TABLES["medical_markers"])
OVERHEAD_MARKERS = parse_word_set(_TABLES["overhead_markers"])
PRODUCT_MARKERS = parse_word_set(_TABLES["product_markers"])
DEPARTMENTS = parse_word_set(_TABLES["departments"])
GENERIC_NOUNS = parse_word_set(_TABLES["generic_nouns"])
