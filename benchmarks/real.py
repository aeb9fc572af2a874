"""Real histories to time on: the L-Galaxies 2015 trees, drawn with replacement to any size."""

import functools
import tempfile

import numpy as np
import pandas as pd

import sfhdask
from benchmarks.timing import REAL_DATA

TREES = REAL_DATA / "lgalaxies2015-trees"


@functools.cache
def real_histories():
    """The galaxies that formed stars, with ``best_d2``, the cost of their best lognormal."""
    with tempfile.TemporaryDirectory() as folder:
        files = sorted(TREES.glob("SA_galtree_*"))
        catalog = sfhdask.ingest(
            "lgalaxies",
            files,
            out=f"{folder}/c.zarr",
            simulation="MRscPlanck1",
            snapshots="11:58",
            disrupted=True,
        )
        histories = catalog["histories"].to_dataset()[["sfr_full"]].compute()
    best = pd.read_csv(TREES / "expected_fits.csv", index_col="galaxy_id")["d2_full"]
    histories["best_d2"] = "galaxy", best[histories.galaxy_id].to_numpy()
    return histories.isel(galaxy=histories.best_d2.notnull())


def resampled(n_galaxies):
    histories = real_histories()
    rows = np.random.default_rng(0).integers(histories.sizes["galaxy"], size=n_galaxies)
    return histories.isel(galaxy=rows)


def formed_share(histories):
    formed = (histories.sfr_full * histories.dt).cumsum("time")
    return formed / formed.isel(time=-1, drop=True)
