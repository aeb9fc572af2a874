"""The conditional galaxy property distribution of Zhang et al. (2023), as a working model."""

import functools
import html
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import xarray as xr

from sfhdask.catalog.description import Description
from sfhdask.catalog.sample import SampleLike
from sfhdask.catalog.schema import Galaxies
from sfhdask.cosmology import Cosmology
from sfhdask.distribution.gaussians import ratio
from sfhdask.distribution.halos.mass_function import SAME_REDSHIFT, MassFunction
from sfhdask.distribution.halos.weights import HaloWeights
from sfhdask.distribution.joint.fitting import fit_joint
from sfhdask.distribution.joint.schema import ORBIT
from sfhdask.distribution.lines import power
from sfhdask.distribution.mocks import drawing
from sfhdask.distribution.model import lines, of_joint, quenching
from sfhdask.distribution.model import properties as of_properties
from sfhdask.distribution.model.components import Components
from sfhdask.distribution.model.file import read_any, write_model
from sfhdask.distribution.model.stated import as_mixtures, is_joint, shared_attrs, stated_attrs
from sfhdask.distribution.model.weighting import Weighting
from sfhdask.distribution.occupants.of_bins import binned_occupants
from sfhdask.distribution.occupants.snapshots import Snapshots
from sfhdask.errors import SfhdaskError, TooFewGalaxiesError


