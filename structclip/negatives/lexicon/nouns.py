"""Objects, by category. See `contrasts` for the notation."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from structclip.graphs.english import parse_word_set
from structclip.negatives.lexicon.contrasts import Contrasts


class Category(NamedTuple):
    """Nouns that can replace each other. `members` is in the notation of `contrasts`."""

    members: str
    hypernyms: str
    """Words that can refer to any member."""
    salient_attributes: str
    """Attributes that few members have, and that a caption would mention."""
    is_portable: bool = True
    """Whether a caption can add another member to the scene: true for a dog, false for a beach."""


_UNUSUAL_COLORS = "pink purple orange yellow striped "
CATEGORIES = {
    "person": Category(
        "man, *guy, *gentleman, *male, *businessman, *father, *dad, *boy | woman, *lady, *female, *mother, *mom, *girl",
        """person adult player skier surfer snowboarder skateboarder skater rider biker cyclist motorcyclist batter
        catcher pitcher umpire worker chef cook officer student teenager teen couple family friend crowd group team
        someone he she they spectator passenger pedestrian tourist hiker climber athlete individual child kid""",
        "bearded tattooed masked barefoot elderly bald blindfolded costumed muddy crying red-haired shirtless",
    ),
    "child": Category(
        "boy, *son, *child, *kid, *toddler | girl, *daughter, *child, *kid, *toddler",
        "baby infant",
        "masked barefoot blindfolded costumed muddy crying red-haired freckled",
    ),
    "pet": Category(
        """dog, puppy, *terrier, *poodle, *retriever, *bulldog, *greyhound | cat, kitten, *kitty | rabbit, *bunny
        | monkey | fox | squirrel""",
        "animal pet",
        "spotted muddy wet striped sleeping yawning shaggy skinny",
    ),
    "animal": Category(
        """horse, pony, *foal | cow, *bull, *calf, *cattle, *ox | sheep, lamb, *ram | goat | elephant | giraffe | zebra
        | bear, *polar bear, *cub | deer, *antelope, *gazelle | pig | camel | lion | donkey | rhino""",
        "animal herd livestock",
        "muddy wet sleeping skinny injured albino",
    ),
    "bird": Category(
        """duck, *goose, swan | pigeon, *dove | seagull, *gull | parrot, *parakeet | owl | chicken | eagle, *hawk
        | *bird | squirrel | butterfly""",
        "bird animal",
        "spotted striped wet sleeping yellow blue red",
    ),
    "vehicle": Category(
        """car, taxi, *suv, *van, *jeep | truck, *fire truck, *pickup truck, *van | bus, *school bus | train,
        tram, *trolley, *locomotive, *subway | motorcycle, scooter, *motorbike, *bike, *dirt bike, *moped
        | bicycle, *bike | tractor | carriage, *wagon, *cart | boat, *ship, sailboat, canoe, *kayak, *raft
        | airplane, plane, *jet, *aircraft, *jetliner, *airliner | helicopter""",
        "vehicle traffic",
        _UNUSUAL_COLORS + "rusty muddy wrecked vintage graffiti-covered miniature dented",
    ),
    "board": Category(
        "skateboard | surfboard, *boogie board | snowboard | *ski | sled | scooter | bicycle, *bike | unicycle",
        "board",
        _UNUSUAL_COLORS + "broken checkered glittery spotted",
    ),
    "toy": Category(
        """frisbee, *disc | ball, soccer ball, football, basketball, tennis ball, *baseball | kite, *parachute | balloon
        | teddy bear, *stuffed animal | doll | stick, *branch | flag | umbrella, *parasol""",
        "toy",
        _UNUSUAL_COLORS + "torn polka-dotted glowing checkered muddy",
    ),
    "bat": Category(
        """tennis racket, racket, *racquet, *tennis racquet | baseball bat, bat | golf club | hockey stick
        | paddle | broom""",
        "",
        "pink purple broken golden striped cracked",
    ),
    "game": Category(
        "tennis | baseball, *softball | soccer, *football | basketball | golf | volleyball | hockey",
        "game sport",
        "",
        False,
    ),
    "dish": Category(
        """pizza, *pie | sandwich, burger, *hamburger, *sub | hot dog, *hotdog, *sausage | cake, cupcake,
        *birthday cake, muffin | donut, *doughnut, *pastry, bagel | cookie | salad | soup, *stew | pasta,
        *noodle | rice | steak, *meat, *beef | bread, *toast, *bun | egg | taco | pancake | cheese | bacon
        | *fry, *french fry""",
        "food meal dish dessert snack lunch dinner breakfast",
        "burnt half-eaten moldy frozen heart-shaped tiny",
    ),
    "produce": Category(
        """banana | apple | orange, *tangerine | pear | strawberry, *berry | grape | lemon, *lime | pineapple
        | peach | watermelon | broccoli | carrot | tomato | potato | onion | mushroom | pepper | lettuce,
        *spinach | corn | cucumber | olive""",
        "fruit vegetable veggie food produce topping",
        "rotten peeled sliced bruised frozen grilled",
    ),
    "drink": Category(
        "wine, *champagne | beer | coffee, tea | milk | juice, *soda", "drink beverage", "spilled iced steaming"
    ),
    "vessel": Category(
        """plate, *platter, *dish, tray | bowl, *dish | cup, mug, *glass, *wine glass | bottle, jar | pan, pot,
        *skillet | basket | box | vase, *pot | bucket""",
        "container",
        _UNUSUAL_COLORS + "cracked chipped golden floral square wooden",
    ),
    "tool": Category(
        """knife | fork | spoon | *scissors | toothbrush, *brush | comb, hairbrush | pencil | hammer | spatula
        | hair dryer""",
        "utensil tool",
        "pink golden rusty broken wooden bent purple",
    ),
    "device": Category(
        """laptop, *computer, *notebook | phone, cellphone, *smartphone, *telephone, *iphone | tablet | camera
        | television, tv, *monitor, *screen, *computer | remote, *remote control, *controller,
        *game controller | keyboard | *mouse | book, *notebook, magazine, newspaper | printer | radio | guitar
        | microphone""",
        "device electronics",
        "pink red broken cracked vintage dusty golden purple",
    ),
    "furniture": Category(
        """couch, sofa, *chair | bed, *mattress | chair, stool, *seat, *armchair | bench, *park bench, *seat
        | table, desk, *counter, *countertop, *dining table, *coffee table | shelf, *bookshelf, *bookcase
        | dresser, *cabinet | *floor, rug, *carpet | piano""",
        "furniture",
        _UNUSUAL_COLORS + "broken antique dusty floral checkered",
    ),
    "appliance": Category(
        "refrigerator, fridge | oven, stove | microwave | toaster | dishwasher | blender | washing machine | *sink",
        "appliance",
        "red pink rusty broken vintage yellow dented blue",
    ),
    "fixture": Category(
        "toilet, urinal | *sink | bathtub, *tub, *bath tub, *shower | washing machine",
        "",
        "pink black cracked golden blue broken green",
    ),
    "decor": Category(
        """clock | mirror | painting, *picture, *poster | lamp, *light | candle | statue, *sculpture | plant,
        flower, *rose | pillow, *cushion | blanket, towel""",
        "decoration",
        "broken antique golden purple striped dusty heart-shaped",
    ),
    "bag": Category(
        "suitcase, *luggage, *bag, briefcase | backpack, *bag | purse, handbag, *bag | box | basket | umbrella",
        "",
        _UNUSUAL_COLORS + "torn floral polka-dotted leather",
    ),
    "top": Category(
        """*shirt, *t-shirt, *top, *jersey, *tank top | jacket, coat, *suit, hoodie, sweater, *sweatshirt
        | dress, *gown | wetsuit, *swimsuit, *bathing suit, *bikini | apron | robe | vest | suit, tuxedo""",
        "clothes clothing outfit uniform costume gear attire",
        "torn striped plaid polka-dotted floral sparkly stained checkered",
        False,
    ),
    "legwear": Category("*pant, *jean, *trouser | *short | skirt", "", "torn striped plaid floral muddy", False),
    "accessory": Category(
        """hat, cap, *baseball cap, *cowboy hat | helmet | tie, bow tie, *necktie | scarf | mask | necklace
        | crown | headband, *bandana | *sunglass, *goggle | *glove""",
        "",
        _UNUSUAL_COLORS + "polka-dotted sparkly furry plaid",
    ),
    "street furniture": Category(
        """fire hydrant, *hydrant | parking meter, *meter | stop sign, *sign, *street sign | traffic light,
        *stop light, *traffic signal, *light | mailbox | trash can | bench | fountain | *pole, *street light,
        *lamp post | statue""",
        "",
        "rusty bent graffiti-covered broken snow-covered purple faded",
    ),
    "building": Category(
        """*building, house, *home | church, *cathedral, *tower, *clock tower | barn | castle, *tower | bridge
        | lighthouse, *tower | tent | windmill | *fence, *wall""",
        "building structure",
        "ruined pink graffiti-covered ivy-covered snow-covered purple burning",
        False,
    ),
    "room": Category(
        """kitchen | bathroom, *restroom | bedroom, *hotel room | living room | office | restaurant, *cafe, *bar
        | garage | classroom | library | store, *shop, *market | museum""",
        "room home house area building",
        "flooded messy dark pink crowded abandoned",
        False,
    ),
    "land": Category(
        """beach, *shore, *sand | field, meadow, *pasture, park, *grass, lawn, *yard, garden, *plain | forest,
        *wood, *jungle | desert, *sand | street, road, *sidewalk, highway, *intersection, *city, *city street
        | parking lot | mountain, hill, *slope, *hillside, *ski slope | runway, *airport, *tarmac | rooftop
        | tennis court, *court""",
        "area ground place land",
        "foggy flooded muddy moonlit littered icy",
        False,
    ),
    "surface": Category("snow, ice | sand, *dirt | grass, *hay | mud, *dirt | *water | gravel", "ground", "", False),
    "water": Category(
        "ocean, *sea, *wave, *surf | lake, pond, river, *stream | pool, swimming pool | fountain",
        "water",
        "frozen foggy moonlit muddy",
        False,
    ),
}

NOUNS = Contrasts(
    [*(category.members for category in CATEGORIES.values()), "*baby, *infant, *toddler | *man | puppy", "*bird | cat"]
)
NOUN_CATEGORIES = {
    noun: name for name, category in reversed(CATEGORIES.items()) for noun in Contrasts([category.members]).compatible
}
NOUN_CATEGORIES |= {"boy": "child", "girl": "child", "bird": "bird", "baby": "child"}
NOUN_CATEGORIES = dict.fromkeys(CATEGORIES["person"].hypernyms.split(), "person") | NOUN_CATEGORIES
HYPERNYMS = {name: parse_word_set(category.hypernyms) for name, category in CATEGORIES.items()}
HYPERNYMS["child"] |= HYPERNYMS["person"]

MASS_NOUNS = parse_word_set(
    """tennis baseball softball soccer football basketball golf volleyball hockey salad soup stew pasta rice meat beef
    bread toast cheese bacon broccoli lettuce spinach corn wine champagne beer coffee tea milk juice soda luggage sand
    grass snow ice dirt hay mud water gravel surf cattle food fruit furniture traffic clothing gear attire produce"""
)
"""Nouns that take no indefinite article."""
COUNT_OR_MASS_NOUNS = parse_word_set("pizza cake salad steak chicken baseball football basketball beer soda")
"""Nouns that occur with or without an indefinite article."""
MALE_NOUNS = parse_word_set("man guy gentleman male businessman father dad boy son")
FEMALE_NOUNS = parse_word_set("woman lady female mother mom girl daughter")
IMAGE_NOUNS = parse_word_set("picture photo photograph image view scene shot")
ABSTRACT_NOUNS = IMAGE_NOUNS | parse_word_set(
    """background foreground distance air side top front back middle center corner edge end day night time
    camera other each one it them him her something front left right way trick area"""
)
"""Nouns that usually express position, time or manner, so that editing them gives nonsense."""
AMBIGUOUS_NOUNS = parse_word_set(
    "light screen sign top short seat stream shop store market wood plain surf home city field bar pot couple group"
)
"""Lexicon nouns that often have another sense or part of speech outside everyday captions."""


def is_person(noun: str) -> bool:
    """Return whether the singular `noun` refers to a person."""
    return NOUN_CATEGORIES.get(noun) in ("person", "child") or NOUN_CATEGORIES.get(noun.rpartition(" ")[2]) in (
        "person",
        "child",
    )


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
