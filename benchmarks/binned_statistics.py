"""``binned_statistics`` with its uncertainties, against grouped quantiles without, on one core."""

import flox
import numpy as np
import pandas as pd

import sfhdask
from benchmarks.timing import best_time, one_core, print_table
from sfhdask.catalog.schema import POSITIONS

EDGES = np.logspace(8, 12, 9)
SHARES = [0.16, 0.5, 0.84]
CASES = [
    ("histories", ["sfr_full"], 100_000),
    ("histories", ["sfr_full"], 1_000_000),
    ("population", ["sfr"], 4_000_000),
    ("population", ["sfr", "radius", "cold_gas_mass", "halo_mass"], 4_000_000),
]


def with_sfhdask(galaxies, names):
    found = sfhdask.binned_statistics(galaxies, names, {"stellar_mass": EDGES})
    return np.hstack([found[name].values.reshape(len(EDGES) - 1, -1, 3) for name in names])


def with_pandas(mass, table):
    bins = pd.cut(mass, EDGES.astype("f4"), right=False)
    found = pd.DataFrame(table, copy=False).groupby(bins, observed=False).quantile(SHARES)
    return found.to_numpy().reshape(len(EDGES) - 1, 3, -1).swapaxes(1, 2)


def with_flox(mass, table):
    bins = pd.IntervalIndex.from_breaks(EDGES.astype("f4").astype("f8"), closed="left")
    options = {"func": "quantile", "finalize_kwargs": {"q": SHARES}, "engine": "flox"}
    return flox.groupby_reduce(table.T, mass, expected_groups=bins, fill_value=np.nan, **options)


def measure(group, names, size):
    mock = sfhdask.mock_catalog(size, only=group, redshifts=1)[group].to_dataset()
    galaxies = mock[[*names, "stellar_mass", *POSITIONS]].compute()
    mass, table = galaxies["stellar_mass"].values, np.column_stack([galaxies[n] for n in names])
    ours, found = best_time(lambda: with_sfhdask(galaxies, names))
    pandas, exact = best_time(lambda: with_pandas(mass, table), 2)
    peer = best_time(lambda: with_flox(mass, table), 1)[0]
    spread = exact[..., 2:] - exact[..., :1]
    error = np.nanmax(abs(found - exact) / np.where(spread > 0, spread, np.nan))
    ratios = f"{pandas / ours:.1f}x", f"{peer / ours:.1f}x"
    return f"{size:,}", table.shape[1], f"{ours / table.size * 1e9:.1f}", *ratios, f"{error:.3%}"


def main():
    with one_core():
        rows = [measure(*case) for case in CASES]
    header = "Mock galaxies", "Values each", "ns a value", "pandas over ours", "flox over ours"
    print_table([*header, "Worst error, over the 16-84% range"], rows)


if __name__ == "__main__":
    main()
