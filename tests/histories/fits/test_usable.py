import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask import FitStatus, fit_lognormal
from sfhdask.catalog.peaks import with_usable_flag
from tests.histories.fits.reference import dataset
from tests.histories.fits.test_lognormal import lognormal_rates

COARSE = np.array([2.0, 4, 6, 8, 10, 12, 13.8])


@pytest.mark.parametrize("shrink", [1, 0.2])
def test_only_resolved_fits_that_peak_soon_enough_are_usable(shrink):
    cases = [  # t_peak, tau
        (5, 0.5, FitStatus.CONVERGED, True),
        (25, 0.6, FitStatus.PEAK_EXTRAPOLATED, True),
        (36, 0.6, FitStatus.PEAK_EXTRAPOLATED, False),
        (1.2, 0.8, FitStatus.UNRESOLVED, False),
    ]
    time = shrink * COARSE
    rates = [lognormal_rates(1e10, np.log(t * shrink) + tau**2, tau, time) for t, tau, *_ in cases]
    fits = fit_lognormal(dataset(np.array([*rates, 1.0 * (COARSE == 8), 0 * time]), time))
    assert fits["status"].values[:4].tolist() == [case[2] for case in cases]
    assert fits["is_usable"].values.tolist() == [*(case[3] for case in cases), False, False]


def test_fits_without_the_flag_get_the_same_one(real):
    earlier = real.lognormal.drop_vars("is_usable").chunk(galaxy=500)
    xr.testing.assert_identical(with_usable_flag(earlier).compute(), real.lognormal)


def test_the_latest_peak_follows_the_epoch(real_data, tmp_path):
    files = sorted((real_data / "lgalaxies2015-trees").glob("SA_galtree_*"))
    histories = sfhdask.ingest(
        "lgalaxies", files, out=tmp_path / "z2.zarr", simulation="MRscPlanck1", snapshots="11:30"
    )["histories"]
    relations = sfhdask.fit_relations(histories, sample=histories["stellar_mass"] > 1e9)
    correlation = relations["correlation"].sel(quantity="a0", quantity2="t_peak")
    assert correlation == pytest.approx(-0.67, abs=0.03)


def test_coarse_steps_leave_the_width_law_nearly_as_it_is(real_data, tmp_path):
    source = real_data / "sage-histories/model.hdf5"
    fine = sfhdask.ingest("sage", source, out=tmp_path / "sage.zarr")["histories"].to_dataset()
    ends = [2.18, 5.84, 8.42, 11.14, 12.45, 13.07, 13.38, 13.52, float(fine["time"][-1])]
    exponents = [
        float(sfhdask.fit_relations(h, sample=fine["stellar_mass"] > 1e9)["sigma_t_exponent"])
        for h in (fine, sfhdask.regrid(fine, ends))
    ]
    assert exponents == pytest.approx([1.09, 1.09], abs=0.08)
