import pytest

from structclip.graphs.english import choose_article
from structclip.graphs.lemmas import guess_lemma
from structclip.negatives.inflection import conjugate_verb, pluralize, singularize


@pytest.mark.parametrize("phrase", ["an old", "a uniform", "an hour", "a used", "an unopened", "a one-way", "an 8"])
def test_the_article_depends_on_the_first_sound(phrase):
    article, word = phrase.split()
    assert choose_article(word) == article


@pytest.mark.parametrize(
    "pair",
    [
        *["school bus/school buses", "puppy/puppies", "woman/women", "ski/skis", "dress/dresses", "person/people"],
        *["fireman/firemen", "canvas/canvases", "lens/lenses", "glass/glasses", "movie/movies", "loaf/loaves"],
    ],
)
def test_noun_number_round_trip(pair):
    singular, plural = pair.split("/")
    assert (pluralize(singular), singularize(plural), singularize(singular)) == (plural, singular, singular)


@pytest.mark.parametrize("noun", ["specimen", "abdomen", "ramen", "pelvis", "pancreas", "cactus", "tennis"])
def test_a_singular_noun_with_a_plural_suffix_is_unchanged(noun):
    assert singularize(noun) == noun


@pytest.mark.parametrize(
    "pair", ["ride/rides", "carry/carries", "are/is", "were/was", "have/has", "ski/skis", "catch/catches", "lie/lies"]
)
def test_verb_number_round_trip(pair):
    plural, singular = pair.split("/")
    assert (conjugate_verb(plural, is_plural=False), conjugate_verb(singular, is_plural=True)) == (singular, plural)


@pytest.mark.parametrize("pair", ["swinging/swing", "swing/swing", "sitting/sit", "riding/ride", "feed/feed"])
def test_lemmas(pair):
    verb, lemma = pair.split("/")
    assert guess_lemma(verb) == lemma
