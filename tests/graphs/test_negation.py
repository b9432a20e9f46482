import random

import pytest

COCO_CATEGORIES = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant,
    stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack,
    umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove,
    skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich,
    orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv,
    laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase,
    scissors, teddy bear, hair drier, toothbrush"""
RARE_NOUNS = "axolotl, theremin, stethoscope, gyroscope, samovar, pangolin, abacus, sextant, kumquat, lawn mower"
NOUNS = [noun.strip() for noun in f"{COCO_CATEGORIES}, {RARE_NOUNS}".split(",")]


def parse_noun_pairs(parser, link):
    """Yield (graph, first noun, second noun), with every noun twice on each side of `link`."""
    rng = random.Random(link)
    pairs = [pair for _ in range(2) for pair in zip(NOUNS, rng.sample(NOUNS, len(NOUNS)), strict=True)]
    if link == "with no":  # "no stop sign" can be read like "no parking sign"
        pairs = [pair for pair in pairs if pair[1] != "stop sign"]
    graphs = parser.parse([f"a photo of a {first} {link} {second}" for first, second in pairs])
    for graph, (first, second) in zip(graphs, pairs, strict=True):
        # A compound's first word can be an attribute, as in FACTUAL: (glass, is, wine).
        names = [
            " ".join([*(each.name for each in graph.attributes if each.owner == index), *graph.words[start:stop]])
            for index, (_, start, stop, *_) in enumerate(graph.entities)
        ]
        assert names == [first, second]
        yield graph, first, second


@pytest.mark.parametrize("link", ["without a", "with no"])
def test_any_noun_can_be_absent(parser, link):
    for graph, first, _ in parse_noun_pairs(parser, link):
        assert [entity.negated for entity in graph.entities] == [False, True]
        assert [(relation.head, relation.tail, relation.negated) for relation in graph.relations] == [(0, 1, True)]
        assert graph.affirmative_caption == f"a photo of a {first}"


@pytest.mark.parametrize(
    ("link", "name"),
    [
        ("to the left of a", "at the left of"),
        ("to the right of a", "on the right side of"),
        ("above a", "above"),
        ("below a", "under"),
    ],
)
def test_any_nouns_can_have_a_spatial_relation(parser, link, name):
    for graph, _, _ in parse_noun_pairs(parser, link):
        assert [(each.name, each.head, each.tail, each.negated) for each in graph.relations] == [(name, 0, 1, False)]


@pytest.mark.parametrize(
    ("caption", "absent", "triples", "affirmative"),
    [
        ("a man without a hat", "hat", "man/not with/hat", "a man"),
        ("a man with no hat", "hat", "man/not with/hat", "a man"),
        ("a man not wearing a hat", "hat", "man/not wear/hat", "a man"),
        ("a man without a yellow hat", "hat", "hat/is/yellow, man/not with/hat", "a man"),
        ("A woman does not have a bag", "bag", "woman/not have/bag", "A woman"),
        ("A girl not holding an umbrella", "umbrella", "girl/not hold/umbrella", "A girl"),
        ("a shirt that is not red", "", "shirt/is not/red", "a shirt"),
        ("a shirt that is not red but blue", "", "shirt/is/blue, shirt/is not/red", "a shirt that is blue"),
        ("A white shirt, not a blue one", "one", "one/is/blue, shirt/is/white", "A white shirt"),
        ("A bus with no people inside", "people", "people/not inside/bus", "A bus"),
        ("A girl not eating pizza or drinking milk", "pizza milk", "girl/not drink/milk, girl/not eat/pizza", "A girl"),
        ("The dog isn't on the couch.", "", "dog/not on/couch", "The dog."),
        ("no people on the beach", "people", "people/not on/beach", "the beach"),
        ("There is no cat on the bed", "cat", "cat/not on/bed", "the bed"),
        ("A kitchen with no people in it", "people", "people/not in/kitchen", "A kitchen"),
        (
            "A boy without a jacket rides a scooter",
            "jacket",
            "boy/not with/jacket, boy/ride/scooter",
            "A boy rides a scooter",
        ),
        (
            "a room with no chairs, tables or lamps",
            "chairs tables lamps",
            "room/not with/chairs, room/not with/lamps, room/not with/tables",
            "a room",
        ),
        (
            "A child who is not smiling holds a ball",
            "",
            "child/hold/ball, child/is not/smiling",
            "A child holds a ball",
        ),
        ("A red bus. There is no dog. A cat.", "dog", "bus/is/red", "A red bus. A cat."),
    ],
)
def test_negation_scope(parser, caption, absent, triples, affirmative):
    [graph] = parser.parse([caption])
    assert [entity.name for entity in graph.entities if entity.negated] == absent.split()
    assert graph.triples == [tuple(triple.split("/")) for triple in triples.split(", ")]
    assert graph.affirmative_caption == affirmative


@pytest.mark.parametrize(
    "caption", ["A no parking sign on a pole", "a do not enter sign", "a sign that says no dogs", "bus No. 5 on a road"]
)
def test_text_in_the_image_is_not_a_negation(parser, caption):
    [graph] = parser.parse([caption])
    assert graph.affirmative_caption == caption
    assert not any(element.negated for element in (*graph.entities, *graph.attributes, *graph.relations))
