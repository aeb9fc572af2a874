"""What a run stores grows in proportion to the steps, and as the dry run says."""

import re

import numpy as np
import pytest
from dask.utils import parse_bytes

import sfhdask
from sfhdask.catalog.store import write_catalog
from sfhdask.pipeline.dry_run import describe
from sfhdask.pipeline.job import load_job
from sfhdask.store.output import claim

STEPS = "pca,pca_sfr,quality"


def with_steps(n_steps):
    histories = sfhdask.mock_catalog(400, only="histories")["histories"].to_dataset().compute()
    time = np.linspace(0, histories["time"].values[-1], n_steps + 1)[1:]
    finer = histories.sel(time=time, method="bfill")
    finer = finer.assign_coords(time=time, dt=("time", np.diff(time, prepend=0)))
    noise = np.random.default_rng(0).lognormal(0, 0.3, finer["sfr_full"].shape).astype("f4")
    return finer.assign(sfr_full=finer["sfr_full"] * noise)


def test_results_grow_in_proportion_to_the_steps(run_without_report, tmp_path):
    sizes = []
    for n_steps in 200, 800:
        catalog = tmp_path / f"{n_steps}.zarr"
        with claim(catalog, "catalog", {"histories": {}}) as output:
            write_catalog(output, {"histories": with_steps(n_steps)})
        results = sfhdask.open_results(run_without_report(catalog, steps=STEPS))
        sizes.append(results.nbytes)
        plan = describe(load_job(catalog, out=tmp_path / "out", steps=STEPS))
        foreseen = sum(map(parse_bytes, re.findall(r"^  \w+ +([\d.]+ \w*B)$", plan, re.MULTILINE)))
        assert 0.5 < foreseen / results.nbytes < 2
        quality = results["quality"]
        assert quality["n_components"][-1] == n_steps
        assert quality["n_quiescent_by_components"][-1] == quality["n_quiescent_true"]
    assert sizes[1] < 4 * sizes[0]


def test_too_many_steps_are_refused():
    histories = with_steps(10_001).isel(galaxy=slice(5))
    with pytest.raises(sfhdask.SfhdaskError, match="takes up to 10,000"):
        sfhdask.fit_pca(histories)
