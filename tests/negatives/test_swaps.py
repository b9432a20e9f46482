import pytest


@pytest.mark.parametrize(
    ("caption", "swapped"),
    [
        ("An astronaut is riding a horse", "A horse is riding an astronaut"),
        ("An old man rides two horses", "Two horses ride an old man"),
        ("two dogs are chasing an orange cat .", "an orange cat is chasing two dogs ."),
        ("A MAN FEEDS THREE GOATS.", "THREE GOATS FEED A MAN."),
        ("A Girl Holding An Umbrella", "An Umbrella Holding A Girl"),
        ("Man riding an elephant", "Elephant riding a man"),
        ("A man riding his bike", "A bike riding a man"),
        ("A woman who is holding two cats", "Two cats that are holding a woman"),
        ("There are two cats on a bed", "There is a bed on two cats"),
        ("A man and a woman ride a horse", "A horse rides a man and a woman"),
        ("A man in a red shirt rides a horse", "A horse rides a man in a red shirt"),
        ("a couple of cellphones are on a table", "a table is on a couple of cellphones"),
        ("There are kites above the beach", "There is a beach above kites"),
        ("Group of men in a market", "Market in a group of men"),
        ("Someone is holding a cake", "A cake is holding someone"),
        ("A woman in a yellow coat feeding two goats", "Two goats feeding a woman in a yellow coat"),
        ("A boat on a large body of water", "A large body of water on a boat"),
        ("A woman holds a canvas", "A canvas holds a woman"),
        ("A dog chases the firemen", "The firemen chase a dog"),
        ("A box is under the scissors", "The scissors are under a box"),
        ("A wall is behind the graffiti", "The graffiti is behind a wall"),
        ("A TV sits on a shelf", "A shelf sits on a TV"),
        ("A dog is in front of a car", "A car is in front of a dog"),
    ],
)
def test_a_relation_swap_is_grammatical(make_negatives, caption, swapped):
    assert swapped in make_negatives("swap_relation", caption)


@pytest.mark.parametrize(
    ("caption", "swapped"),
    [
        ("A red dress and a blue book", ["A blue dress and a red book"]),
        ("An orange cat on a very tall chair.", ["A very tall cat on an orange chair."]),
        ("Black and white cows sit in yellow hay", ["Yellow cows sit in black and white hay"]),
        ("Two men riding three horses", ["Three men riding two horses"]),
        ("the door is green and the wall is white", ["the door is white and the wall is green"]),
        ("A black and white cat", []),
        ("A black and white photo of an old castle", []),
        ("A red bus behind a red car", []),
        ("A big dog on a large couch", []),
        ("A red car and a blue car", []),
        ("Two men on a green bench", []),
    ],
)
def test_attribute_swaps(make_negatives, caption, swapped):
    assert make_negatives("swap_attribute", caption) == swapped


@pytest.mark.parametrize(
    "caption",
    [
        "a cat next to a dog",
        "a man standing beside a horse",
        "a bench near a tree",
        "a girl playing with a puppy",
        "a man hugging a woman",
        "a room with a bed",
        "a dog chasing a dog",
        "a person behind a man",
        "two giraffes looking at each other",
    ],
)
def test_no_relation_is_swapped_that_may_stay_true(make_negatives, caption):
    assert make_negatives("swap_relation", caption) == []


@pytest.mark.parametrize(
    ("kind", "caption", "other"),
    [
        ("swap_relation", "A dog chasing a boy", "A small boy chases a puppy"),
        ("swap_relation", "A bus behind a car", "A red bus in front of a car"),
        ("swap_attribute", "A red bus behind a white car", "A white bus on a street"),
    ],
)
def test_no_swap_repeats_a_statement_of_another_caption(make_negatives, kind, caption, other):
    assert make_negatives(kind, caption) != []
    assert make_negatives(kind, caption, other) == []


def test_no_swap_breaks_pronoun_agreement(make_negatives):
    assert "A field stands in two giraffes" in make_negatives("swap_relation", "Two giraffes stand in a field")
    assert not any(
        "field stand" in text
        for text in make_negatives("swap_relation", "Two giraffes stand in a field with their young")
    )


def test_objects_are_exchanged_across_relations(make_negatives):
    assert "A girl on a horse holding a bed" not in make_negatives("swap_relation", "A girl on a bed holding a horse")
    assert "A man eating a plate and holding a pizza" in make_negatives(
        "swap_object", "A man eating a pizza and holding a plate"
    )


def test_the_random_baseline_keeps_every_word(make_negatives):
    caption = "a small dog chases a red ball"
    swapped = make_negatives("swap_random", caption)
    assert {"a small ball chases a red dog", "a red dog chases a small ball"} <= set(swapped)
    assert all(sorted(text.split()) == sorted(caption.split()) for text in swapped)
    assert make_negatives("swap_random", "a dog is chasing a ball") == ["a ball is chasing a dog"]
