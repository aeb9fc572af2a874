"""Full against main histories: what mergers add, and when (Cohn 2018, section 3.1 and Fig. 5)."""

import functools
from typing import Any

import numpy as np
import xarray as xr

from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample, SampleLike
from sfhdask.catalog.schema import Galaxies, History, as_dataset, require
from sfhdask.compute.bins import LOG_MASS, Bins, bin_centres, bin_counts, count_pairs, log10, trim
from sfhdask.compute.block_moments import BlockMoments
from sfhdask.compute.jackknife import paired, plus_minus, with_uncertainty
from sfhdask.compute.passes import Passes, in_passes
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import SfhdaskError, TooFewGalaxiesError
from sfhdask.histories.joining import joined_fits
from sfhdask.histories.lognormal import fit_lognormal
from sfhdask.variables import Schema, Variable

_LOG_RATIO = Bins(-1, 4, 0.02)
_SHIFT = Bins(-15.01, 15.01, 0.02)  # no shift at all is common, so zero is a centre
_FEWEST = 10
_MASSES = "halo_mass", "stellar_mass"
_TIMES = "t_peak", "sigma_t"
_OF_SHIFTS = {
    "mean_shift": "mean of the full minus the main value",
    "median_shift": "median of the full minus the main value",
    "shift_scatter": "standard deviation of the shift",
}

FULL_VS_MAIN = Schema(
    bin_counts("n_galaxies", "galaxies with both histories"),
    bin_counts("n_left_out", "galaxies of the sample that lack a valid history of either kind"),
    bin_counts("n_shifts", "galaxies whose fits are both usable"),
    bin_centres("log_ratio", "1", "log10 of the full over the main formed mass"),
    bin_centres("log_halo_mass", "dex(Msun)", "log10 of halo mass"),
    bin_centres("log_stellar_mass", "dex(Msun)", "log10 of stellar mass"),
    bin_counts("ratio_counts", "galaxies by full over main formed mass", "log_ratio"),
    bin_counts(
        "halo_mass_ratio_counts", "galaxies by halo mass and ratio", "log_halo_mass", "log_ratio"
    ),
    bin_counts(
        "stellar_mass_ratio_counts",
        "galaxies by stellar mass and ratio",
        "log_stellar_mass",
        "log_ratio",
    ),
    *with_uncertainty(
        Variable("mean_log_ratio", "1", "mean log10 of the full over the main formed mass", ())
    ),
    Variable("parameter", "1", "lognormal parameter", ("parameter",), str, is_coordinate=True),
    bin_centres("shift", "Gyr", "full minus main value"),
    bin_counts("shift_counts", "galaxies by full minus main value", "parameter", "shift"),
    *(
        variable
        for name, long_name in _OF_SHIFTS.items()
        for variable in with_uncertainty(Variable(name, "Gyr", long_name, ("parameter",)))
    ),
)


@in_passes
def full_vs_main(
    histories: Galaxies,
    *,
    full: Galaxies | None = None,
    main: Galaxies | None = None,
    sample: SampleLike = None,
) -> Passes[xr.Dataset]:
    """The ratio of full to main formed mass, and the shifts of ``t_peak`` and ``sigma_t``.

    Parameters
    ----------
    histories, sample
        The catalogue, and the galaxies to use.
    full, main
        Results of ``fit_lognormal``. One that is not given is fitted here, in the same way as
        the other.

    Returns
    -------
    Histograms, and ``mean_log_ratio``, ``mean_shift``, ``median_shift`` and ``shift_scatter``,
    each with a standard error ``..._uncertainty``. Shifts need 10 galaxies with two usable fits.

    Examples
    --------
    >>> bool(sfhdask.full_vs_main(histories)["mean_log_ratio"] > 0)
    True
    """
    histories = as_dataset(histories, "histories")
    columns = {name: histories[name] for name in _MASSES if name in histories}
    given: dict[History, Galaxies | None] = {"full": full, "main": main}
    settings = {}
    for option in "weighted", "soft_prior":
        values = {fits.attrs.get(option, False) for fits in given.values() if fits is not None}
        if len(values) > 1:
            raise SfhdaskError(f"Only one of the two fits is {option}=True. Fit both in one way.")
        settings[option] = any(values)
    for kind, fits in given.items():
        fits = fit_lognormal(histories, history=kind, **settings) if fits is None else fits
        fits = joined_fits(histories, kind, **{kind: fits})[0][kind]
        require(fits, ["formed_mass", *_TIMES], "Comparing full and main histories")
        columns |= {f"{kind}_{name}": fits[name] for name in ("formed_mass", "is_usable", *_TIMES)}
    sample = yield from Sample.of(histories, sample)
    blocks = yield from Blocks.of(sample)
    tally = Reduction(functools.partial(_tally, blocks), add, name="full-vs-main")
    sums = yield tally.over_galaxies(columns | blocks.columns(sample.galaxies), sample=sample)
    if not sums["n_galaxies"]:
        raise TooFewGalaxiesError(
            "No galaxy of the sample has both a full and a main history. Widen the sample."
        )
    shifts, by_block = sums.pop("shifts"), sums.pop("shift_counts")
    estimates = _of_shifts(shifts, by_block)
    estimates["mean_log_ratio"] = sums.pop("log_ratios").estimate(lambda mean, _: mean[..., 0])
    sums |= paired(estimates) | {"n_shifts": shifts.count.sum(), "parameter": _TIMES}
    sums["shift_counts"] = by_block.sum(axis=1)
    centres = {f"log_{name}": LOG_MASS.centres for name in _MASSES if name in columns}
    centres |= {"log_ratio": _LOG_RATIO.centres, "shift": _SHIFT.centres}
    return trim(
        FULL_VS_MAIN.dataset(sums | centres, settings | blocks.attrs), FULL_VS_MAIN, *centres
    )


