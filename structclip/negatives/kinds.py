"""The names of the kinds of negative, as stored in shards. docs/negatives.md has an example of each."""

SWAP_KINDS = ("swap_relation", "swap_attribute")
"""The two kinds of the Structure-CLIP paper."""

NEGATIVE_KINDS = (
    *SWAP_KINDS,
    "swap_object",
    "swap_random",
    "replace_attribute",
    "replace_relation",
    "replace_object",
    "move_attribute",
    "add_attribute",
    "add_object",
    "negation",
)

SEMANTIC_KINDS = tuple(kind for kind in NEGATIVE_KINDS if kind != "swap_random")
"""Every kind except NegCLIP's baseline."""
