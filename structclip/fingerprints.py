"""Stable digests of settings, data and content."""

import hashlib
import json
from typing import Any


def compute_fingerprint(value: Any) -> str:
    """Return the first 16 hex digits of the SHA-256 of `value`, serialized as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def compute_content_id(data: bytes) -> int:
    """Return a positive int64 digest of `data`. It is never 0, which marks padding in a batch."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8]) >> 1 | 1
