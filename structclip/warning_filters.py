"""Silence the warnings that libraries give about users' files."""

import warnings
from functools import cache


@cache
def ignore_warnings(module_pattern: str) -> None:
    """Ignore warnings from the modules whose names match `module_pattern`. catch_warnings is not thread-safe."""
    warnings.filterwarnings("ignore", module=module_pattern)
