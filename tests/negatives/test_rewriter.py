import json
import os
import re
import subprocess
import sys
from collections import Counter

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from structclip.cli.negatives import negatives as command
from structclip.errors import StructclipError
from structclip.graphs.english import choose_article
from structclip.negatives import NEGATIVE_KINDS, SEMANTIC_KINDS, SWAP_KINDS, Rewriter
from structclip.negatives.inflection import conjugate_verb

PHRASES = ["an old man", "two horses", "a red bus", "an orange cat", "a woman in a blue hat", "a group of people"]
PHRASES += ["the wooden bench", "a black and white dog", "an empty plate", "three small birds"]
LINKS = ["on", "riding", "sitting under", "next to", "and", "with", "behind", "holding", "that is chasing"]
EXTRA_WORDS = [",", "'s", "his", "is", ".", "no", "not", "without", "left", "Paris", "CT", "axial", "or", "shirt"]
phrases, links = st.sampled_from(PHRASES), st.sampled_from(LINKS)
sentences = st.tuples(phrases, links, phrases) | st.tuples(phrases, links, phrases, links, phrases)
captions = st.builds(
    lambda parts, style, end: style(" ".join(parts)) + end,
    sentences,
    st.sampled_from([str.lower, str.capitalize, str.upper]),
    st.sampled_from(["", ".", " ."]),
)
random_words = st.lists(st.sampled_from([*" ".join(PHRASES + LINKS).split(), *EXTRA_WORDS]) | st.text(max_size=3))
property_settings = settings(derandomize=True, deadline=None, max_examples=100)


def count_content_words(text):
    words = re.findall(r"\w+", text.lower())
    return Counter(conjugate_verb(word, True) for word in words if word not in ("a", "an", "the"))


@property_settings
@given(caption=captions)
def test_a_swap_keeps_the_content_words(parser, rewriter, caption):
    for rewrite in rewriter.negatives([parser.parse([caption])], [*SWAP_KINDS, "swap_object"], None)[0][0]:
        assert count_content_words(rewrite.text) == count_content_words(caption)


@property_settings
@given(images=st.lists(st.lists(captions, min_size=1, max_size=3), max_size=3))
def test_one_analysis_gives_the_rewrites_of_separate_calls(parser, rewriter, images):
    graphs = [parser.parse(image) for image in images]

    def tokenize(texts):
        return [text.split()[:16] for text in texts]

    assert rewriter.generate_negatives_and_positives(graphs, SEMANTIC_KINDS, 2, tokenize) == [
        rewriter.negatives(graphs, SEMANTIC_KINDS, 2, tokenize=tokenize),
        rewriter.positives(graphs, 4, tokenize=tokenize),
    ]


@property_settings
@given(caption=captions)
def test_rewrites_preserve_case_spacing_and_punctuation(parser, rewriter, caption):
    image = [parser.parse([caption])]
    negatives, positives = rewriter.negatives(image, SEMANTIC_KINDS, 2)[0][0], rewriter.positives(image, 4)[0][0]
    assert negatives
    assert all(rewrite.triples != image[0][0].triples for rewrite in negatives)
    for text in (rewrite.text for rewrite in negatives + positives):
        assert (text.isupper(), text.islower(), text[0].isupper()) == (
            caption.isupper(),
            caption.islower(),
            caption[0].isupper(),
        )
        assert text[len(text.rstrip(" .")) :] == caption[len(caption.rstrip(" .")) :]
        assert "  " not in text
        assert all(a == choose_article(word) for a, word in re.findall(r"\b(an?) (\w+)", text.lower()))


@settings(property_settings, max_examples=200)
@given(texts=st.lists(captions | random_words.map(" ".join) | st.text(), min_size=1, max_size=3))
def test_arbitrary_captions_log_no_error_and_yield_no_duplicates(parser, rewriter, texts):
    image = [parser.parse(texts)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "structclip.negatives.rewriter.logger.exception", lambda *_: pytest.fail(f"exception for {texts}")
        )
        results = rewriter.negatives(image, NEGATIVE_KINDS, 2)[0] + rewriter.positives(image, 4)[0]
    for rewrites in results:
        lowercase_texts = [rewrite.text.lower() for rewrite in rewrites]
        assert len(set(lowercase_texts)) == len(lowercase_texts)
        assert set(lowercase_texts).isdisjoint(text.lower() for text in texts)


def test_rewrites_depend_on_the_seed_and_not_on_the_batch(parser, rewriter):
    images = [parser.parse([f"{a} {link} {b}", b]) for a, link, b in zip(PHRASES, LINKS, PHRASES[1:], strict=False)]
    batched = rewriter.negatives(images, NEGATIVE_KINDS, 2)
    assert batched == [Rewriter(parser, 0).negatives([image], NEGATIVE_KINDS, 2)[0] for image in images]
    assert batched != Rewriter(parser, 1).negatives(images, NEGATIVE_KINDS, 2)
    assert rewriter.fingerprint == Rewriter(parser, 0).fingerprint != Rewriter(parser, 1).fingerprint
    assert max(max(Counter(r.kind for r in each).values()) for image in batched for each in image) == 2


@pytest.mark.slow
def test_rewrites_do_not_depend_on_the_hash_seed():
    lines = "\n".join(f"{a} {link} {b}" for a in PHRASES for link, b in zip(LINKS, PHRASES[1:], strict=True))
    code = "from structclip.cli.negatives import negatives; negatives(['--json', '--positives=4', '--same-image'])"
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], input=lines.encode(), env=os.environ | {"PYTHONHASHSEED": n}
        )
        for n in "12"
    }
    assert len(outputs) == 1


def test_edited_triples_match_reparsed_triples(parser, rewriter):
    image = [parser.parse(["An old man rides a brown horse"])]
    kinds = [*SWAP_KINDS, "replace_attribute", "replace_relation", "replace_object"]
    edited = rewriter.negatives(image, kinds, 1)
    assert [rewrite.kind for rewrite in edited[0][0]] == kinds
    assert edited == Rewriter(parser, 0, reparse=True).negatives(image, kinds, 1)


def test_an_unparsed_caption_gets_no_rewrites(parser, rewriter):
    image = [parser.parse(["", "a red bus", "Ein Hund läuft über die Wiese"])]
    assert [bool(results) for results in rewriter.negatives(image, NEGATIVE_KINDS, 1)[0]] == [False, True, False]
    assert rewriter.negatives([[]], NEGATIVE_KINDS, 1) == [[]]


def test_an_unknown_kind_raises_an_error_that_lists_the_valid_kinds(rewriter):
    with pytest.raises(StructclipError, match=r"swap_nouns.*swap_relation"):
        rewriter.negatives([], ["swap_nouns"], 1)


def test_the_command_lists_every_swap_with_its_triples():
    result = CliRunner().invoke(command, ["--json"], input="A red cat on a blue chair under a green tree\n\n")
    first, second = map(json.loads, result.stdout.splitlines())
    kinds = Counter(negative["kind"] for negative in first["negatives"])
    assert (kinds["swap_relation"], kinds["swap_attribute"], kinds["swap_random"]) == (2, 3, 0)
    swap = next(each for each in first["negatives"] if each["text"] == "A blue chair on a red cat under a green tree")
    assert ["chair", "on", "cat"] in swap["triples"]
    assert second == {"caption": "", "negatives": [], "problem": "empty"}


def test_the_command_prints_a_line_for_each_negative():
    result = CliRunner().invoke(command, ["--kind", "swap_relation", "An old man rides two horses"])
    assert result.stdout == "An old man rides two horses\n  false  swap_relation      Two horses ride an old man\n\n"