class CGPD:
    """Phi(p | M, z): the galaxies of a halo, as a Gaussian mixture that depends on M and z.

    ``CGPD.fit`` makes a model of every galaxy, and ``CGPD.load`` reads that of a run.

    Predictions are labelled arrays on redshift. Their ``mass_function`` is "catalog" for the
    catalogue's own halo counts, "model" or the name of a colossus model, or a table. Values of
    a property along an axis are log10 of it, unless it was fitted without a logarithm.

    Parameters
    ----------
    mixtures
        The result of ``fit_mixtures`` or, for their total, those of centrals and of satellites;
        or the step ``model`` of a run.
    volume, cosmology, halo_mass_definition
        What the catalogue does not record. The volume is the sample's, in comoving Mpc^3.
    complete_range
        The log10 halo masses between which the catalogue holds every halo.

    Examples
    --------
    >>> model = sfhdask.CGPD(sfhdask.fit_mixtures(population, n_components=1))
    >>> model.cosmic_density("sfr").attrs["units"]
    'Msun/(yr Mpc3)'
    """

    halos = of_properties.halos
    halo_bias = of_properties.halo_bias
    number_density = of_properties.number_density
    cosmic_density = of_properties.cosmic_density
    galaxies_per_halo = of_properties.galaxies_per_halo
    per_halo = of_properties.per_halo
    per_galaxy = of_properties.per_galaxy
    distribution = of_properties.distribution
    binned_distribution = of_properties.binned_distribution
    conditional = of_properties.conditional
    scaling_relation = of_properties.scaling_relation
    fundamental_plane = of_properties.fundamental_plane
    stellar_to_halo = of_properties.stellar_to_halo
    quenched_fraction = quenching.quenched_fraction
    ssfr_distribution = quenching.ssfr_distribution

    luminosity_function = lines.luminosity_function
    luminosity_per_halo = lines.luminosity_per_halo
    luminosity_density = lines.luminosity_density
    intensity = lines.intensity
    brightness_temperature = lines.brightness_temperature
    shot_noise = lines.shot_noise
    bias = lines.bias
    power_spectrum = power.power_spectrum

    populate = drawing.populate

    def __init__(
        self,
        *mixtures: xr.Dataset | xr.DataTree,
        volume: float | None = None,
        cosmology: Cosmology | None = None,
        halo_mass_definition: str | None = None,
        complete_range: Sequence[float] | None = None,
    ) -> None:
        populations = [as_mixtures(part) for part in mixtures or [None]]
        stated = stated_attrs(
            populations[0], volume, cosmology, halo_mass_definition, complete_range
        )
        shared = shared_attrs(populations, stated)
        self._fits = populations = [part.assign_attrs(shared) for part in populations]
        self._joint = next(filter(is_joint, populations), None)
        if self._joint is not None:
            if len(populations) > 1:
                raise SfhdaskError(
                    "A model from CGPD.fit cannot be added to another. Fit one to all the galaxies."
                )
            populations = of_joint.binned_populations(self._joint, self.snapshots)
        self.populations = tuple(populations)
        attrs = self.populations[0].attrs
        self.description = Description.from_attrs(attrs)
        self.components = components = Components(self.populations)
        if not components.counts.any():
            raise TooFewGalaxiesError(f"No {components.label} were fitted in these bins.")
        self.halo_weights = HaloWeights(
            components.bins,
            components.n_halos,
            self.description,
            attrs.get("complete_range"),
            components.no_halos,
        )

    @classmethod
    def fit(
        cls,
        population: Galaxies,
        sample: SampleLike = None,
        properties: Sequence[str] | None = None,
        halo_properties: Sequence[str] = (),
        **options: Any,
    ) -> Self:
        """A model of every galaxy: centrals and satellites, star-forming or not, zeros included.

        Parameters
        ----------
        population, sample
            Galaxies with ``redshift``, ``host_halo_mass`` and ``is_central``; and those to model.
        properties
            By default stellar mass, H2 (or cold gas) mass, radius, gas metallicity and SFR.
        halo_properties
            What they depend on besides host mass: any columns, "concentration" or "environment".
        **options
            The other options of the step ``model``, and ``seed`` and ``scratch``.

        Examples
        --------
        >>> model = sfhdask.CGPD.fit(population, properties=["stellar_mass", "sfr"])
        >>> model.selection
        'all galaxies'
        """
        options |= {"properties": properties, "halo_properties": halo_properties or ()}
        return cls(fit_joint(population, sample=sample, **options))

    @property
    def redshifts(self) -> np.ndarray:
        """Those that predictions are made at. ``at`` chooses others."""
        return self.components.bins.redshifts

    @property
    def halo_properties(self) -> tuple[str, ...]:
        """What the galaxies depend on, besides the mass of their host."""
        return tuple(self.halo_definitions)

    @property
    def halo_definitions(self) -> dict[str, str]:
        """How each of the halo properties is found and scaled."""
        if self._joint is None:
            return {}
        known = self._joint.attrs["halo_properties"]
        return {name: known[name] for name in self._joint["variable"].values if name in known}

    @property
    def orbit(self) -> tuple[str, ...]:
        """What the model knows of where satellites are in their hosts."""
        fitted = () if self._joint is None else self._joint["variable"].values
        return tuple(name for name in ORBIT if name in fitted)

    @property
    def properties(self) -> tuple[str, ...]:
        return self.components.properties.names

    @property
    def selection(self) -> str:
        """The galaxies that the model describes, in words."""
        return self.components.label

    def __add__(self, other: Self) -> Self:
        return type(self)(*self._fits, *other._fits)

    def at(self, redshift: float | Sequence[float]) -> Self:
        """The model at these redshifts. One from ``fit`` interpolates between its snapshots."""
        if self._joint is not None and self.components.bins.redshift_edges is None:
            return type(self)(of_joint.at(self._joint, self.snapshots, redshift))
        kept = sorted({self._redshift_index(z) for z in np.atleast_1d(redshift)})
        return type(self)(*(part.isel(redshift=kept) for part in self._fits))

    def save(self, path: str | PathLike, *, overwrite: bool = False) -> None:
        """Write one small file, which ``CGPD.load`` reads without the catalogue."""
        write_model(path, self._fits, overwrite)

    @classmethod
    def load(cls, path: str | PathLike) -> Self:
        """Read what ``save`` wrote, or the step ``model`` from the folder of a run."""
        return cls(*read_any(path))

    def to_sklearn(self, *, redshift: float, log_mass: float) -> Any:
        """The bin that holds this log10 halo mass, as a fitted scikit-learn ``GaussianMixture``.

        Its columns are ``properties``, as log10 of those that were fitted so. It describes the
        galaxies in which none of them is zero.
        """
        from sklearn.mixture import GaussianMixture

        components = self.components
        edges = components.bins.mass_edges
        z, b = self._redshift_index(redshift), np.searchsorted(edges, log_mass, "right") - 1
        if not (
            edges[0] <= log_mass < edges[-1]
            and (components.counts * components.having(*self.properties))[z, b].any()
        ):
            raise SfhdaskError(
                f"No galaxies were fitted at z = {redshift:g} and log10 halo mass {log_mass:g}. "
                f"The bins run from {edges[0]:g} to {edges[-1]:g}; galaxies_per_halo() shows them."
            )
        used = z, b, (components.counts * components.having(*self.properties))[z, b] > 0
        covariances = components.gaussians.covariances[used]
        mixture = GaussianMixture(len(covariances))
        mixture.weights_ = components.counts[used] / components.counts[used].sum()
        mixture.means_, mixture.covariances_ = components.gaussians.means[used], covariances
        mixture.precisions_ = np.linalg.inv(covariances)
        mixture.precisions_cholesky_ = np.linalg.inv(np.linalg.cholesky(covariances)).mT
        mixture.n_features_in_ = len(self.properties)
        return mixture

    def __repr__(self) -> str:
        facts = [f"  {name + ':':<12}{value}" for name, value in self._facts().items()]
        return "\n".join([f"<{type(self).__name__} of {self.selection}>", *facts])

    def _repr_html_(self) -> str:
        left = 'style="text-align: left"'
        rows = "".join(
            f"<tr><th {left}>{name}</th><td {left}>{html.escape(value)}</td></tr>"
            for name, value in self._facts().items()
        )
        title = html.escape(f"{type(self).__name__} of {self.selection}")
        return f"<div><strong>{title}</strong><table>{rows}</table></div>"

    def _facts(self) -> dict[str, str]:
        source, components = self.description, self.components
        redshifts, edges = components.bins.redshifts, components.bins.mass_edges
        listed = [f"{z:.3g}" for z in redshifts]
        if len(listed) > 6:
            listed = [f"{len(listed)} from {listed[0]} to {listed[-1]}"]
        in_use = np.count_nonzero(components.counts, axis=-1)
        volume = f"{source.volume:.4g} Mpc^3" if source.volume else "no volume"
        name = source.simulation or "unnamed"
        if source.is_mock and name != "mock":
            name += " (mock)"
        return {
            "source": f"{name}, {volume}",
            "properties": ", ".join(self.properties),
            **({"given": ", ".join(self.halo_properties)} if self.halo_properties else {}),
            "redshifts": ", ".join(listed),
            "halo mass": f"{len(edges) - 1} bins from 10^{edges[0]:g} to 10^{edges[-1]:g} Msun "
            f"({source.halo_mass_definition or 'definition unknown'})",
            "fitted": f"{components.counts.sum():,.0f} galaxies in {np.count_nonzero(in_use)} "
            f"bins, with up to {in_use.max()} components in each",
        }

    def _redshift_index(self, redshift: float) -> int:
        bins = self.components.bins
        if bins.redshift_edges is not None:
            index = bins.redshift_index(np.array([redshift], float))[0]
        else:
            distance = abs(bins.redshifts - redshift)
            index = distance.argmin() if distance.min() <= SAME_REDSHIFT else -1
        if index < 0:
            raise SfhdaskError(
                f"The model has no redshift {redshift:g}. It has: {self._facts()['redshifts']}. "
                "A model from CGPD.fit interpolates between snapshots, with model.at(redshift)."
            )
        return int(index)

    def weighting(
        self, mass_function: MassFunction, *, per_halo: bool = False, relative: bool = False
    ) -> Weighting:
        """How predictions weight each bin. A ``relative`` one serves averages, with no volume."""
        if per_halo:
            ones = np.ones(self.components.bins.shape)
            scale = ones if relative else ratio(ones, self.halo_weights.n_halos, otherwise=0)
            return Weighting(self.components, scale, self._bin_coords, None)
        scale = self.halo_weights.scale(mass_function, relative=relative)
        name = self.halo_weights.name(mass_function)
        return Weighting(self.components, scale, self._redshift_coords, name)

    @cached_property
    def snapshots(self) -> Snapshots:
        """The galaxies of a halo of any mass, at any redshift."""
        if self._joint is not None:
            return of_joint.snapshots(self._joint)
        components = self.components
        seen = components.counts.sum(axis=-1) if components.n_halos is None else components.n_halos
        make = functools.partial(binned_occupants, self.parts)
        return Snapshots(components.bins, np.flatnonzero(seen.any(axis=1)), make)

    @cached_property
    def parts(self) -> list[Components]:
        """Each population on its own."""
        return [Components([population]) for population in self.populations]

    @cached_property
    def _redshift_coords(self) -> xr.Coordinates:
        return xr.Coordinates({"redshift": self.populations[0]["redshift"].variable})

    @cached_property
    def _bin_coords(self) -> xr.Coordinates:
        return xr.Coordinates(
            {n: self.populations[0][n].variable for n in ("redshift", "mass_bin")}
        )
