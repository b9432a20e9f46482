"""Negation, long descriptions, product titles and specialist text."""

import random
import re

import pytest

from structclip.negatives import NEGATIVE_KINDS, SEMANTIC_KINDS

FILLER = [
    "The light comes from the left and is quite soft.",
    "Nothing else in the view is in sharp focus.",
    "The picture was taken from about waist height, looking slightly down.",
    "It seems to be late in the afternoon, some time in early autumn.",
    "The edges of the frame are a little darker than the middle.",
    "Overall the mood is calm, and the colours are rather muted.",
    "There is a faint grain across the whole of the picture.",
]


@pytest.fixture(scope="module")
def make_rewrites(parser, rewriter):
    """Returns the texts of every negative and positive of one caption, except for `excluded_kinds`."""

    def make(caption, excluded_kinds=()):
        images = [parser.parse([caption])]
        kinds = [kind for kind in NEGATIVE_KINDS if kind not in excluded_kinds]
        rewrites = rewriter.negatives(images, kinds, 5)[0][0] + rewriter.positives(images, 10)[0][0]
        return [rewrite.text for rewrite in rewrites]

    return make


@pytest.mark.parametrize(
    ("caption", "phrase"),
    [
        ("A boy without a yellow jacket rides a scooter", "without a yellow jacket rides"),
        ("Without a helmet, a boy rides a bike", "^Without a helmet,"),
        ("A girl not holding an umbrella", "not holding an umbrella$"),
        ("A red car on a street with no buses or trucks", "with no buses or trucks$"),
        ("A man without a hat on his head", "without a hat on his head$"),
        ("A black dog that isn't on the red couch", "isn't on the red couch$"),
        ("A brown dog on a rug. There is no cat on the bed.", "There is no cat on the bed.$"),
        ("Axial CT without a left pleural effusion", "without a left pleural effusion$"),
    ],
)
def test_a_negated_phrase_is_never_edited(make_rewrites, caption, phrase):
    texts = make_rewrites(caption, excluded_kinds=["negation"])
    assert texts
    assert [text for text in texts if not re.search(phrase.replace("rides", "(rides?|\\w+s)"), text)] == []


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A boy without a jacket rides a scooter", "A boy with a jacket rides a scooter"),
        ("There is no cat on the bed", "There is a cat on the bed"),
        ("A girl not holding an umbrella", "A girl holding an umbrella"),
        ("A street with no cars or buses", "A street with cars and buses"),
        ("A woman does not have a bag", "A woman has a bag"),
        ("The dog isn't on the couch", "The dog is on the couch"),
        ("A man with a hat", "A man without a hat"),
        ("A man is riding a horse", "A man is not riding a horse"),
        ("The door is green", "The door is not green"),
        ("There is a cat on the bed", "There is no cat on the bed"),
        ("Chest CT showing a nodule", "Chest CT showing no nodule"),
    ],
)
def test_a_negation_is_added_or_removed(make_negatives, caption, expected):
    assert expected in make_negatives("negation", caption)


def test_an_added_negation_is_in_the_triples(parser, rewriter):
    [[[rewrite]]] = rewriter.negatives([parser.parse(["A man is riding a horse"])], ["negation"])
    assert rewrite.triples == [("man", "not ride", "horse")]


def test_a_negated_attribute_is_neither_contradicted_nor_copied(parser, rewriter, make_negatives):
    captions = ["A laptop", "A laptop that is not open", "A desk without a closed laptop"]
    assert not {"A closed laptop", "An open laptop"} & set(make_negatives("add_attribute", *captions))
    assert "add_detail" not in {rewrite.kind for rewrite in rewriter.positives([parser.parse(captions)], 40)[0][0]}


@pytest.mark.parametrize(
    ("caption", "phrase"),
    [
        ("A ceramic bowl sits on a desk. A lamp shines from the upper left corner.", "the upper (left|right) corner"),
        ("A wooden chair is in the lower right corner of the image.", "the lower (left|right) corner of the image"),
        ("A wooden chair is in the bottom corner", "in the bottom corner"),
        ("A brown dog on a bench with a tree in the background", "in the background"),
        ("A white boat under the Golden Gate Bridge", "the Golden Gate Bridge"),
        ("Paris Hilton holds a small dog on a red couch", "^(\\w+ )*Paris Hilton"),
        ("Red Wing Men's Brown Leather Boots XL", "^Red Wing Men's .* XL$"),
        ("Zentro Wireless Mouse for iPad, USB-C, Silver", "^Zentro .* iPad, USB-C,"),
    ],
)
def test_names_and_position_words_are_preserved(make_rewrites, caption, phrase):
    texts = make_rewrites(caption)
    assert texts
    assert [text for text in texts if not re.search(phrase, text)] == []


@pytest.mark.parametrize(
    "caption",
    [
        "Orla Women Printed Blue Scarf",
        "Lee Men Washed Blue Jeans with a Belt",
        "Dunmore Men Checked Green Shirt",
        "harbor women striped black top",
    ],
)
def test_a_product_title_gets_replacements_and_no_swaps(parser, rewriter, caption):
    [[rewrites]] = rewriter.negatives([parser.parse([caption])], SEMANTIC_KINDS, 5)
    assert {rewrite.kind for rewrite in rewrites} == {"replace_attribute", "replace_object"}


