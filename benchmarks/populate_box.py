"""``sfhdask populate`` from store to store, on boxes of mock halos: its time and its memory.

    python -m benchmarks.populate_box [HALOS ...] [--folder DIR]

100e6 halos take 15 GB of disk.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import sfhdask
from benchmarks.timing import print_table
from benchmarks.whole_box import measure
from sfhdask.catalog.description import Description
from sfhdask.catalog.schema import POPULATION, POSITIONS, VELOCITIES
from sfhdask.catalog.store import write_catalog
from sfhdask.compute.columns import lazy_columns
from sfhdask.compute.reduction import CHUNK_ROWS
from sfhdask.store.output import claim
from sfhdask.variables import Schema

COLUMNS = "redshift", "host_halo_mass", *POSITIONS, *VELOCITIES


def write_halos(path, size, like):
    """Halos of the masses and density of the population ``like``, scattered at random."""
    masses = like["host_halo_mass"].values[like["is_central"].values]
    side = (like.attrs["volume"] * size / len(masses)) ** (1 / 3)

    def make(start, stop):
        random, n = np.random.default_rng(start), stop - start
        columns = {"redshift": np.zeros(n), "host_halo_mass": random.choice(masses, n)}
        columns |= {name: side * random.random(n, np.float32) for name in POSITIONS}
        return columns | {name: 300 * random.standard_normal(n, np.float32) for name in VELOCITIES}

    schema = Schema(*(POPULATION[name] for name in COLUMNS))
    columns = lazy_columns(make, schema, n_rows=size, chunk_rows=CHUNK_ROWS)
    halos = schema.dataset(
        columns, Description(is_mock=True, box_size=side, volume=side**3).to_attrs()
    )
    with claim(path, "catalog", {"population": {}}) as output:
        write_catalog(output, {"population": halos})


def main(sizes, folder):
    galaxies = sfhdask.mock_catalog(100_000, redshifts=1)["population"].to_dataset().compute()
    rows = []
    for size in map(int, sizes):
        with tempfile.TemporaryDirectory(dir=folder) as name:
            model, halos, out = (Path(name, file) for file in ("model.npz", "halos.zarr", "m.zarr"))
            write_halos(halos, size, galaxies)
            for given in [], ["environment"]:
                sfhdask.CGPD.fit(galaxies, halo_properties=given).save(model, overwrite=True)
                options = "--out", out, "--overwrite", "--workers", 1
                cost = measure("-m", "sfhdask", "populate", model, halos, *options, cores=1)
                drawn = sfhdask.open_catalog(out)["population"].sizes["galaxy"]
                peak = max(cost.client_bytes, cost.worker_bytes) / 1e9
                label = ", ".join(["mass", *given])
                rows.append(
                    [f"{size:,}", label, f"{drawn:,}", f"{cost.seconds:.0f}", f"{peak:.2f}"]
                )
    print_table(["halos", "given", "galaxies", "seconds on one core", "peak memory, GB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=float, default=[5e6])
    parser.add_argument("--folder")
    main(**vars(parser.parse_args()))
