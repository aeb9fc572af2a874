"""How often fit_mixtures does as well as converged scikit-learn, bin by bin on real galaxies."""

import tempfile
from collections import defaultdict

import numpy as np

import sfhdask
from benchmarks.cgpd import sage_box
from benchmarks.mixtures import peer, rows_in_bin
from benchmarks.timing import REAL_DATA, one_core, print_table

FEWEST_ROWS, LARGE_BIN = 60, 192


def lgalaxies():
    with tempfile.TemporaryDirectory() as folder:
        files, out = REAL_DATA / "lgalaxies2020-snapshots", f"{folder}/c.zarr"
        catalog = sfhdask.ingest("lgalaxies", files, out=out, simulation="MRscPlanck1")
        return catalog["population"].to_dataset().compute()


def main():
    box, snapshots, outcomes = sage_box(), lgalaxies(), defaultdict(list)
    cases = [(box, f"star_forming_{role}") for role in ("centrals", "satellites")]
    cases += [(box, None), (snapshots, "star_forming_centrals"), (snapshots, None)]
    with one_core():
        for population, selection in cases:
            for count in 2, 3, 5:
                fit = sfhdask.fit_mixtures(population, selection=selection, n_components=count)
                for z, mass in np.argwhere(fit["n_effective"].values >= FEWEST_ROWS):
                    rows = rows_in_bin(population, fit, z, mass)
                    theirs = peer(count).fit(rows)
                    gain = fit["log_likelihood"].values[z, mass] / len(rows) - theirs.score(rows)
                    is_flat = theirs.weights_.min() * len(rows) < rows.shape[1] + 0.5
                    outcome = 0 if gain > -0.002 else 1 if is_flat else 2
                    outcomes[len(rows) < LARGE_BIN, count].append((outcome, gain))
    sizes, table = (f"{LARGE_BIN} or more", f"{FEWEST_ROWS} to {LARGE_BIN - 1}"), []
    for (is_small, count), found in sorted(outcomes.items()):
        counts = np.bincount([outcome for outcome, _ in found], minlength=3)
        worst = max((-gain for outcome, gain in found if outcome == 2), default=0)
        table.append([sizes[is_small], count, *counts, f"{worst:.4f}" if worst else ""])
    header = ["As good", "Worse than a flat peer", "Worse otherwise", "By at most"]
    print_table(["Rows in the bin", "K", *header], table)


if __name__ == "__main__":
    main()
