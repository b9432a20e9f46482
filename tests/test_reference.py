import pytest

from tools.generate_reference import DOCS_DIRECTORY, PAGES


@pytest.mark.parametrize("file_name", PAGES)
def test_the_reference_is_current(file_name):
    stored = (DOCS_DIRECTORY / file_name).read_text(encoding="utf-8")
    assert stored == PAGES[file_name](), "run python -m tools.generate_reference"
