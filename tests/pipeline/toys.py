"""Small steps whose answers NumPy can check, in place of the real ones."""

import functools

import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask.catalog.schema import require
from sfhdask.compute.mapping import map_galaxies
from sfhdask.compute.reduction import Reduction, add
from sfhdask.errors import TooFewGalaxiesError
from sfhdask.options import Option
from sfhdask.pipeline.step import Step
from sfhdask.pipeline.steps import STEPS
from sfhdask.store.location import filesystem
from sfhdask.variables import Schema, Variable

TOTAL = Schema(Variable("total", "1", "sum of the rates"))


class Calls(list):
    """The first row of each chunk that the total step has computed."""

    fail_at = None


CALLS = Calls()


def _total_of_chunk(factor, chunk):
    if len(CALLS) == CALLS.fail_at:
        raise OSError("the worker's disk failed")
    CALLS.append(int(chunk.rows[0]))
    return {"total": factor * chunk["sfr"].sum(1, dtype=float)}


def _total(galaxies, *, history, factor: Option[float] = 1):
    function = functools.partial(_total_of_chunk, factor)
    return TOTAL.dataset(map_galaxies(function, {"sfr": galaxies[f"sfr_{history}"]}, TOTAL))


def _mean(galaxies, *, history, sample, **totals):
    moments = Reduction(lambda chunk: (chunk["total"].sum(), len(chunk.rows)), add)
    total, count = yield moments.over_galaxies(totals[history], sample=sample)
    if count < 3:
        raise TooFewGalaxiesError(f"A mean of {count} galaxies means nothing.")
    return xr.Dataset({"mean": total / count, "other_history": len(totals) - 1})


def _twice(galaxies, *, mean, sample):
    return 2 * mean[["mean"]]


def _heaviest(galaxies, *, name):
    require(galaxies, [name], "The heaviest")
    mass = yield Reduction(lambda chunk: chunk[name].max(), max).over_galaxies(galaxies[[name]])
    return xr.Dataset({"mass": np.float64(mass)})


def _names(stored):
    return f"holds {', '.join(stored)}"


TOYS = (
    Step("twice", _twice, TOTAL, _names, needs=("mean",)),
    Step("total", _total, TOTAL, _names, bytes_per_galaxy=8),
    Step("mean", _mean, TOTAL, _names, needs=("total",), both_histories=True),
    Step("heaviest", _heaviest, TOTAL, _names, "population", fixed={"name": "stellar_mass"}),
    Step("dust", _heaviest, TOTAL, _names, "population", fixed={"name": "dust_mass"}),
)


def _short_report(folder):
    fs, path = filesystem(f"{folder}/report.html")
    fs.pipe_file(path, b'<meta name="generator" content="sfhdask">')


@pytest.fixture
def toys(monkeypatch):
    """Run the steps above, one task at a time and with a short report. Gives ``CALLS``."""
    steps = STEPS
    real = dict(steps)
    steps.clear()
    steps.update({step.name: step for step in TOYS})
    monkeypatch.setattr("sfhdask.pipeline.run._write_report", _short_report)
    CALLS.clear()
    CALLS.fail_at = None
    with sfhdask.start_cluster(1, dashboard_port=0):
        yield CALLS
    steps.clear()
    steps.update(real)


@pytest.fixture
def catalog(tmp_path):
    """A mock of 600 galaxies in three chunks, which the test may damage."""
    path = tmp_path / "mock.zarr"
    sfhdask.write_mock(path, galaxies=600, chunk_size=200)
    return path
