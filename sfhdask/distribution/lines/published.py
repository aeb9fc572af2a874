"""Published relations between line luminosities and galaxy properties."""

import re
from types import MappingProxyType

import numpy as np
from numpy.polynomial import Polynomial

from sfhdask.distribution.lines.intensity import SPEED_OF_LIGHT
from sfhdask.distribution.lines.kinds import Line, PowerLawLine
from sfhdask.errors import SfhdaskError, suggest

# Rest frequencies in GHz.
_CII = 1900.5369
_CO_1_0 = 115.2712018
_H_ALPHA = SPEED_OF_LIGHT / 656.461  # the wavelength in vacuum, in nm

_SOLAR_METALLICITY = 0.0134

_NO_GAS_MASS = "no gas mass enters"
_TRANSPARENT = "none applied: dust hardly attenuates the line"

_RELATIONS = (
    PowerLawLine(  # log SFR = -6.99 + 1.01 log L, solved for L
        name="CII",
        rest_frequency=_CII,
        intercept=6.99 / 1.01,
        slopes={"sfr": 1 / 1.01},
        scatter=0.42 / 1.01,
        imf="Kroupa",
        helium=_NO_GAS_MASS,
        dust=_TRANSPARENT,
        calibration="observed dwarfs, starbursts and other galaxies, most of them nearby",
        reference="De Looze et al. (2014), arXiv:1402.4075",
    ),
    PowerLawLine(
        name="CII_high_z",
        rest_frequency=_CII,
        intercept=Polynomial([7.1, -0.07]),
        slopes={"sfr": Polynomial([1.4, -0.07])},
        scatter=0.5,
        imf="that of the G.A.S. model",
        helium=_NO_GAS_MASS,
        dust=_TRANSPARENT,
        calibration="a semi-analytic model with CLOUDY, at redshifts 4 to 8",
        calibrated={"redshift": (4, 8)},
        reference="Lagache, Cousin & Chatzikos (2018), arXiv:1711.00798",
    ),
    PowerLawLine(  # L_IR = 1e10 SFR and log L_IR = 1.37 log L' - 1.74, solved for L'
        name="CO10",
        rest_frequency=_CO_1_0,
        units="K km/s pc2",
        intercept=(10 + 1.74) / 1.37,
        slopes={"sfr": 1 / 1.37},
        scatter=0.3,
        scatter_preserves="mean",
        imf="Chabrier",
        helium=_NO_GAS_MASS,
        dust="all star formation is reradiated in the infrared",
        calibration="observed galaxies with infrared and CO luminosities",
        reference="Li et al. (2016), arXiv:1503.08833",
    ),
    PowerLawLine(
        name="CO10_h2",
        rest_frequency=_CO_1_0,
        units="K km/s pc2",
        intercept=-np.log10(4.35),
        slopes={"h2_mass": 1.0},
        imf="no SFR enters",
        helium="the gas mass includes helium, a factor of 1.36",
        dust=_TRANSPARENT,
        calibration="discs like the Milky Way's; too bright below a third to a half of solar Z",
        calibrated={"gas_metallicity": (_SOLAR_METALLICITY / 3, np.inf)},
        h2_includes_helium=True,
        reference="Bolatto, Wolfire & Leroy (2013), arXiv:1301.3498",
    ),
    PowerLawLine(
        name="Halpha",
        rest_frequency=_H_ALPHA,
        units="erg/s",
        intercept=41.27,
        slopes={"sfr": 1.0},
        imf="Kroupa",
        helium=_NO_GAS_MASS,
        dust="none applied: this is the luminosity before attenuation",
        calibration="stellar population models, for the SFR of the last 10 Myr",
        reference="Murphy et al. (2011); Kennicutt & Evans (2012)",
    ),
)

LINES = MappingProxyType({line.name: line for line in _RELATIONS})


def find_line(line: Line | str) -> Line:
    """A relation, or the built-in one of that name: "CII" and "[C II]" are the same."""
    if isinstance(line, Line):
        return line
    for name, relation in LINES.items():
        if _plain(name) == _plain(str(line)):
            return relation
    raise SfhdaskError(
        f"There is no built-in line {line!r}. {suggest(str(line), LINES)} "
        "Others can be written as a sfhdask.PowerLawLine or sfhdask.FunctionLine."
    )


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
