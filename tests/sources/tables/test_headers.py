"""Which line is the header, what it names, and the options that overrule the rules."""

import numpy as np
import pytest
from astropy import units as u
from astropy.table import MaskedColumn, Table

PLAIN = {"redshift": 0, "catalog_units": True}
WITH_H = PLAIN | {"h": 0.5, "omega_m": 0.3}
BY_POSITION = {"column": {"stellar_mass": "col2", "sfr": "col3"}}
ROWS = "1 2e10 1.5\n2 3e9 0.25\n"
COMMAS = ROWS.replace(" ", ",")


def check(catalog):
    np.testing.assert_allclose(catalog["population"]["stellar_mass"], [2e10, 3e9], rtol=1e-6)
    np.testing.assert_allclose(catalog["population"]["sfr"], [1.5, 0.25], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("# Sub ID, Stellar Mass, SFR\n" + ROWS, {}),
        ("# Columns: id stellar_mass sfr\n" + ROWS, {}),
        ("# id stellar_mass sfr\n# sfr is instantaneous\n# made last week\n" + ROWS, {}),
        ("# stellar_mass > 1e8 Msun\nid stellar_mass sfr\n" + ROWS, {}),
        ("# sfr (averaged over 100 Myr)\n# stellar_mass: 30 kpc\nid stellar_mass sfr\n" + ROWS, {}),
        ("Table 3 of 2024\nid stellar_mass sfr\n" + ROWS, {}),
        ('"stellar_mass" "sfr"\n"1" 2e+10 1.5\n"2" 3e+09 0.25\n', {}),
        ("id,stellar_mass,sfr,,77,0.3\n1,2e10,1.5,,78,0.2\n2,3e9,0.25,,,\n", {}),
        ("id,stellar_mass,sfr\n" + COMMAS.replace("\n", ",\n"), {}),
        ("0,1,2\n" + COMMAS.replace("1,2e", "1.0,2e").replace("2,3e", "2.0,3e"), BY_POSITION),
        (",0,1\n" + COMMAS, BY_POSITION),
        ("Galaxies at 0 Gyr\n" + ROWS, BY_POSITION),
        ("1 0.2000D+11 0.1500E+01 0.1200-101\n2 0.3000D+10 0.2500E+00 0.1E+00\n", BY_POSITION),
        ("# Simulated galaxy sfr\n" + ROWS, {"header": 0, "names": "id,stellar_mass,sfr"}),
        ("# Simulated galaxy rates\n" + ROWS, BY_POSITION),
        ("# Galaxy Mstar rate\n" + ROWS, {"column": ["stellar_mass=Mstar", "sfr=rate"]}),
        ("# type stellar_mass sfr\n" + ROWS, {}),
        ("Name stellar_mass sfr\n" + ROWS, {}),
        ("2\n" + ROWS, {"header": 1, "names": "id,stellar_mass,sfr"}),
        ("# ID stellar mass SFR\n" + ROWS, {"names": ["id", "stellar_mass", "sfr"]}),
        ("a b c\nx y z\n" + ROWS, {"header": 2, "column": ["stellar_mass=y", "sfr=z"]}),
        ("id:stellar_mass:sfr\n" + ROWS.replace(" ", ":"), {"delimiter": ":"}),
        ("id\tstellar_mass\tsfr\n" + ROWS.replace(" ", "\t\t"), {"delimiter": "space"}),
    ],
)
def test_headers_as_people_write_them(ingest, text_file, text, options):
    check(ingest("table", text_file(text), **PLAIN, **options))


