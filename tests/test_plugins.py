import sys

import pytest

from structclip.errors import StructclipError
from structclip.plugins import load_plugin


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    (tmp_path / "user_plugins.py").write_text("class Counts(dict): pass\nnot_a_class = 1\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("structclip.plugins.imported_plugins", {})
    yield
    sys.modules.pop("user_plugins", None)


def test_a_module_in_the_working_directory_loads_and_leaves_the_path_unchanged(user_module):
    original_path = list(sys.path)
    assert load_plugin("user_plugins:Counts", dict, "loss.custom").__name__ == "Counts"
    assert sys.path == original_path


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("user_plugins.Counts", "loss.custom takes module:Class"),
        ("missing_module:Counts", "loss.custom: cannot import missing_module"),
        ("user_plugins:Missing", "loss.custom: the module user_plugins has no class Missing"),
        ("user_plugins:not_a_class", "is not a subclass of builtins.list"),
        ("user_plugins:Counts", "is not a subclass of builtins.list"),
    ],
)
def test_an_invalid_address_is_refused_with_the_setting_name(user_module, address, message):
    with pytest.raises(StructclipError, match=message):
        load_plugin(address, list, "loss.custom")
