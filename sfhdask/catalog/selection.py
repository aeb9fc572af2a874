"""The named cuts of Zhang et al. (2023): centrals, satellites and star-forming galaxies."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import xarray as xr
from pydantic import BeforeValidator, GetPydanticSchema

from sfhdask.catalog.description import Description
from sfhdask.catalog.hosts import redshifts
from sfhdask.catalog.schema import require
from sfhdask.catalog.time_grid import YEARS_PER_GYR
from sfhdask.compute.passes import Passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.cosmology import Cosmology
from sfhdask.errors import MissingVariableError, SfhdaskError, suggest

# Any simulation's universe expands at a rate between these two, at every redshift.
_SLOWEST, _FASTEST = Cosmology(h=0.5, omega_m=0.1), Cosmology(h=1.0, omega_m=0.5)

_NAMED: dict[str, dict[str, Any]] = {
    "star_forming_centrals": {"role": "centrals", "star_forming": True},
    "star_forming_satellites": {"role": "satellites", "star_forming": True},
    "star_forming": {"star_forming": True},
    "centrals": {"role": "centrals"},
    "satellites": {"role": "satellites"},
    "all": {},
}


@dataclass(frozen=True)
class Selection:
    """Centrals, satellites or both, and optionally only those with sSFR > 1 / (3 t_H(z)).

    It is any ``sample=``, or the ``selection`` of ``select_sample`` and ``fit_mixtures``.

    Parameters
    ----------
    role
        "centrals", "satellites", or None for both.
    star_forming
        Whether to apply the cut in specific SFR.
    timescale
        t_H is 1 / H(z) for "hubble", and the age of the universe for "age".
    cosmology
        By default the catalogue's.

    Examples
    --------
    >>> sfhdask.Selection("centrals", star_forming=True).label
    'star-forming centrals'
    """

    role: Literal["centrals", "satellites"] | None = None
    star_forming: bool = False
    timescale: Literal["hubble", "age"] = "hubble"
    cosmology: Cosmology | None = None

    def __post_init__(self) -> None:
        if self.role not in ("centrals", "satellites", None):
            raise SfhdaskError(f"role is {self.role!r}. Choose 'centrals', 'satellites' or None.")
        if self.timescale not in ("hubble", "age"):
            raise SfhdaskError(f"timescale is {self.timescale!r}. Choose 'hubble' or 'age'.")

    @classmethod
    def named(cls, name: str | None) -> Selection:
        """A selection from its name, or of every row from None."""
        if not isinstance(name, str | None):
            raise SfhdaskError("selection must be a name or None. Pass a mask as sample=.")
        key = (name or "all").lower().replace("-", "_").replace(" ", "_")
        if key not in _NAMED:
            raise SfhdaskError(f"There is no selection {name!r}. {suggest(key, _NAMED)}")
        return cls(**_NAMED[key])

    def settled(self, galaxies: xr.Dataset) -> Passes[Selection]:
        """With the dataset's cosmology. It may lack one only if no galaxy's fate depends on it."""
        if self.cosmology or not self.star_forming:
            return self
        if cosmology := Description.from_attrs(galaxies.attrs).cosmology:
            return replace(self, cosmology=cosmology)
        count = Reduction(self._count_undecided, add, name="check-cut")
        if undecided := (yield count.over_galaxies(self.inputs(galaxies))):
            raise MissingVariableError(
                f"Whether {undecided:,} galaxies are star-forming depends on the cosmology, which "
                "this dataset lacks. Ingest with --simulation, or with --h and --omega-m. In "
                "Python, use sfhdask.Selection(..., cosmology=sfhdask.Cosmology(h, omega_m))."
            )
        return self

    def _count_undecided(self, chunk: Chunk) -> int:
        return int(np.count_nonzero(self(chunk) != replace(self, cosmology=_FASTEST)(chunk)))

    def inputs(self, galaxies: xr.Dataset) -> dict[str, Any]:
        """Those of a dataset's variables that it reads."""
        require(galaxies, self.columns, f"Selecting {self.label}")
        return {name: galaxies[name] for name in self.columns} | {"redshift": redshifts(galaxies)}

    @property
    def label(self) -> str:
        """For people: "star-forming centrals", say."""
        if self.star_forming:
            return f"star-forming {self.role or 'galaxies'}"
        return self.role or "all galaxies"

    @property
    def columns(self) -> list[str]:
        """The variables that it reads."""
        role = ["is_central"] if self.role else []
        return ["redshift", *role, *(["sfr", "stellar_mass"] if self.star_forming else [])]

    def __call__(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Which of some galaxies are selected."""
        redshift = columns["redshift"]
        selected = np.ones(len(redshift), bool)
        if self.role:
            selected &= (columns["is_central"] != 0) == (self.role == "centrals")
        if self.star_forming:
            if len(redshift) and redshift.min() == redshift.max():
                redshift = redshift[:1]  # most chunks hold one snapshot
            selected &= columns["sfr"] > columns["stellar_mass"] * self.lowest_ssfr(redshift)
        return selected

    def lowest_ssfr(self, redshift: np.ndarray) -> np.ndarray:
        """The cut in specific SFR, per year."""
        cosmology = self.cosmology or _SLOWEST
        clock = cosmology.age if self.timescale == "age" else cosmology.hubble_time
        with np.errstate(invalid="ignore", divide="ignore"):  # a bad redshift selects nothing
            return 1 / (3 * YEARS_PER_GYR * clock(redshift))

    def to_attrs(self) -> dict[str, Any]:
        return {"selection": self.label, "selection_rule": asdict(self)}

    @classmethod
    def from_attrs(cls, attrs: Mapping[Any, Any]) -> Selection:
        rule = attrs["selection_rule"]
        return cls(**rule | {"cosmology": rule["cosmology"] and Cosmology(**rule["cosmology"])})


def _as_selection(choice: Any) -> Any:
    return choice if isinstance(choice, Selection | Mapping) else Selection.named(choice)


NamedSelection = Annotated[
    Selection | str | None,
    GetPydanticSchema(lambda _, schema: schema(Selection)),
    BeforeValidator(_as_selection),
]
"""The type of an option that takes a ``Selection`` or its name, and gives the former."""
