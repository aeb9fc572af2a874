"""The options that decide how each bin is fitted."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from sfhdask.distribution.mixtures.em import pack
from sfhdask.errors import SfhdaskError

ComponentCount = Annotated[int, Field(ge=1, le=32)]


@dataclass(frozen=True)
class Settings:
    n_components: int | Literal["bic"]
    max_components: int
    principal_components: int | None
    restarts: int
    tolerance: float
    max_iterations: int
    accelerate: bool
    seed: int

    @property
    def by_bic(self) -> bool:
        return self.n_components == "bic"

    @property
    def most_components(self) -> int:
        return self.max_components if self.n_components == "bic" else self.n_components


def packed_starts(start: Mapping[Any, Any], shape: tuple[int, int], size: int) -> np.ndarray:
    """A user's start for each bin in turn, packed."""
    try:
        weights, means, covariances = (
            np.asarray(start[name], float) for name in ("weights", "means", "covariances")
        )
        full = (*shape, weights.shape[-1])
        packed = pack(
            np.broadcast_to(weights, full),
            np.broadcast_to(means, (*full, size)),
            np.broadcast_to(covariances, (*full, size, size)),
        )
        np.linalg.cholesky(covariances)
        if not (np.isfinite(packed).all() and (weights >= 0).all()):
            raise ValueError("a value is not finite, or a weight is negative")
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise SfhdaskError(
            f"start is unusable ({error}). Give 'weights' (K), 'means' (K, {size}) and positive "
            f"definite 'covariances' (K, {size}, {size}), for all bins alike or each of {shape}."
        ) from None
    return packed.reshape(-1, *packed.shape[2:])
