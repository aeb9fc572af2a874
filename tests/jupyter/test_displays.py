"""What a dataset shows in a notebook."""

import html
import re

import xarray as xr

import sfhdask


def longest_attribute(dataset):
    shown = re.findall(r"<dd>(.*?)</dd>", dataset._repr_html_(), re.DOTALL)
    return max(len(html.unescape(text)) for text in shown)


def test_no_attribute_floods_a_display(mock_store):
    stored = sfhdask.open_catalog(mock_store)
    for catalog in stored, sfhdask.mock_catalog(100):
        fits = sfhdask.fit_lognormal(catalog)
        groups = [group.to_dataset() for group in catalog.children.values()]
        for dataset in fits, sfhdask.measure_histories(catalog), *groups:
            assert longest_attribute(dataset) < 200


def test_abridged_attributes_keep_their_values(tmp_path):
    histories = sfhdask.mock_catalog(100)["histories"]
    measures = sfhdask.measure_histories(histories)
    assert str(measures.attrs["time"]).endswith("48 steps")

    xr.Dataset(attrs=measures.attrs).to_zarr(tmp_path / "own.zarr", consolidated=False)
    saved = xr.open_zarr(tmp_path / "own.zarr", consolidated=False)
    assert saved.attrs["time"] == measures.attrs["time"] == histories["time"].values.tolist()