@pytest.mark.parametrize(
    "header",
    [
        "# id stellar_mass sfr\n# [-] [Msun/h] [Msun/Gyr]",
        "# id stellar_mass sfr\n- Msun/h Msun/Gyr",
        "id stellar_mass sfr\n# units: 1 (Msun/h) (Msun/Gyr)",
        "# id  stellar_mass [Msun / h]  sfr [Msun / Gyr]",
        "id stellar_mass(Msun/h) sfr (M_sun Gyr^-1)",
        "id stellar_mass/(Msun/h) sfr/(Msun/Gyr)",
        "# id, stellar_mass Msun/h, sfr in Msun/Gyr",
        "id stellar_mass_Msun_h sfr_Msun_per_Gyr",
        r"# id, stellar_mass [$h^{-1} M_{\odot}$], sfr [M_\odot/Gyr]",
        "# 1 ID\n# 2 STELLAR_MASS Mass in stars [solMass/h]\n# 3 SFR [solMass/Gyr]",
        "# 0 id\n# 1 stellar_mass [Msun/h]\n# 2 sfr [Msun/Gyr]",
        "# stellar_mass: Msun/h\n# sfr = rate in Msun/Gyr\nid stellar_mass sfr",
        "# id stellar_mass sfr\n# made today\n# [] [Msun/h] [Msun/Gyr]",
        "# Column 1: id\n# Column 2: stellar_mass (Msun/h)\n# Column 3: sfr (Msun/Gyr)",
    ],
)
def test_a_stated_unit_is_honoured(ingest, text_file, header):
    check(ingest("table", text_file(header + "\n1 1e10 1.5e9\n2 1.5e9 2.5e8\n"), **WITH_H))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            "# ID position SFR stellar mass (Msun)\n7 1 2 3 1.5 2e10\n",
            {"column": "sfr=SFR"},
            "no c",
        ),
        ("# this has sfr\n" + ROWS, {}, "No column .* with no header"),
        ("# Simulated galaxy sfr\n" + ROWS, {}, "could be a title, or name the columns"),
        ("Simulated galaxy sfr\n" + ROWS, {}, "could be a title"),
        ("# TNG100 central sfr\n" + ROWS, {}, "could be a title"),
        ("# SFR weighted radius\n" + ROWS, {}, "could be a title"),
        ("# Mean stellar_mass SFR\n" + ROWS, {}, "could be a title"),
        ("# number mass [Msun/h] rate\n" + ROWS, BY_POSITION, "could be a title"),
        ("# 1 ID\n# 2 SFR\n# 5 RADIUS\n" + ROWS, {}, "lists more columns than the 3"),
        ("# a sfr b\n# a b sfr\n" + ROWS, {}, "line 2 could be the header"),
        ("1 2 3\n" + ROWS, BY_POSITION, "could be a row, or number the columns"),
        ("0,1,2\n" + COMMAS, BY_POSITION, "could be a row, or number the columns"),
        ("# id stellar_mass sfr\n# [Msun/h] [Msun/Gyr]\n" + ROWS, {}, "unknown unit"),
        ("id stellar_mass sfr [stones]\n" + ROWS, {}, "unknown unit 'stones'"),
        ("id,stellar_mass,log SFR [Msun/yr]\n" + COMMAS, {"column": "sfr=log SFR"}, "logarithmic"),
        ("# id stellar_mass sfr\n3 x y\n" + ROWS, {}, "line 2: stellar_mass is 'x'"),
        ("3 2e1O 4\n" + ROWS, BY_POSITION, "line 1: col2 is '2e1O'"),
        ("3 x 4\n" + ROWS.replace("1 ", "9 ") * 3, BY_POSITION, "line 1: col2 is 'x'"),
        ("2\n" + ROWS, BY_POSITION, "line 1: '2' has 1 values"),
        ("0. 2e10 5\n1. 2. 3.\n4.\n" * 2, BY_POSITION, "wrapped over several lines"),
        (ROWS, {"names": "a,b"}, "has 3 columns, and .* gives 2"),
        (ROWS, {"header": 9}, "no header on line 9"),
        ("#OK\nid,sfr\n1,2\n#ERROR\n#SQLEXCEPTION The query has timed out.\n", {}, "incomplete"),
    ],
)
def test_what_could_be_misread_is_refused(refused, text_file, text, options, message):
    refused(message, "table", text_file(text), **PLAIN, **options)


HISTORIES = "11,1,3,2,1\n12,0.2,0.8,0.4,0.9\n"
STEPS = {"column": "sfr_full=col2:col5", "times": "2,4,6,9", "catalog_units": True}


@pytest.mark.parametrize("header", ["id,2.0,4.0,6.0,9.0", "id,96,97,98,99", "z,3,2,1,0", ""])
def test_a_header_of_times_is_no_galaxy(ingest, text_file, header):
    histories = ingest("table", text_file(f"{header}\n{HISTORIES}"), **STEPS)["histories"]
    np.testing.assert_allclose(histories["sfr_full"][:, 0], [1, 0.2])


