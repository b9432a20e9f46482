"""Load a user's class from an address of the form `module:Class`."""

from __future__ import annotations

import importlib
import os
import re
import sys
from typing import Any

from structclip.errors import StructclipError

_ADDRESS_PATTERN = re.compile(r"(\w+(?:\.\w+)*):(\w+)")

# By address: the classes that this process imported, and on a worker those that the driver sent.
imported_plugins: dict[str, type] = {}
received_plugins: dict[str, type] = {}


def is_plugin_address(text: str) -> bool:
    return _ADDRESS_PATTERN.fullmatch(text) is not None


def load_plugin(address: str, base_class: Any, setting_name: str) -> Any:
    """Return the subclass of `base_class` at `address`, or raise a StructclipError that names `setting_name`.

    The module is on `sys.path` or in the working directory. Ray workers receive every class that the driver has loaded.
    """
    plugin: Any = received_plugins.get(address) or _import_class(address, setting_name)
    if not (isinstance(plugin, type) and issubclass(plugin, base_class)):
        base_name = f"{base_class.__module__}.{base_class.__name__}"
        raise StructclipError(f"{setting_name}: {address} is not a subclass of {base_name}")
    imported_plugins[address] = plugin
    return plugin


def _import_class(address: str, setting_name: str) -> object:
    if not (match := _ADDRESS_PATTERN.fullmatch(address)):
        raise StructclipError(f"{setting_name} takes module:Class, such as my_package.losses:MyLoss, not {address!r}")
    # A console script's path lacks the working directory. This spelling of it is not on the path already.
    working_directory = os.path.join(os.getcwd(), "")
    sys.path.append(working_directory)
    try:
        importlib.invalidate_caches()
        module = importlib.import_module(match[1])
    except ImportError as error:
        raise StructclipError(f"{setting_name}: cannot import {match[1]} ({error})") from error
    finally:
        sys.path.remove(working_directory)
    if not hasattr(module, match[2]):
        raise StructclipError(f"{setting_name}: the module {match[1]} has no class {match[2]}")
    return getattr(module, match[2])
