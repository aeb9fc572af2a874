"""Predictions at the paper's scale, and ``populate`` against ``GaussianMixture.sample``.

The model has 100 redshifts and 15 mass bins: the fits to the SAGE box at its three redshifts,
repeated. The peer for a prediction is the loop over bins and components that its formula reads as.
"""

import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.stats import multivariate_normal, norm

import sfhdask
from benchmarks.timing import REAL_DATA, best_time, one_core, print_table
from sfhdask import LINES, FunctionLine, predict

LN10 = np.log(10)


def sage_box():
    with tempfile.TemporaryDirectory() as folder:
        files = sorted((REAL_DATA / "sage-minimillennium").glob("model_z*"))
        sfhdask.ingest("sage", files, out=Path(folder, "box.zarr"), simulation="mini-Millennium")
        return sfhdask.open_catalog(Path(folder, "box.zarr"))["population"].to_dataset().compute()


def component_loop(mixtures, term, redshifts):
    """Sum ``term(mean, covariance)`` over the components of the first few redshifts."""
    weights = (mixtures["weights"] * mixtures["n_galaxies"]).values / mixtures.attrs["volume"]
    means, covariances = mixtures["means"].values, mixtures["covariances"].values
    return [
        sum(
            weights[z, b, k] * term(means[z, b, k], covariances[z, b, k])
            for b, k in np.argwhere(weights[z])
        )
        for z in range(redshifts)
    ]


def time_predictions(mixtures):
    model = sfhdask.CGPD(mixtures)
    stars, rates = np.linspace(7, 12, 50), np.linspace(-3, 2, 50)
    plane, pair = np.stack(np.meshgrid(stars, rates, indexing="ij"), -1), np.ix_([0, 4], [0, 4])
    co = LINES["CO10"]
    function = FunctionLine(
        name="CO", rest_frequency=115, function=co.median_luminosity, properties=["sfr"]
    )
    work = {
        "cosmic_density, clip=False": (
            lambda: model.cosmic_density("sfr", part="fitted", clip=False),
            lambda mean, cov: 10 ** (mean[4] + LN10 * cov[4, 4] / 2),
        ),
        "distribution, 50 points": (
            lambda: model.distribution({"stellar_mass": stars}),
            lambda mean, cov: norm.pdf(stars, mean[0], cov[0, 0] ** 0.5),
        ),
        "distribution, 50 x 50 points": (
            lambda: model.distribution({"stellar_mass": stars, "sfr": rates}),
            lambda mean, cov: multivariate_normal.pdf(plane, mean[[0, 4]], cov[pair]),
        ),
        "cosmic_density": (lambda: model.cosmic_density("sfr"), None),
        "scaling_relation, 50 points": (
            lambda: model.scaling_relation("sfr", given={"stellar_mass": stars}),
            None,
        ),
        "intensity, model mass function": (
            lambda: model.intensity(co, mass_function="model"),
            None,
        ),
        "shot_noise": (lambda: model.shot_noise(co), None),
        "bias": (lambda: model.bias(co), None),
        "luminosity_function, 50 bins": (
            lambda: model.luminosity_function(co, np.linspace(2, 7, 51)),
            None,
        ),
        "intensity of a FunctionLine": (lambda: model.intensity(function), None),
        "CGPD(mixtures)": (lambda: sfhdask.CGPD(mixtures), None),
    }
    rows = []
    for name, (ours, term) in work.items():
        seconds, result = best_time(ours, 10)
        peer = ["", ""]
        if term:
            looped, expected = best_time(lambda term=term: component_loop(mixtures, term, 9))
            np.testing.assert_allclose(result[:9], expected, rtol=1e-6, atol=1e-200)
            looped *= mixtures.sizes["redshift"] / 9
            peer = [f"{1e3 * looped:.0f}", f"{looped / seconds:.0f}x"]
        rows.append([name, f"{1e3 * seconds:.2f}", *peer])
    print_table(["Prediction over all 1,500 bins", "ms", "Loop, ms", "Ratio"], rows)


def time_populate(model, box):
    """Halos are drawn from the box's own, in random order, and each gets a galaxy or none."""
    at_z = box.isel(galaxy=(box["redshift"] == box["redshift"].values.max()) & box["is_central"])
    hosts = at_z[["host_halo_mass", "stellar_mass"]].where(
        at_z["host_halo_mass"] > 10**10.4, drop=True
    )
    redshift = float(at_z["redshift"][0])
    peer, rows = model.to_sklearn(redshift=redshift, log_mass=10.9), []
    for size in 250_000, 4_000_000:
        halos = hosts.isel(
            galaxy=np.random.default_rng(0).integers(hosts.sizes["galaxy"], size=size)
        )
        cone = np.random.default_rng(1).uniform(0, redshift, size)
        sampled, _ = best_time(lambda size=size: peer.sample(size), 5)
        cases = {
            "one snapshot": (halos, {"redshift": redshift}),
            "one snapshot, lazily": (halos.chunk(galaxy=2**18), {"redshift": redshift}),
            "light cone": (halos, {"redshift": cone, "extrapolate": True}),
            "given stellar mass": (halos, {"redshift": redshift, "given": "stellar_mass"}),
        }
        for name, (data, options) in cases.items():
            seconds, drawn = best_time(
                lambda d=data, o=options: model.populate(d, **o).compute(), 5
            )
            rate = int(drawn["has_galaxy"].sum()) / seconds
            rows.append(
                [
                    name,
                    f"{size:,}",
                    f"{rate / 1e6:.1f}",
                    f"{size / sampled / 1e6:.1f}",
                    f"{rate * sampled / size:.1f}x",
                ]
            )
    print_table(["populate", "Halos", "M galaxies/s", "GaussianMixture.sample", "Ratio"], rows)


def time_predict(box):
    rows = []
    for copies in 1, 40:
        galaxies = xr.concat([box] * copies, "galaxy")
        model = sfhdask.CGPD(sfhdask.fit_mixtures(galaxies, n_components=3))
        seconds, _ = best_time(lambda m=model, g=galaxies: predict(m, g))
        rows.append([f"{galaxies.sizes['galaxy']:,}", f"{seconds:.2f}"])
    print_table(["predict, rows", "s"], rows)


def main():
    box = sage_box()
    mixtures = sfhdask.fit_mixtures(box, mass_edges=np.linspace(10, 13, 16))
    repeated = mixtures.isel(redshift=np.arange(100) % 3).assign_coords(
        redshift=np.arange(100) / 10
    )
    with one_core():
        time_predictions(repeated)
        time_populate(sfhdask.CGPD(sfhdask.fit_mixtures(box)), box)
        time_predict(box)


if __name__ == "__main__":
    main()
