"""Verbs and prepositions. See `contrasts` for the notation."""

from structclip.graphs.english import parse_word_set
from structclip.negatives.lexicon.contrasts import Contrasts

_PROXIMITY = "next to, beside, *near, *by, *close to, *alongside, *along, *at, *against"

PROXIMITY_PREPOSITIONS = frozenset(Contrasts([_PROXIMITY]).compatible)
SPATIAL_PREPOSITIONS = Contrasts(
    [
        f"""on, on top of, *atop, *upon, *onto, *over, *in, *at | under, *underneath, *beneath, *below | {_PROXIMITY}
        | behind""",
        "above, *over | under, below, *underneath, *beneath",
        "in front of, *before, *near, *by, *at | behind, *in back of, *near, *by, *at | inside",
        f"""in, inside, *inside of, *within, *into, *on, *on top of, *at | outside, *outside of, {_PROXIMITY}
        | behind | under""",
        f"{_PROXIMITY}, *behind | inside",
        f"{_PROXIMITY}, *in front of | inside",
        "*down, *along | across",
        "up | down",
        "toward, *towards, *to, *into | away from, *from, *out of",
        "into, *in | out of",
        "onto, *on | off",
    ]
)
DISTANCE_ANTONYMS = dict.fromkeys(["next to", "beside", "near", "close to"], "far from")
SLOPE_NOUNS = parse_word_set("hill slope mountain hillside stair step staircase ramp ladder")
"""Nouns for which "up" and "down" contradict each other, unlike "street"."""

# Verbs are listed in their -ing form. The first table is for verbs with no object.
INTRANSITIVE_VERBS = Contrasts(
    [
        """sitting, *resting, *perching, *riding, *kneeling, *crouching, *squatting | standing, *posing,
        *waiting, *grazing, *walking, *leaning, *perching | lying, *laying, sleeping, *resting, *napping,
        *lounging | jumping, *leaping, *running, *playing""",
        """walking, *strolling, *hiking, *standing, *grazing | running, *racing, *jogging, *playing | sitting
        | lying, *laying""",
        "running, *racing, *jogging, *playing | sitting | sleeping, lying | standing",
        "flying, *soaring | landing",
        "skiing | snowboarding | walking | sledding",
        "surfing | swimming | rowing",
        "skateboarding, *skating | walking | cycling",
        "swimming, *floating | standing | jumping",
        "smiling, *laughing | frowning | crying",
        "driving, *traveling, *moving, *going | parking",
        "*eating, *grazing, *drinking | sleeping | running",
        "*talking, *working, *cooking, *reading | sleeping | dancing",
    ]
)
TRANSITIVE_VERBS = Contrasts(
    [
        "riding, *driving | pushing | carrying | washing | repairing | pulling",
        "*holding, *carrying, *swinging, *using | dropping | throwing | kicking",
        "throwing, *tossing, *pitching, *serving | catching, *chasing | kicking, *hitting | dropping",
        "*hitting, *swinging | catching | dropping",
        """eating, *biting, *enjoying, *holding | cutting, *slicing | cooking, making, *preparing,
        *baking | throwing | selling""",
        "*drinking, *holding | pouring | spilling",
        "*wearing | holding, carrying",
        "pulling, *towing, *dragging | pushing",
        "feeding, *petting, *touching | riding | chasing | washing",
        "*flying | carrying | repairing",
        "*playing | watching",
        "*watching, *reading, *using | carrying | repairing | cleaning",
        "opening | closing",
        "entering, *boarding, *approaching | leaving, *exiting",
        "*hugging, *kissing, *holding | pushing | chasing",
        "*climbing | painting",
    ]
)

GENERIC_TRANSITIVE_VERBS = parse_word_set("dropping throwing pushing washing carrying repairing")
"""Verbs that accept almost any object."""

SYMMETRIC_PREPOSITIONS = frozenset(
    """next to, beside, near, nearby, by, close to, alongside, along, with, without, across from, opposite, among,
    against, of, far from, away from, side by side with, for""".replace("\n   ", "").split(", ")
)
"""Prepositions that may stay true when their head and tail are exchanged."""
ASYMMETRIC_VERBS = parse_word_set("fill cover top load decorate make surround pull hold lean wait")
"""Verbs that make a symmetric preposition asymmetric: "covered with" is not symmetric."""
SYMMETRIC_VERBS = parse_word_set(
    "touch meet hug kiss face fight embrace marry talk chat shake match border attach connect greet join pass hook link"
)

CONVERSE_PREPOSITIONS = {"in front of": "behind", "behind": "in front of", "above": "below", "below": "above"}
CONVERSE_PREPOSITIONS |= {"under": "above", "beneath": "above", "underneath": "above", "over": "below"}
CONVERSE_PREPOSITIONS |= {link: link for link in ("next to", "beside", "near", "close to", "alongside", "across from")}
