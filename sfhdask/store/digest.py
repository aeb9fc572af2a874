"""Short names for contents, which tell whether two things are the same."""

import hashlib
import json
from typing import Any

import numpy as np


def digest(value: Any) -> str:
    """Of bytes, or of JSON values that may hold arrays and dataclasses. Stores keep these."""
    if not isinstance(value, bytes):
        value = json.dumps(value, sort_keys=True, default=_as_json).encode()
    return hashlib.sha256(value).hexdigest()[:16]


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return [value.shape, digest(value.tobytes())]
    return vars(value)
