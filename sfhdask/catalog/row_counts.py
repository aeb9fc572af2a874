"""How many rows a group was written with, which shows later whether some were dropped."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sfhdask.compute.reduction import add

_MOST_REDSHIFTS = 1000


@dataclass(frozen=True)
class RowCounts:
    """Merges with ``+``. A light cone has too many redshifts to list, and so only a total."""

    total: int = 0
    by_redshift: dict[float, int] | None = field(default_factory=dict)

    @classmethod
    def of(cls, redshift: np.ndarray) -> RowCounts:
        redshift = np.asarray(redshift)
        if len(redshift) and redshift.min() == redshift.max():  # most chunks hold one snapshot
            return cls(len(redshift), {_key(redshift[0]): len(redshift)})
        values, counts = np.unique(redshift[np.isfinite(redshift)], return_counts=True)
        if len(values) > _MOST_REDSHIFTS:
            return cls(len(redshift), None)
        listed: dict[float, int] = Counter()
        for value, count in zip(values, counts.tolist(), strict=True):
            listed[_key(value)] += count
        return cls(len(redshift), dict(listed))

    @classmethod
    def listing(cls, by_redshift: Mapping[float, int]) -> RowCounts:
        return cls(sum(by_redshift.values()), {_key(z): rows for z, rows in by_redshift.items()})

    def __add__(self, other: RowCounts) -> RowCounts:
        if self.by_redshift is None or other.by_redshift is None:
            return RowCounts(self.total + other.total, None)
        both = add(self.by_redshift, other.by_redshift)
        return RowCounts(self.total + other.total, both if len(both) <= _MOST_REDSHIFTS else None)

    def are_whole_snapshots_of(self, written: RowCounts) -> bool:
        if not self.by_redshift or written.by_redshift is None:
            return False
        return self.by_redshift.items() <= written.by_redshift.items()

    def to_attrs(self) -> dict[str, Any]:
        listed = (
            None
            if self.by_redshift is None
            else [list(pair) for pair in sorted(self.by_redshift.items())]
        )
        return {"row_counts": {"total": self.total, "by_redshift": listed}}

    @classmethod
    def from_attrs(cls, attrs: Mapping[Any, Any]) -> RowCounts | None:
        if "row_counts" not in attrs:
            return None
        total, listed = attrs["row_counts"]["total"], attrs["row_counts"]["by_redshift"]
        return cls(total, None if listed is None else dict(listed))


def _key(redshift: Any) -> float:
    """The same for a redshift that has been through float32."""
    return float(np.float32(redshift))
