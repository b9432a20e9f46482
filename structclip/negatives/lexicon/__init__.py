"""Model-written tables of contradicting and compatible words. Each module indexes the YAML file of the same name.

Increment `_RULES_REVISION` in `structclip.negatives.rewriter` after a change to one of those files.
"""

from pathlib import Path
from typing import Any

import yaml


def load_tables(name: str) -> dict[str, Any]:
    """Return the contents of this package's file `name`.yaml."""
    return yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_bytes())
