"""The power spectrum of a sample's fluctuations in log SFR."""

import functools

import numpy as np
import xarray as xr

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, as_dataset
from sfhdask.catalog.time_grid import TimeGrid, rates
from sfhdask.compute.jackknife import error_of_ratio, sums_by_block
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import NotApplicableError, TooFewGalaxiesError
from sfhdask.histories.measures import log_times
from sfhdask.kernels.fluctuations import FEWEST_STEPS, periodograms
from sfhdask.kernels.formed import as_float32
from sfhdask.kernels.simd import LANES, aligned_zeros
from sfhdask.variables import Schema, Variable

_PER_DECADE = 10
_BATCH = 2**12  # galaxies whose periodograms stay in cache
_FEWEST_GALAXIES = 10
_FEWEST_PARTICLES = 10  # in half a period

POWER_SPECTRUM = Schema(
    Variable("period", "Gyr", "period of the fluctuations", ("period",), is_coordinate=True),
    Variable("power", "Gyr", "one-sided spectral density of log10 SFR, in dex^2 Gyr", ("period",)),
    Variable("power_uncertainty", "Gyr", "its standard error", ("period",)),
    Variable("shortest_period", "Gyr", "shortest period that is resolved", ()),
    Variable("shot_noise", "Gyr", "flat part of the power that star particles add", ()),
    Variable("n_galaxies", "1", "galaxies with a spectrum", (), "int64", is_count=True),
    Variable("n_left_out", "1", "galaxies with too few active steps", (), "int64", is_count=True),
)


@in_passes
def sfr_power_spectrum(
    histories: Galaxies, *, history: str = "full", sample: SampleLike = None
) -> Passes[xr.Dataset]:
    """The mean power spectrum of log10 SFR about each galaxy's smooth history.

    The residuals are those whose scatter is the ``burstiness`` of ``measure_histories``, and the
    integral of ``power`` over frequency is their variance. Periods run from twice the longest
    step to half the history, beyond which the smooth history absorbs the fluctuations.
    Histories from star particles also need ten particles in half a period, and their ``power``
    includes the ``shot_noise``.

    Parameters
    ----------
    histories, history
        As in ``fit_lognormal``.
    sample
        The galaxies to average. Each counts by its weight and by the time that it forms stars.

    Examples
    --------
    >>> sfhdask.sfr_power_spectrum(histories)["power"].dims
    ('period',)
    """
    histories = as_dataset(histories, "histories")
    columns, grid = {"sfr": rates(histories, history)}, TimeGrid.of(histories)
    if history == "full" and "particle_count_history" in histories:
        columns["particles"] = histories["particle_count_history"]
    period = _resolved_periods(grid)
    sample = yield from Sample.of(histories, sample)
    blocks = yield from Blocks.of(sample)
    columns |= blocks.columns(sample.galaxies)
    reduction = Reduction(
        functools.partial(_sum_chunk, grid, period, blocks),
        add,
        name="power-spectrum",
        picks_rows=True,
    )
    sums = yield reduction.over_galaxies(columns, sample=sample)
    if sums["n_rows"] < _FEWEST_GALAXIES:
        raise TooFewGalaxiesError(
            f"A power spectrum needs {_FEWEST_GALAXIES} galaxies that form stars in "
            f"{FEWEST_STEPS} steps or more, and the sample has {sums['n_rows']}. Widen the sample."
        )
    to_density = 2 / np.log(10) ** 2
    wait = sums["waits"] / sums["wait_time"] if "waits" in sums else 0  # Gyr between particles
    resolved = period >= 2 * _FEWEST_PARTICLES * wait
    if not resolved.any():
        raise NotApplicableError(
            f"The sample forms a star particle every {wait:.2g} Gyr, which is too few for a power "
            "spectrum. Choose more massive galaxies."
        )
    spectrum = POWER_SPECTRUM.dataset(
        {
            "period": period,
            "power": to_density * sums["power"].sum(axis=0) / sums["time"].sum(),
            "power_uncertainty": to_density * error_of_ratio(sums["power"], sums["time"][:, None]),
            "shortest_period": period[resolved][0],
            "shot_noise": to_density * wait if wait else None,
            "n_galaxies": sums["n_galaxies"],
            "n_left_out": sums["n_left_out"],
        },
        blocks.attrs | {"history": history, "selection": sample.selection},
    )
    return spectrum.isel(period=resolved)


def _resolved_periods(grid: TimeGrid) -> np.ndarray:
    # The first step often runs back to the Big Bang, and has few stars to show for it.
    shortest, longest = 2 * grid.dt[len(grid.dt) > 1 :].max(), grid.dt.sum() / 2
    if len(grid.dt) < FEWEST_STEPS or shortest >= longest:
        raise NotApplicableError(
            f"A power spectrum needs at least {FEWEST_STEPS} steps, each under a quarter of the "
            f"history. There are {len(grid.dt)}, of up to {shortest / 2:.3g} Gyr."
        )
    return np.geomspace(shortest, longest, 2 + int(_PER_DECADE * np.log10(longest / shortest)))


def _sum_chunk(
    grid: TimeGrid, period: np.ndarray, blocks: Blocks, chunk: Chunk
) -> dict[str, np.ndarray]:
    phase = 2 * np.pi * (grid.time - grid.dt / 2) / period[:, None]
    tables = [t.astype("f4") for t in (grid.dt, log_times(grid), np.cos(phase), np.sin(phase))]
    numbers = blocks.numbers(chunk)
    scratch, found = aligned_zeros(2, len(grid.dt), LANES), aligned_zeros(len(period) + 1, _BATCH)

    def sums(rows: np.ndarray) -> dict[str, np.ndarray]:
        periodograms(as_float32(chunk["sfr"][rows])[0], *tables, scratch, found[1:], found[0])
        weights = np.ones(len(rows)) if chunk.weights is None else chunk.weights[rows]
        weighted = found[:, : len(rows)] * weights
        time, power, own = weighted[0], weighted[1:], numbers[rows].astype(np.intp)
        counts = chunk.get("particles")
        waits = {} if counts is None else _waits(counts[rows], grid.dt, weights * (time > 0))
        return waits | {
            "time": sums_by_block(own, time),
            "power": np.column_stack([sums_by_block(own, at_period) for at_period in power]),
            "n_rows": np.count_nonzero(time),
            "n_galaxies": weights @ (time > 0),
            "n_left_out": weights @ (time == 0),
        }

    starts = range(0, max(len(chunk.chosen), 1), _BATCH)
    return functools.reduce(add, (sums(chunk.chosen[i : i + _BATCH]) for i in starts))


def _waits(counts: np.ndarray, dt: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Sums for the mean time between particles, over the steps that have any."""
    inverse = np.divide(1, counts, out=np.zeros(counts.shape), where=counts > 0)
    return {"waits": weights @ inverse @ dt**2, "wait_time": weights @ (counts > 0) @ dt}


def summarise(spectrum: xr.Dataset) -> str:
    period = spectrum["period"].to_numpy()
    return (
        f"fluctuations in SFR with periods of {period[0]:.2g} to {period[-1]:.2g} Gyr, "
        f"from {float(spectrum['n_galaxies']):,.0f} galaxies"
    )
