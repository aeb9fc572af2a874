"""Keep attributes that hold hundreds of numbers from flooding a dataset's display.

xarray shows the whole ``str`` of each attribute. These stay lists and dictionaries in all else.
"""

import reprlib
from collections.abc import Mapping
from typing import Any


class _Steps(list[float]):
    def __str__(self) -> str:
        return f"[{self[0]:.4g}, ..., {self[-1]:.4g}], {len(self):,} steps"


class _Counts(dict[str, Any]):
    def __str__(self) -> str:
        return reprlib.Repr(maxlevel=1).repr(dict(self))


_BULKY = {"time": _Steps, "dt": _Steps, "halo_counts": _Counts, "row_counts": _Counts}


def abridged(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The same attributes, of which the bulky ones print in a line."""
    return dict(attrs) | {
        name: kind(value)
        for name, kind in _BULKY.items()
        if isinstance(value := attrs.get(name), list | dict) and len(value) > 1
    }