@pytest.mark.parametrize("header", ["0,2.0,4.0,6.0,9.0", ",96,97,98,99", "nan,3,2,1,0"])
def test_a_header_of_numbers_alone_is_asked_about(ingest, refused, text_file, header):
    path = text_file(f"{header}\n{HISTORIES}")
    refused("could be a galaxy, or the times", "table", path, **STEPS)
    for line, galaxies in (1, 2), (0, 3):
        assert ingest("table", path, header=line, **STEPS)["histories"].sizes["galaxy"] == galaxies


def test_a_second_header_line_of_times_is_asked_about(refused, text_file):
    path = text_file(f"id,a,b,c,d\nage,2,4,6,9\n{HISTORIES}")
    refused("line 2, .* could be a galaxy, or the times", "table", path, **STEPS)


def test_a_vector_in_a_sextractor_header(ingest, text_file):
    path = text_file("# 1 NUMBER\n# 2 FLUX Two apertures [count]\n# 4 SFR [solMass/yr]\n1 5 6 7\n")
    galaxies = ingest("table", path, columns="FLUX_1", redshift=0)["population"]
    assert (galaxies["FLUX_1"].item(), galaxies["sfr"].item()) == (6, 7)


def test_each_component_of_a_sextractor_vector_has_its_unit(ingest, text_file):
    path = text_file("# Run 3\n#  1 NUMBER\n#  2 MASS  In two apertures  [1e10 Msun/h]\n\n1 5 6\n")
    galaxies = ingest("table", path, column="stellar_mass=MASS_1", **WITH_H)["population"]
    assert galaxies["stellar_mass"].item() == pytest.approx(12e10)


@pytest.mark.parametrize("mark", ["-99", "none", ""])
def test_missing_whole_numbers_far_down_a_file(ingest, refused, text_file, part_bytes, mark):
    part_bytes(2000)
    long = 2**53 + 1
    path = text_file("sfr,count,tree\n" + f"1,5,{long}\n" * 400 + f"2,{mark},{long}\n")
    options = PLAIN | {"missing": "-99,none", "columns": "count,tree"}
    galaxies = ingest("table", path, **options)["population"]
    np.testing.assert_array_equal(galaxies["count"], [5] * 400 + [np.nan])
    assert galaxies["tree"].values.tolist() == [long] * 401
    path = text_file("sfr,count,tree\n" + f"1,5,{long}\n" * 400 + f"2,5,{mark}\n")
    refused("tree has missing values, and whole numbers too long", "table", path, **options)


def test_marks_for_missing_values(ingest, text_file):
    path = text_file("logM sfr\n10 ***\n99 2\n9 0.0\n")
    mapping = {"column": "stellar_mass=logM", "unit": "stellar_mass=log10 Msun"}
    galaxies = ingest("table", path, missing="99,***,0", **mapping, **PLAIN)["population"]
    np.testing.assert_allclose(galaxies["stellar_mass"], [1e10, np.nan, 1e9], rtol=1e-6)
    np.testing.assert_array_equal(galaxies["sfr"], [np.nan, 2, np.nan])
    assert galaxies.attrs["impossible"] == {}


@pytest.mark.parametrize("format", ["ascii.ipac", "votable", "ascii.mrt", "ascii.ecsv"])
def test_formats_that_astropy_knows(ingest, refused, tmp_path, format):
    table = Table({"stellar_mass": [2e10, 3e9] * u.Msun, "sfr": [1500, 250] * u.Msun / u.kyr})
    table["radius"] = MaskedColumn([0.002, 1], mask=[False, True], unit=u.Mpc)
    table.write(path := tmp_path / "table", format=format)
    check(catalog := ingest("table", path, redshift=0))
    np.testing.assert_allclose(catalog["population"]["radius"], [2, np.nan])
    if format != "ascii.ecsv":
        refused("states its own layout", "table", path, redshift=0, header=1)


def test_only_in_cds_tables_do_brackets_mean_a_logarithm(ingest, tmp_path):
    Table({"stellar_mass": [10.0, 9.0] * u.dex(u.Msun)}).write(tmp_path / "t", format="ascii.mrt")
    assert "[Msun]" in (tmp_path / "t").read_text().replace("solMass", "Msun")
    masses = ingest("table", tmp_path / "t", redshift=0)["population"]["stellar_mass"]
    np.testing.assert_allclose(masses, [1e10, 1e9], rtol=1e-6)
