import pytest

from structclip.graphs import Parser
from structclip.negatives import Rewriter


@pytest.fixture(scope="session")
def parser():
    return Parser()


@pytest.fixture(scope="session")
def rewriter(parser):
    return Rewriter(parser, seed=0)


@pytest.fixture(scope="session")
def make_negatives(parser, rewriter):
    """Returns the negative texts of one kind for the first of an image's captions."""

    def make(kind, *captions, per_kind=40):
        return [rewrite.text for rewrite in rewriter.negatives([parser.parse(captions)], [kind], per_kind)[0][0]]

    return make
