"""The model of every galaxy on one core, beside pzflow, and with histories beside DiffstarPop.

Both learn the centrals of half the SAGE box at z = 0, given mass, Vmax/Vvir and spin, and draw
onto the other half. pzflow trains for ``--epochs``, 200 by default, which takes three minutes.
"""

import argparse

import numpy as np
import pandas as pd

import sfhdask
from benchmarks.real_box import sage_box, tree_histories
from benchmarks.timing import best_time, one_core, print_table
from sfhdask.distribution.validation.classifier import classifier_auc

HALO = ["host_halo_mass", "concentration", "spin"]
GALAXY = ["stellar_mass", "cold_gas_mass", "radius", "gas_metallicity", "sfr"]
DRAWS = 1_000_000


class Logarithms:
    """A flow cannot hold a spike, so zeros become a narrow bump below all other values."""

    def __init__(self, galaxies):
        self.floors = {n: np.log10(galaxies[n].where(galaxies[n] > 0).min().item()) for n in GALAXY}

    def encode(self, galaxies):
        table = logarithms(galaxies)
        bump = np.random.default_rng(0).normal(-1, 0.15, len(table))
        for name, floor in self.floors.items():
            table[name] = table[name].where(table[name] > -99, floor + bump)
        return table

    def decode(self, table):
        return table.assign(
            **{n: table[n].where(table[n] > floor - 0.3, -99) for n, floor in self.floors.items()}
        )


def logarithms(galaxies):
    with np.errstate(divide="ignore"):
        return pd.DataFrame({n: np.log10(galaxies[n].values).clip(-99) for n in HALO + GALAXY})


def auc(true, mock):
    """The mean of a few splits, for two tables with a row for each of the same halos."""
    tables = true[HALO + GALAXY].to_numpy(), mock[HALO + GALAXY].to_numpy()
    lucks = np.random.default_rng(0).random((3, len(true)))
    return np.mean([classifier_auc(tables, (luck, luck)) for luck in lucks])


def repeated(halos, size):
    return halos.isel(galaxy=np.arange(size) % halos.sizes["galaxy"])


def against_pzflow(epochs):
    from pzflow import Flow

    box = sfhdask.add_halo_properties(sage_box(0), HALO[1:])
    centrals = box.isel(galaxy=box["is_central"] & (box["host_halo_mass"] > 0))
    is_near = (centrals["position_x"] < box.attrs["box_size"] / 2).values
    centrals = centrals[["redshift", "is_central", *HALO, *GALAXY]].drop_attrs()
    train, test = centrals.isel(galaxy=is_near), centrals.isel(galaxy=~is_near)
    halos = test[["redshift", *HALO]]

    def draw(some):
        return model.populate(some, per="galaxy", extrapolate=True)

    fit, model = best_time(lambda: sfhdask.CGPD.fit(train, halo_properties=HALO[1:]), 2)
    mock = draw(halos)
    mock = mock.assign({name: halos[name][mock["halo_index"].values].variable for name in HALO})
    many = repeated(halos, DRAWS)
    ours = fit, DRAWS / best_time(lambda: draw(many))[0], auc(logarithms(test), logarithms(mock))

    scale, flow = Logarithms(train), Flow(GALAXY, conditional_columns=HALO)
    fit, _ = best_time(lambda: flow.train(scale.encode(train), epochs=epochs), 1)
    given = logarithms(test)[HALO]
    more = pd.concat([given] * 5, ignore_index=True)
    seconds, _ = best_time(lambda: flow.sample(conditions=more, seed=0), 2)
    mock = scale.decode(flow.sample(conditions=given, seed=0))
    theirs = fit, len(more) / seconds, auc(logarithms(test), mock)

    rows = [
        [name, f"{fit:.2f}", f"{rate:,.0f}", f"{score:.3f}"]
        for name, (fit, rate, score) in {"sfhdask": ours, "pzflow": theirs}.items()
    ]
    rows.append(["ratio", f"{theirs[0] / ours[0]:.0f}x", f"{ours[1] / theirs[1]:.0f}x", ""])
    print_table([f"{is_near.sum():,} centrals", "training, s", "galaxies/s", "AUC"], rows)


def against_diffstarpop(size=100_000):
    """Each draws whole histories on the same 48 steps. DiffstarPop is given its halos' growth."""
    import jax
    from diffmah import DEFAULT_MAH_PARAMS
    from diffstar.diffstarpop import DEFAULT_DIFFSTARPOP_PARAMS, mc_diffstar_sfh_galpop

    histories = tree_histories()
    model = sfhdask.CGPD.fit(histories)
    is_host = histories["is_central"] & (histories["host_halo_mass"] > 0)
    halos = repeated(histories[["redshift", "host_halo_mass"]].isel(galaxy=is_host), size)
    seconds, mock = best_time(lambda: model.populate(halos, per="galaxy"))
    ours = len(mock["sfr_history"]) / seconds

    log_mass, zeros = np.log10(halos["host_halo_mass"].values), np.zeros(size, np.float32)
    growth = DEFAULT_MAH_PARAMS._make(zeros + p for p in DEFAULT_MAH_PARAMS)._replace(
        logm0=log_mass
    )
    infall = zeros - 1, zeros, zeros, zeros - 100
    time, key = histories["time"].values, jax.random.key(0)

    def draw():
        drawn = mc_diffstar_sfh_galpop(
            *(DEFAULT_DIFFSTARPOP_PARAMS, growth, log_mass, *infall, key, time),
            lgt0=np.log10(time[-1]),
            fb=0.155,
        )
        return jax.block_until_ready(drawn)

    theirs = size / best_time(draw, 2)[0]
    print_table(
        ["histories/s", "sfhdask", "DiffstarPop", "ratio"],
        [[f"{len(time)} steps", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x"]],
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200)
    with one_core():
        against_diffstarpop()
        against_pzflow(parser.parse_args().epochs)
