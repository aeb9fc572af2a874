"""A relation follows the catalogue's helium convention, and says when it is out of its depth."""

from dataclasses import replace

import numpy as np
import pytest

import sfhdask
from sfhdask.catalog.description import Description
from sfhdask.distribution.lines.applying import applied, conventions, converted


@pytest.mark.parametrize(("recorded", "factor"), [(True, 1), (False, 1.36), (None, 1)])
def test_co_counts_helium_once(model, recorded, factor):
    plain, description = sfhdask.LINES["CO10_h2"], Description(h2_includes_helium=recorded)
    line = converted(converted("CO10_h2", description), description)
    galaxy = {"h2_mass": np.array([4.35e9])}
    # 1 K km/s pc^2 of CO(1-0) is 4.9e-5 Lsun.
    assert line.median_luminosity(galaxy, 0) == pytest.approx(4.93e4 * factor, rel=0.005)
    ours, before = (each.totals(model.components, 1, clip=True) for each in (line, plain))
    np.testing.assert_allclose(ours, factor * before)
    assert ("not recorded" in line.helium) == (recorded is None)


def test_a_redshift_outside_the_calibration_is_named(model):
    with pytest.warns(
        sfhdask.SfhdaskWarning, match="redshift from 4 to 8, and is used at z = 0, 2"
    ):
        line = applied("CII_high_z", model.description, model.components)
    assert "outside its calibration" in conventions(line)["caveat"]
    assert "caveat" not in conventions(applied("CII", model.description, model.components))


def test_the_share_of_light_outside_the_calibration_is_the_galaxies(model, galaxies):
    line = replace(sfhdask.LINES["Halpha"], calibrated={"stellar_mass": (5e9, np.inf)})
    with pytest.warns(sfhdask.SfhdaskWarning, match=r"stellar_mass above 5e\+09"):
        caveat = applied(line, model.description, model.components).caveat
    early = galaxies.isel(galaxy=galaxies["redshift"] == 2)
    share = early["sfr"].where(early["stellar_mass"] < 5e9).sum() / early["sfr"].sum()
    assert int(caveat.split("up to ")[1].split("%")[0]) == pytest.approx(100 * share, abs=2)


def test_drawn_luminosities_carry_the_caveat_of_their_own_redshift(model):
    with pytest.warns(sfhdask.SfhdaskWarning, match="used at z = 2[.]$"):
        mock = model.populate(np.full(5, 2e11), redshift=2, lines=["CII_high_z", "CII"])
    assert "used at z = 2" in mock["luminosity_CII_high_z"].attrs["caveat"]
    assert "caveat" not in mock["luminosity_CII"].attrs
