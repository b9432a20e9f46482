"""Attributes. See `contrasts` for the notation."""

from structclip.graphs.english import parse_word_set
from structclip.negatives.lexicon.contrasts import Contrasts

_COLORS = """red, *maroon, *burgundy, *reddish | blue, *navy, *teal, *turquoise | green, *teal, *lime | yellow,
    *gold, *golden | orange, *ginger, *golden | pink | purple, *violet | black, *dark | white, *cream,
    *beige | brown, *tan, *beige, *golden, *gold | gray, *grey, silver"""
_MATERIALS = """wooden, *wood, *wicker | metal, *steel, *iron, *metallic, *stainless steel | plastic | glass
    | stone, *concrete, *cement, *marble, *rock | brick | leather | paper, cardboard | ceramic, *porcelain"""
_PATTERNS = "striped | plaid, checkered | floral | spotted, *polka dot"
_NUMERALS = "two, *2 | three, *3 | four, *4 | five, *5 | six, *6 | *seven | *eight"

ADJECTIVES = Contrasts(
    [
        _COLORS,
        _MATERIALS,
        _PATTERNS,
        _NUMERALS,
        "large, big, huge, *giant, *massive, *enormous, *tall | small, *little, tiny, *miniature, *mini",
        "tall, *high | short, *low",
        "long | short",
        "wide | narrow",
        "thick, fat | thin, skinny",
        "young, *little, *teenage, *younger, *baby | old, elderly, *older, *adult",
        "old, vintage, antique, *classic, *old fashioned, *rusty | new, modern",
        "open, *opened | closed",
        "empty, *deserted | full, crowded, busy, *filled",
        "clean, tidy, *neat | dirty, messy, *cluttered, *muddy",
        "wet, *rainy | dry",
        "sunny, clear, *blue, *bright | cloudy, *overcast, rainy, foggy, *stormy, *gray",
        "bright, *well lit, *light, *sunny | dark, *dim, *dimly lit",
        "snowy, *snow covered, *snow-covered, *icy | grassy, *lush, *green | sandy, *dry | rocky | *paved",
        "happy, smiling, *laughing | sad, angry, crying",
        "round, *circular | square, *rectangular",
        "calm | rough, *choppy",
        "steep | flat",
        "fresh, *ripe | rotten",
        "raw, *uncooked | cooked, *grilled, *fried, *baked",
        "sliced, *chopped, *cut | whole",
        "blond, *blonde | brunette, *dark-haired | red-haired | bald",
        "male | female",
        "indoor | outdoor",
        "left | right",
        "*colorful, *multi-colored, *rainbow | white | black",
        "curly, curved | straight",
        "furry, *fluffy, *hairy, *shaggy | hairless",
    ]
)
COLORS, MATERIALS, PATTERNS, NUMERALS = (
    frozenset(Contrasts([members]).compatible) for members in (_COLORS, _MATERIALS, _PATTERNS, _NUMERALS)
)
SHADES = parse_word_set("light dark bright pale deep neon lime navy hot")
NON_VISUAL_ADJECTIVES = parse_word_set(
    """other same several many various different few multiple next own more single lone assorted numerous nearby
    close full such mobile only first second last another much lots couple group half double"""
)
"""Adjectives that do not describe an object's appearance."""
SUBJECTIVE_ADJECTIVES = parse_word_set("nice pretty beautiful cute lovely good great adorable delicious tasty")
"""Adjectives that no image contradicts."""
LEADING_ADJECTIVES = (
    NON_VISUAL_ADJECTIVES
    | SUBJECTIVE_ADJECTIVES
    | parse_word_set(
        "large big huge giant small little tiny tall short long old young new larger smaller wide narrow steep dense"
    )
)
"""Adjectives that precede other adjectives."""
