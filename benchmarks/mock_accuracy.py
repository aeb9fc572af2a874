"""Mocks against the real galaxies of the same halos: clustering, cubes and histories.

Each figure is the mock's over the catalogue's, as the mean of several seeds.
"""

import numpy as np

import sfhdask
from benchmarks.real_box import sage_box, tree_histories
from benchmarks.timing import print_table
from sfhdask.catalog.schema import POSITIONS
from sfhdask.distribution.mocks.clustering import correlation_function
from sfhdask.distribution.validation.scores import TRACERS

REDSHIFTS = 0, 2.07, 3.06
SEPARATIONS = np.geomspace(0.1, 8, 8) / 0.73
WAVENUMBERS = np.geomspace(0.1, 2, 7)
SEEDS = range(10)


def correlations(galaxies):
    places = np.column_stack([galaxies[name] for name in POSITIONS])
    side = galaxies.attrs["box_size"]
    return np.array(
        [
            correlation_function(places[galaxies[name].values > least], SEPARATIONS, side)[0]
            for name, least in TRACERS.values()
        ]
    )


def powers(galaxies):
    """Of [CII] without its scatter, in real and in redshift space."""
    cubes = (
        sfhdask.intensity_cube(galaxies, "CII", scatter=False, redshift_space=shifted)
        for shifted in (False, True)
    )
    return np.array([sfhdask.cube_power_spectrum(cube, edges=WAVENUMBERS) for cube in cubes])


def in_space():
    tables = {correlations: [], powers: []}
    labels = {correlations: TRACERS, powers: ["real space", "redshift space"]}
    for redshift in REDSHIFTS:
        box = sage_box(redshift)
        model = sfhdask.CGPD.fit(box, halo_properties=["concentration", "environment"])
        mocks = [model.populate(box, per="galaxy", seed=seed) for seed in SEEDS]
        for measure, rows in tables.items():
            ratios = np.array([measure(mock) for mock in mocks]) / measure(box)
            for label, own in zip(labels[measure], ratios.swapaxes(0, 1), strict=True):
                cells = zip(own.mean(axis=0), own.std(axis=0, ddof=1), strict=True)
                rows.append([redshift, label, *(f"{mean:.2f} ({s:.2f})" for mean, s in cells)])
    for (measure, rows), edges in zip(tables.items(), (SEPARATIONS, WAVENUMBERS), strict=True):
        centres = [f"{x:.2f}" for x in np.sqrt(edges[1:] * edges[:-1])]
        print_table(["z", f"{measure.__name__} (scatter of one mock)", *centres], rows)


def describe_histories(galaxies, name):
    chosen = galaxies.isel(
        galaxy=(galaxies["is_central"] & (galaxies["stellar_mass"] > 1e9)).values
    )
    sfr, dt = chosen[name].values, chosen["dt"].values
    formed = np.cumsum(sfr * dt, axis=1)
    return {
        "quenched": np.mean(sfr[:, -1] < chosen["stellar_mass"].values / (3 * 14.53e9)),
        "ends above its mean": np.mean(sfr[:, -1] * dt.sum() > formed[:, -1]),
        "higher in the last five steps": np.mean(sfr[:, -5:].sum(1) > sfr[:, -10:-5].sum(1)),
        "scatter of formed share": (formed / formed[:, -1:]).std(axis=0)[8:-1],
        "scatter of SFR over its mean": (sfr / formed[:, -1:]).std(axis=0)[8:],
        "scatter of log SFR": np.log10(sfr + 1e-3).std(axis=0)[8:],
    }


def in_time():
    """For centrals above 1e9 Msun. Before the ninth step most have no stars, and so no scatter."""
    histories = tree_histories()
    model, true = sfhdask.CGPD.fit(histories), describe_histories(histories, "sfr_full")
    mocks = [model.populate(histories, per="galaxy", seed=seed) for seed in range(20)]
    drawn, rows = [describe_histories(mock, "sfr_history") for mock in mocks], []
    for name, value in true.items():
        mean = np.mean([each[name] for each in drawn], axis=0)
        if np.ndim(value):
            rows.append([name, "1", f"{(mean / value).min():.2f} to {(mean / value).max():.2f}"])
        else:
            rows.append([name, f"{value:.3f}", f"{mean:.3f}"])
    print_table(["histories", "L-Galaxies", "mock"], rows)


if __name__ == "__main__":
    in_time()
    in_space()
