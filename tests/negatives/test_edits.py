import re

import pytest

from structclip.negatives import Rewriter
from structclip.negatives.inflection import pluralize, singularize
from structclip.negatives.lexicon.nouns import NOUNS


@pytest.mark.parametrize(
    ("kind", "caption", "expected"),
    [
        ("replace_attribute", "A black cat", "An orange cat"),
        ("replace_attribute", "An open laptop.", "A closed laptop."),
        ("replace_relation", "A cat sits on a chair", "A cat sits under a chair"),
        ("replace_relation", "A man sits on a bench", "A man stands on a bench"),
        ("replace_relation", "Two men are riding a motorcycle", "Two men are pushing a motorcycle"),
        ("replace_object", "A man brushing his teeth", "A woman brushing her teeth"),
        ("replace_object", "Two men on a bench", "Two women on a bench"),
        ("move_attribute", "A red car behind a bus", "A car behind a red bus"),
        ("move_attribute", "Two men are riding a horse", "A man is riding two horses"),
        ("add_attribute", "A man on an old bench", "A man on an old broken bench"),
        ("add_object", "A cat is sleeping on a couch", "A cat and a dog are sleeping on a couch"),
    ],
)
def test_each_kind_produces_its_documented_example(make_negatives, kind, caption, expected):
    assert expected in make_negatives(kind, caption)


@pytest.mark.parametrize(
    ("kind", "captions", "forbidden"),
    [
        ("replace_object", ["A dog on a couch"], "puppy|animal|pet|sofa"),
        ("replace_object", ["A dog on a bed", "A kitten and a dog"], "cat|kitten"),
        ("replace_attribute", ["A large gray dog"], "big|huge|grey|silver"),
        ("replace_attribute", ["A red bus", "A red, white and blue bus"], "white|blue"),
        ("replace_attribute", ["A young boy in a blue hat"], "old|elderly"),
        ("replace_relation", ["A man sitting on a bench", "A man stands by a bench"], "standing|next to|beside|on top"),
        ("add_object", ["A man riding a horse", "A woman and her dog"], "woman|(?<!hot )dog|puppy"),
        ("add_object", ["A man riding a horse", "People on a ranch"], "woman|boy|girl"),
        ("add_attribute", ["A boy without shoes"], "barefoot"),
        ("add_attribute", ["A bus on a road", "A rusty old yellow bus"], "rusty|yellow|vintage"),
    ],
)
def test_no_edit_inserts_a_word_that_may_be_true(make_negatives, kind, captions, forbidden):
    texts = make_negatives(kind, *captions)
    assert texts
    assert [text for text in texts if re.search(rf"\b({forbidden})\b", text)] == []


def test_an_added_attribute_first_contradicts_another_caption(make_negatives):
    [text] = make_negatives("add_attribute", "A laptop", "An open laptop on a desk", per_kind=1)
    assert text == "A closed laptop"


def test_a_mass_noun_is_replaced_by_a_mass_noun(make_negatives):
    texts = make_negatives("replace_object", "Someone eating rice")
    assert "Someone eating pasta" in texts
    assert "Someone eating sandwich" not in texts


def test_every_insertable_noun_round_trips_through_its_plural():
    nouns = {noun for others in NOUNS.contradicting.values() for noun in others}
    assert [noun for noun in nouns if singularize(pluralize(noun)) != noun and singularize(noun) != noun] == []


@pytest.mark.parametrize(
    ("captions", "expected"),
    [
        (["a cup on a table"], "a table with a cup on it"),
        (["A cat is next to two dogs."], "Two dogs are next to a cat."),
        (["A bus behind a car"], "A car in front of a bus"),
        (["An old man rides two horses"], "Two horses are ridden by an old man"),
        (["A black and white cat"], "A white and black cat"),
        (["A man flies a kite on a beach"], "On a beach, a man flies a kite"),
        (["A man riding a horse"], "A man is riding a horse"),
        (["An orange cat on a bed"], "A cat on a bed"),
        (["A large couch"], "A large sofa"),
        (["A cat on a bed", "An orange cat sleeping"], "An orange cat on a bed"),
        (["A man riding a horse", "A man on a beach"], "A man riding a horse on a beach"),
    ],
)
def test_positives(parser, captions, expected):
    image = [parser.parse(captions)]
    assert any(expected in [r.text for r in Rewriter(parser, seed).positives(image, 40)[0][0]] for seed in range(12))


def test_a_detail_is_not_copied_when_its_owner_is_ambiguous(parser, rewriter):
    image = parser.parse(["A man on a bench", "A tall man talks to a short man"])
    assert "add_detail" not in {rewrite.kind for rewrite in rewriter.positives([image], 40)[0][0]}
