"""What people type into a search box: requests, counts, sides, alternatives, exclusions and idioms."""

import pytest


def get_texts(graph, is_negated=False):
    return [graph.caption[slice(*graph.span(each))].lower() for each in graph.entities if each.negated == is_negated]


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("three dogs", (3, 3)),
        ("3 brown dogs", (3, 3)),
        ("Exactly One Person", (1, 1)),
        ("two sheep", (2, 2)),
        ("no fewer than three elephants", (3, None)),
        ("at least three elephants", (3, None)),
        ("three or more elephants", (3, None)),
        ("more than two elephants", (3, None)),
        ("no more than two cars", (1, 2)),
        ("between two and four cars", (2, 4)),
        ("a dog", None),
        ("dogs", None),
        ("two slices of pizza", None),
        ("a two story house", None),
        ("size 9 shoes", None),
    ],
)
def test_a_count_is_a_range_and_no_ordinary_attribute(parser, query, count):
    [graph] = parser.parse([query])
    assert graph.entities[-1].count == count
    if count:
        assert len(get_texts(graph)) == len(graph.entities) == 1
        assert {attribute.name for attribute in graph.attributes if not attribute.is_count} <= {"brown"}


@pytest.mark.parametrize(
    ("query", "sides"),
    [
        ("a clock on the left", {"clock": "left"}),
        ("a red clock on the right side of the image", {"clock": "right"}),
        ("birds at the top", {"birds": "top"}),
        ("a boat in the bottom half of the photo", {"boat": "bottom"}),
        ("on the left, a vase", {"vase": "left"}),
        ("a cat on the left and a dog on the right", {"cat": "left", "dog": "right"}),
        ("a cup to the left of a laptop", {"cup": None, "laptop": None}),
        ("a book on the top shelf", {"book": None, "shelf": None}),
        ("a car on the left side of the road", {"car": None, "road": None}),
    ],
)
def test_a_side_of_the_image_is_no_object(parser, query, sides):
    [graph] = parser.parse([query])
    assert {entity.name: entity.side for entity in graph.entities} == sides


@pytest.mark.parametrize(
    ("query", "alternatives"),
    [
        ("a cat or a dog", [(0, 1)]),
        ("a cat, a dog or a small bird", [(0, 1, 2)]),
        ("a man with a hat or a scarf", [(1, 2)]),
        ("A bus. A cat or a dog.", [(1, 2)]),
        ("a cat and a dog", []),
        ("a red or blue car", []),
        ("animals but not cats or dogs", []),
    ],
)
def test_or_groups_entities(parser, query, alternatives):
    [graph] = parser.parse([query])
    assert list(graph.alternatives) == alternatives


@pytest.mark.parametrize(
    ("query", "absent", "affirmative"),
    [
        ("beaches excluding people", ["people"], "beaches"),
        ("beach -people", ["people"], "beach"),
        ("pizza -olives -mushrooms", ["olives", "mushrooms"], "pizza"),
        ('food -"hot dogs"', ["hot dogs"], "food"),
        ("fruit except apples", ["apples"], "fruit"),
        ("animals but not cats or dogs", ["cats", "dogs"], "animals"),
        ("not cats or dogs", ["cats", "dogs"], ""),
        ("a photo without people", ["people"], "a photo"),
        ("a toilet without a sink", ["sink"], "a toilet"),
    ],
)
def test_an_exclusion_is_a_negated_entity(parser, query, absent, affirmative):
    [graph] = parser.parse([query])
    assert (get_texts(graph, is_negated=True), graph.affirmative_caption) == (absent, affirmative)


@pytest.mark.parametrize(
    "caption", ["a dog", "A cat is sitting there", "Two men ride horses.", "a bus , a car and a van ."]
)
def test_an_appended_absence_leaves_the_caption(parser, caption):
    [graph] = parser.parse([f"{caption}, without a submarine"])
    assert (get_texts(graph, is_negated=True), graph.affirmative_caption) == (["submarine"], caption)


@pytest.mark.parametrize(
    ("query", "objects"),
    [
        ("no ordinary cat", ["cat"]),
        ("a man who can't stop eating pizza", ["man", "pizza"]),
        ("white no show socks", ["socks"]),
        ("black no iron shirt", ["shirt"]),
        ("no bake cake", ["cake"]),
        ("no parking sign", ["sign"]),
        ("comic sans poster", ["poster"]),
        ("forget me not flowers", ["flowers"]),
        ("a bench not far from a train", ["bench", "train"]),
        ("not only cats but also dogs", ["cats", "dogs"]),
        ("a black-and-white t-shirt", ["t-shirt"]),
        ("Shirt - Blue", ["shirt"]),
        ("show me photos of dogs", ["dogs"]),
        ("find pictures of a red bus", ["bus"]),
        ("a photo of a teddy bear", ["teddy bear"]),
        ("A photo.", []),
        ("a picture on a wall", ["picture", "wall"]),
        ("Dogs", ["dogs"]),
        ("orange cat", ["cat"]),
        ("an orange", ["orange"]),
        ("navy blue shirt", ["shirt"]),
        ("a teddy bear and a hot dog", ["teddy bear", "hot dog"]),
        ("a person riding a horse", ["person", "horse"]),
    ],
)
def test_a_query_names_its_objects_and_negates_nothing(parser, query, objects):
    [graph] = parser.parse([query])
    assert (get_texts(graph), graph.affirmative_caption) == (objects, query)
    assert not any(element.negated for element in (*graph.entities, *graph.attributes, *graph.relations))


def test_a_negative_number_is_no_exclusion(parser):
    assert not parser.parse(["a thermometer at -5 degrees"])[0].negated_spans