def _of_shifts(shifts: BlockMoments, counts: np.ndarray) -> dict[str, Any]:
    if shifts.n_rows.sum() < _FEWEST:
        return dict.fromkeys(_OF_SHIFTS, np.full((2, len(_TIMES)), np.nan))
    medians, errors = np.transpose([_SHIFT.median(by_block) for by_block in counts])
    return {
        "mean_shift": shifts.estimate(lambda mean, _: mean),
        # Galaxies without mergers pile up at zero, so where a median lies in its bin is unknown.
        "median_shift": (medians, np.hypot(errors, _SHIFT.width / 12**0.5)),
        "shift_scatter": shifts.estimate(lambda _, c: np.diagonal(c, axis1=-2, axis2=-1) ** 0.5),
    }


def _tally(blocks: Blocks, sample: Chunk) -> dict[str, Any]:
    has_both = (sample["full_formed_mass"] > 0) & (sample["main_formed_mass"] > 0)
    galaxies = sample.select(has_both)
    weights, numbers = galaxies.weights, blocks.numbers(galaxies)
    log_ratio = np.log10(galaxies["full_formed_mass"] / galaxies["main_formed_mass"])
    peaked = galaxies["full_is_usable"] & galaxies["main_is_usable"]
    shifts = np.stack(
        [galaxies[f"full_{t}"][peaked] - galaxies[f"main_{t}"][peaked] for t in _TIMES]
    )
    return {
        "n_galaxies": sample.count(has_both),
        "n_left_out": sample.count(~has_both),
        "ratio_counts": _LOG_RATIO.count(log_ratio, weights),
        "log_ratios": BlockMoments.of(log_ratio[:, None], weights, numbers),
        "shifts": BlockMoments.of(shifts.T, galaxies.weights_at(peaked), numbers[peaked]),
        "shift_counts": np.stack(
            [_SHIFT.count_by_block(numbers[peaked], s, galaxies.weights_at(peaked)) for s in shifts]
        ),
    } | {
        f"{name}_ratio_counts": count_pairs(
            LOG_MASS, log10(galaxies[name]), _LOG_RATIO, log_ratio, weights
        )
        for name in _MASSES
        if name in galaxies
    }


def summarise(result: xr.Dataset) -> str:
    ratio = 10 ** float(result["mean_log_ratio"])
    times = plus_minus(ratio, ratio * np.log(10) * result["mean_log_ratio_uncertainty"])
    count = float(result["n_galaxies"])
    line = f"{count:,.10g} full histories form {times} times the mass of main ones"
    if result["median_shift"].isnull().any():
        return f"{line}; too few have two usable fits for their shifts"
    shifts = zip(result["median_shift"], result["median_shift_uncertainty"], strict=True)
    t_peak, sigma_t = (plus_minus(*shift, "+.2f") for shift in shifts)
    return (
        f"{line}; median shifts of {float(result['n_shifts']):,.10g} are {t_peak} Gyr in t_peak "
        f"and {sigma_t} Gyr in sigma_t"
    )
