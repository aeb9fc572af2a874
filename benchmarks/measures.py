"""measure_histories against plain NumPy and the lognormal fit, on real histories and one core."""

import numpy as np

import sfhdask
from benchmarks.real import resampled
from benchmarks.timing import best_time, one_core, print_table
from tests.histories.plain_measures import plain_measures

BATCH = 2000  # NumPy is fastest where its arrays stay in cache


def with_numpy(histories):
    sfr, time, dt = (histories[name].to_numpy() for name in ("sfr_full", "time", "dt"))
    cosmology = sfhdask.Cosmology(**histories.attrs["cosmology"])
    hubble_time = cosmology.hubble_time(cosmology.redshift(time))
    batches = sfr.reshape(-1, BATCH, len(time))
    return np.concatenate([plain_measures(b, time, dt, hubble_time)["t50"] for b in batches])


def main():
    with one_core():
        small, large = resampled(100_000), resampled(1_000_000)
        cases = {
            "vectorised NumPy": (with_numpy, small),
            "`measure_histories`": (sfhdask.measure_histories, small),
            "`measure_histories`, ten times the size": (sfhdask.measure_histories, large),
            "`sfr_power_spectrum`": (sfhdask.sfr_power_spectrum, large),
            "`fit_lognormal`": (sfhdask.fit_lognormal, large),
            "`lognormal_ranges`, with its fit": (sfhdask.lognormal_ranges, small),
        }
        rates = {
            name: histories.sizes["galaxy"] / best_time(lambda: function(histories))[0]  # noqa: B023
            for name, (function, histories) in cases.items()
        }
    print_table(
        ["Measures", "Galaxies/s", "Against NumPy"],
        [[n, f"{r:,.0f}", f"{r / rates['vectorised NumPy']:.1f}x"] for n, r in rates.items()],
    )


if __name__ == "__main__":
    main()
