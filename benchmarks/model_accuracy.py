"""The model of every galaxy against all the galaxies of the real SAGE box."""

import numpy as np
import xarray as xr

import sfhdask
from benchmarks.real_box import sage_box
from benchmarks.timing import print_table

REDSHIFTS = 0, 2.07, 3.06, 4.179, 5.289
HALO_PROPERTIES = (), ("concentration", "spin")
SEEDS = range(3)


def errors(model, galaxies):
    """The largest, with functions of stellar mass in bins of 0.25 dex and 400 galaxies or more."""
    found = sfhdask.predict(model, galaxies, lines=[]).isel(population=-1, redshift=0)
    stars = found.sel(property="stellar_mass")
    is_full = np.histogram(galaxies["stellar_mass"], np.logspace(6, 12.5, 27))[0] >= 400
    return [
        f"{abs(10 ** stars['distribution_error'][stars['n_rows'] >= 400] - 1).max():.1%}",
        f"{abs(found['quenched_fraction_error'][is_full]).max():.3f}",
        f"{abs(found['cosmic_density_error']).max():.1%}",
    ]


def held_out_auc(galaxies, names):
    """The mean over a few seeds, for the model and for a copy of the nearest halo."""
    runs = [sfhdask.validate_model(galaxies, halo_properties=names, seed=seed) for seed in SEEDS]
    return "{:.3f} ({:.3f})".format(*np.mean([run["auc"].values[0] for run in runs], axis=0))


if __name__ == "__main__":
    rows = []
    for redshift in REDSHIFTS:
        box = sage_box(redshift)
        scores = [held_out_auc(box, names) for names in HALO_PROPERTIES]
        rows.append([redshift, *errors(sfhdask.CGPD.fit(box), box), *scores])

    around = xr.concat([sage_box(2.07), sage_box(4.179)], "galaxy")
    del around.attrs["row_counts"], around.attrs["halo_counts"]  # those of the first alone
    box = sage_box(3.06)
    between = sfhdask.CGPD.fit(around).at(box["redshift"].values[0])
    rows.append(["3.06, left out", *errors(between, box), "", ""])
    aucs = ["AUC (nearest halo)", "with Vmax/Vvir and spin"]
    print_table(["z", "mass function", "quenched fraction", "densities", *aucs], rows)
