"""Making, sharing and showing a model."""

import pickle

import numpy as np
import pytest
import xarray as xr

import sfhdask
from sfhdask import CGPD, SfhdaskError


def test_a_saved_model_is_small_and_whole(box_model, satellite_model, tmp_path):
    both, path = box_model + satellite_model, tmp_path / "sage.cgpd"
    both.save(path)
    loaded = CGPD.load(path)
    assert [file.name for file in tmp_path.iterdir()] == ["sage.cgpd"]
    assert path.stat().st_size < 300_000
    assert repr(loaded) == repr(both)
    for model in loaded, pickle.loads(pickle.dumps(both)):
        xr.testing.assert_identical(
            *(m.shot_noise("CII", mass_function="model") for m in (model, both))
        )
    assert "source_files" not in loaded.populations[0].attrs
    assert "example_rows" not in loaded.populations[0]
    with np.load(path, allow_pickle=False) as archive:
        assert all(archive[name].dtype != object for name in archive)


def test_stated_options_are_saved(mixtures, tmp_path):
    CGPD(mixtures, volume=12_000, complete_range=(11.2, np.inf)).save(tmp_path / "model")
    loaded = CGPD.load(tmp_path / "model")
    assert loaded.number_density().values == pytest.approx(1)
    excess = loaded.halos("model")["model_to_catalog"][0]
    assert excess[0] == pytest.approx(1) and excess[1] != pytest.approx(1)
    assert mixtures.attrs["volume"] == 1e6


def test_saving_loses_nothing(model, tmp_path):
    path, notes = tmp_path / "model.npz", tmp_path / "notes.txt"
    model.save(path)
    notes.write_text("mine")
    with pytest.raises(SfhdaskError, match="overwrite=True"):
        model.save(path)
    with pytest.raises(SfhdaskError, match=r"not a file that CGPD\.save wrote"):
        model.save(notes, overwrite=True)
    model.at(2).save(path, overwrite=True)
    assert CGPD.load(path).number_density().size == 1 and notes.read_text() == "mine"


def test_a_damaged_file_never_gives_other_numbers(model, tmp_path):
    path = tmp_path / "model.npz"
    model.save(path)
    whole, refused = path.read_bytes(), 0
    for position in np.random.default_rng(0).integers(len(whole), size=60):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            xr.testing.assert_equal(CGPD.load(path).distribution("sfr"), model.distribution("sfr"))
        except SfhdaskError:
            refused += 1
    assert refused > 30
    for content in whole[:-100], b"":
        path.write_bytes(content)
        with pytest.raises(SfhdaskError, match="damaged"):
            CGPD.load(path)
    with pytest.raises(SfhdaskError, match="is not a file"):
        CGPD.load(tmp_path / "absent")


def test_displays_escape_the_users_text(mixtures):
    model = CGPD(mixtures.assign_attrs(simulation="<script>alert(1)</script>"))
    assert "<script>" not in model._repr_html_() and "&lt;script&gt;" in model._repr_html_()
    assert "(mock)" in repr(model) and "24,000 galaxies in 8 bins" in repr(model)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: m.cosmic_density("SFR"), "no property 'SFR'. Did you mean 'sfr'"),
        (lambda m: m.cosmic_density("sfr", part="some"), "'all' or 'fitted'"),
        (lambda m: m.distribution(), "Name one or more"),
        (lambda m: m.scaling_relation("sfr", given="sfr"), "each once"),
        (lambda m: m.conditional("sfr", given=[]), "Name one or more"),
        (lambda m: m.distribution({"stellar_mass": [1e9, 1e10]}), "as log10"),
        (lambda m: m.distribution(dict.fromkeys(m.properties, np.zeros(999))), "over the limit"),
        (lambda m: m.binned_distribution("sfr", [1, 0]), "increasing"),
        (lambda m: m.luminosity_function("CII", [1e6, 1e7]), "log10"),
        (lambda m: m.number_density(above={"sfr": [0, 1]}), "one value"),
        (lambda m: m.at(1), "It has: 0, 2"),
        (lambda m: m.to_sklearn(redshift=0, log_mass=15), "No galaxies were fitted"),
        (lambda m: m + m, "count galaxies twice"),
        (lambda m: CGPD(m.populations[0].sel(redshift=0)), "model.at"),
        (lambda m: CGPD(m.populations[0].isel(mass_bin=[0, 2])), "adjacent"),
        (lambda m: CGPD("results.zarr"), "what fit_mixtures returns"),
        (lambda m: CGPD(*m.populations, volume=-1), "positive"),
    ],
)
def test_bad_input(model, use, message):
    with pytest.raises(SfhdaskError, match=message):
        use(model)


def test_populations_must_share_their_bins(box_model, satellite_model):
    with pytest.raises(SfhdaskError, match="differ in their properties, bins or halos"):
        box_model + satellite_model.at(0)


def test_a_bare_dataset_gives_what_needs_no_halo_counts(galaxies):
    bare = galaxies[["redshift", "host_halo_mass", "sfr"]].drop_attrs()
    model = CGPD(sfhdask.fit_mixtures(bare, selection=None, n_components=1))
    assert model.per_galaxy("sfr").notnull().all()
    assert model.populate([2e11], redshift=2)["has_galaxy"].all()
    with pytest.raises(SfhdaskError, match="is_central"):
        model.per_halo("sfr")
    with pytest.raises(SfhdaskError, match="no cosmology"):
        CGPD(*model.populations, volume=1).intensity("CII")


def test_a_light_cone(galaxies):
    cone = galaxies.assign(redshift=galaxies["redshift"] + np.linspace(0, 1.9, 24_000) % 0.95)
    fit = sfhdask.fit_mixtures(
        cone, selection="centrals", redshift_edges=[0, 1, 2, 3], n_components=1
    )
    model = CGPD(fit, complete_range=(11, 12))
    with pytest.raises(SfhdaskError, match="no volume"):
        model.number_density()
    density = model.number_density(mass_function="model")
    assert density[0] > 0 and np.isnan(density[1])  # the middle slice has no halos to learn from
    assert sfhdask.predict(model, cone, mass_function="model")["intensity"][0, 0].notnull().all()
    assert model.populate([2e11] * 3, redshift=[0.01, 2.1, 2.99])["has_galaxy"].all()
    with pytest.raises(SfhdaskError, match="gap too wide"):
        model.populate([2e11], redshift=1.5)
