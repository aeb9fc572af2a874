"""Public names have true types, parameters and an example that runs."""

import doctest
import enum
import inspect
import shutil
import subprocess
import sys

import pytest
import xarray as xr

import sfhdask


def is_documented_in_full(value):
    is_plain_class = inspect.isclass(value) and not issubclass(value, Exception | enum.Enum)
    return is_plain_class or inspect.isfunction(value)


NAMES = [name for name in sfhdask.__all__ if is_documented_in_full(getattr(sfhdask, name))]


@pytest.fixture(scope="module")
def small_mock(tmp_path_factory):
    return sfhdask.write_mock(tmp_path_factory.mktemp("examples") / "mock.zarr", galaxies=2000)


@pytest.mark.parametrize("name", NAMES)
def test_the_docstring_has_parameters_and_an_example_that_runs(
    name, small_mock, tmp_path, monkeypatch
):
    text = inspect.getdoc(getattr(sfhdask, name))
    assert ">>>" in text
    assert "Parameters\n---" in text or not inspect.signature(getattr(sfhdask, name)).parameters
    monkeypatch.chdir(tmp_path)
    catalog = sfhdask.open_catalog(shutil.copytree(small_mock, "mock.zarr"))
    names = {"sfhdask": sfhdask} | {
        group: node.to_dataset() for group, node in catalog.children.items()
    }
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(example).failed


def test_help_gives_the_type_that_an_analysis_returns():
    assert inspect.signature(sfhdask.fit_pca).return_annotation is xr.Dataset


def test_importing_the_package_loads_no_library():
    check = "import sys, sfhdask; assert not {'numba', 'dask', 'xarray'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
