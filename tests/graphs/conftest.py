import pytest

from structclip.graphs import Parser


@pytest.fixture(scope="session")
def parser():
    return Parser()