@pytest.mark.parametrize(
    ("kind", "caption", "expected"),
    [
        ("replace_relation", "A cat to the left of a dog", "A cat to the right of a dog"),
        ("replace_relation", "A cat on the left and a dog on the right", "A cat on the right and a dog on the left"),
        ("replace_attribute", "Radiograph of the left femur", "Radiograph of the right femur"),
        ("replace_attribute", "Right-sided pleural effusion", "Left-sided pleural effusion"),
        ("swap_relation", "A theremin to the left of a samovar", "A samovar to the left of a theremin"),
        ("swap_relation", "a red triangle to the left of a blue star", "a blue star to the left of a red triangle"),
    ],
)
def test_left_and_right_are_exchanged(make_negatives, kind, caption, expected):
    assert expected in make_negatives(kind, caption)


@pytest.mark.parametrize(
    "caption",
    ["A cat right next to a dog", "A pizza left on a plate", "A pole at a right angle", "Trees on the left and right"],
)
def test_other_senses_of_left_and_right_are_not_exchanged(make_rewrites, caption):
    def find_directions(text):
        return re.findall("left|right\\b", text.lower())

    assert [text for text in make_rewrites(caption) if find_directions(text) != find_directions(caption)] == []


@pytest.mark.parametrize(
    "caption",
    [
        "antique little girl puppet",
        "Yellow Tulip Spring Table Centerpiece",
        "Dotted linen napkin ring",
        "Old Brick Church",
    ],
)
def test_a_short_alt_text_gets_a_negative(parser, rewriter, caption):
    assert rewriter.negatives([parser.parse([caption])], SEMANTIC_KINDS, 2)[0][0]


@pytest.mark.parametrize(
    ("caption", "color"),
    [
        ("Norvane Men Charcoal Grey Track Jacket", "charcoal grey"),
        ("Orbix Men Bottle Green Polo T-shirt", "bottle green"),
        ("A brick red van is parked on a gravel drive.", "brick red"),
        ("A woman in a canary yellow coat holds a black umbrella", "canary yellow"),
        ("a navy blue shirt on a wooden chair", "navy blue"),
    ],
)
def test_a_two_word_color_is_edited_whole(parser, rewriter, caption, color):
    texts = [each.text.lower() for each in rewriter.negatives([parser.parse([caption])], SEMANTIC_KINDS, 5)[0][0]]
    assert any(color not in text for text in texts)
    assert [text for text in texts if color not in text and {*color.split()} & {*text.split()}] == []


@pytest.mark.parametrize(
    ("caption", "name"),
    [
        ("Threadly For Her Women Pleated Green Tunics", "Threadly For Her Women"),
        ("Plant A Tree V-neck T-shirt", "Plant A Tree"),
        ("Walk The Dog Cotton Hoodie", "Walk The Dog"),
    ],
)
def test_a_title_with_an_article_or_a_pronoun_is_not_edited_as_a_scene(parser, rewriter, caption, name):
    [[rewrites]] = rewriter.negatives([parser.parse([caption])], SEMANTIC_KINDS, 5)
    assert rewrites
    assert [rewrite.text for rewrite in rewrites if not rewrite.text.startswith(name)] == []


def test_an_edit_changes_one_sentence_and_keeps_the_triples_of_the_others(parser, rewriter):
    [graph] = parser.parse([" ".join(["A brown dog sits on a red bench.", *FILLER, *FILLER, "A green bus."])])
    [[rewrites]] = rewriter.negatives([[graph]], ["swap_relation"])
    [swap] = [rewrite for rewrite in rewrites if rewrite.text.startswith("A red bench sits on a brown dog. ")]
    assert swap.text.endswith(graph.caption.partition(". ")[2])
    assert set(swap.triples) ^ set(graph.triples) == {("dog", "sit on", "bench"), ("bench", "sit on", "dog")}


@pytest.mark.parametrize("context_length", [None, 64, 200])
def test_no_rewrite_has_the_same_tokens_as_its_caption(parser, rewriter, context_length):
    from open_clip.tokenizer import SimpleTokenizer

    tokenizer = SimpleTokenizer(context_length=context_length or 77)
    tokenize = (lambda texts: tokenizer(texts).tolist()) if context_length else None
    rng = random.Random(0)
    for sentence_count in range(3, 8):
        caption = " ".join(["A red bus.", *rng.sample(FILLER, sentence_count), "A brown dog chases a white cat."])
        images = [parser.parse([caption])]
        [[negatives]] = rewriter.negatives(images, NEGATIVE_KINDS, 5, tokenize=tokenize)
        [[positives]] = rewriter.positives(images, 5, tokenize=tokenize)
        caption_tokens, *rewrite_tokens = tokenizer([caption, *(each.text for each in negatives + positives)]).tolist()
        assert negatives
        assert caption_tokens not in rewrite_tokens
        if context_length == 200:
            assert any(rewrite.text.endswith("A white cat chases a brown dog.") for rewrite in negatives)
