import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask.catalog.blocks import Blocks
from sfhdask.catalog.sample import Sample
from sfhdask.catalog.schema import POSITIONS
from sfhdask.compute.jackknife import (
    N_BLOCKS,
    leaving_each_out,
    plus_minus,
    standard_error,
    sums_by_block,
)
from sfhdask.compute.passes import compute, finish
from sfhdask.compute.reduction import Reduction, add


@pytest.fixture(scope="module")
def box():
    return sfhdask.mock_catalog(20_000, redshifts=1)["population"].to_dataset().compute()


def numbered(galaxies, sample=None, **options):
    sample = finish(Sample.of(galaxies, sample))
    blocks = finish(Blocks.of(sample, **options))
    listing = Reduction(lambda chunk: [blocks.numbers(chunk)], add, np.concatenate)
    columns = {"sfr": galaxies["sfr"]} | blocks.columns(galaxies)
    return blocks.attrs["resampled"], compute(listing.over_galaxies(columns, sample=sample))


def test_a_box_is_cut_into_equal_cubes(box):
    kind, numbers = numbered(box)
    cubes = np.column_stack([box[name] // (box.box_size / 4) for name in POSITIONS]) @ [16, 4, 1]
    assert kind == "regions"
    assert len(set(zip(numbers, cubes, strict=True))) == len(set(numbers)) == N_BLOCKS


def test_a_region_has_all_the_blocks(box):
    slab = sfhdask.select_sample(box, region={"x": (0, box.box_size / 5)})
    assert len(set(numbered(box, slab)[1])) == N_BLOCKS


def test_a_corner_that_wraps_around_the_box_is_cut_evenly(box):
    corner = box.assign({n: (box[n] / 8 - 0.3) % box.box_size for n in POSITIONS}).drop_attrs()
    kind, numbers = numbered(corner)
    assert kind == "regions"
    assert np.bincount(numbers).max() < 3 * len(numbers) / N_BLOCKS
    np.testing.assert_array_equal(numbers, numbered(corner.chunk(galaxy=3001))[1])
    assert numbered(corner, for_totals=True)[0] == "halos"


def test_without_positions_halos_stay_whole(box):
    kind, numbers = numbered(box.drop_vars(POSITIONS).chunk(galaxy=3001))
    assert kind == "halos"
    hosts = box["host_id"].values
    assert len(set(zip(numbers, hosts, strict=True))) == len(set(hosts))
    assert numbered(xr.Dataset({"sfr": box["sfr"]}))[0] == "galaxies"


def test_errors_of_a_mean_and_a_total_are_the_textbook_ones():
    values = np.random.default_rng(0).normal(size=(N_BLOCKS, 10))
    blocks = np.arange(N_BLOCKS).repeat(10)
    sums, counts = sums_by_block(blocks, values.ravel()), sums_by_block(blocks)
    found = standard_error(lambda s, n: {"mean": s / n, "total": s}, sums, counts, counts=counts)
    expected = values.mean(axis=1).std(ddof=1) / N_BLOCKS**0.5
    assert found == pytest.approx({"mean": expected, "total": expected * values.size})


def test_a_bin_in_few_blocks_has_no_error():
    blocks = np.arange(200) % N_BLOCKS
    counts = sums_by_block(blocks, bins=np.repeat([0, 1, -1], [5, 100, 95]), n_bins=2)
    assert counts.sum(axis=0).tolist() == [5, 100]
    assert np.isnan(standard_error(lambda n: n, counts, counts=counts)).tolist() == [True, False]


def test_leaving_each_out():
    assert leaving_each_out([1, 2, 4, 8]) == [14, 13, 11, 7]


def test_an_error_is_never_rounded_to_zero():
    assert plus_minus(-0.6912, 0.031, "+.2f") == "-0.69 +- 0.03"
    assert plus_minus(0.84123, 0.0002, ".1%") == "84.12% +- 0.02%"
