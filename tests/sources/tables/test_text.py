"""Text as people save it."""

import bz2
import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfhdask import SfhdaskError
from sfhdask.kernels.text import squeeze_blanks
from sfhdask.sources.tables.layout import Form
from sfhdask.sources.tables.table import as_kind
from sfhdask.sources.tables.text import TextTable

BIG = 2**53 + 1
CLEAN = f"id,name,mass,sfr\n{BIG},a,10.5,0.25\n7,b,9.25,0\n8,c,11,1.5e-3\n"
EXPECTED = {"id": [BIG, 7, 8], "mass": [10.5, 9.25, 11], "sfr": [0.25, 0, 1.5e-3]}
HEADER, BODY = CLEAN.split("\n", 1)

SAVED_AS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs, and spaces in names": CLEAN.replace(",", "\t").replace("\tb", "\tNGC 1"),
    "pipes": CLEAN.replace(",", " | "),
    "aligned": "".join(f"  {line.replace(',', '   ')} \n" for line in CLEAN.splitlines()),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "capitals": HEADER.upper() + "\n" + BODY,
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "title": "Galaxies of run 3, 2024\n\n" + CLEAN,
    "padded title": "Run 3,,,\n2024,,,\n,,,\n" + CLEAN,
    "commented header": "# a, b, c, d\n# " + HEADER + "\n# made, with, no, care\n" + BODY,
    "comments among rows": CLEAN.replace("7,b", "# 1,x,2,3\n7,b") + "# end",
    "empty rows": CLEAN.replace("7,b", ",,,\n  \n\n7,b") + ",,,\n,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "joined files": CLEAN.replace("7,b", HEADER + "\n7,b"),
    "row of units": HEADER + "\n,,dex(Msun),Msun/yr\n" + BODY,
    "units in names": "id,name,mass [log Msun],sfr (Msun/yr)\n" + BODY,
    "ruled header": (HEADER + "\n--,----,----,---\n" + BODY).replace(",", " "),
    "fortran": CLEAN.replace("e-3", "D-03"),
    "separator in text": CLEAN.replace(",b,", ',"b, #2",'),
}


def parsed(path, names=EXPECTED):
    table = TextTable(path, Form(names))
    kinds = {table.column(name): int if name == "id" else float for name in names}
    batches = [batch for part in table.parts([]) for batch in table.batches(part, kinds)]
    return {
        name: [value for batch in batches for value in as_kind(batch[c], kinds[c], name).tolist()]
        for name, c in zip(names, kinds, strict=True)
    }


@pytest.mark.parametrize("form", SAVED_AS)
def test_saved_forms_give_the_same_values(tmp_path, form):
    (path := tmp_path / "table.txt").write_bytes(SAVED_AS[form].encode())
    assert parsed(path) == EXPECTED


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_every_cut_into_parts_gives_each_row_once(tmp_path, part_bytes, ending):
    (path := tmp_path / "table.csv").write_bytes(CLEAN.replace("\n", ending).encode())
    for size in range(9, 25):
        part_bytes(size)
        assert parsed(path) == EXPECTED


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2)])
def test_compressed_text(tmp_path, part_bytes, suffix, module):
    part_bytes(16)
    (path := tmp_path / f"table.csv.{suffix}").write_bytes(module.compress(CLEAN.encode()))
    assert parsed(path) == EXPECTED
    path.write_bytes(module.compress((CLEAN + BODY * 50_000).encode())[:-20])
    part_bytes(2**20)
    with pytest.raises(SfhdaskError, match="cut short"):
        parsed(path)


def test_a_float_column_may_start_with_whole_numbers(tmp_path):
    (path := tmp_path / "table.txt").write_text("sfr\n" + "1\n" * 500 + "0.5\n")
    assert parsed(path, ["sfr"]) == {"sfr": [1] * 500 + [0.5]}


@pytest.mark.parametrize("header", ["", "0,1,2,3\n"])
def test_columns_without_names_go_by_position(tmp_path, header):
    (path := tmp_path / "table.csv").write_text(header + "5,,,\n6,1,2,3\n")
    assert parsed(path, ["col1"]) == {"col1": [5, 6]}


def test_missing_values_are_nan(tmp_path):
    (path := tmp_path / "table.csv").write_text("mass,sfr\n1,\n2,#N/A\n3,NULL\n4, \n5,2\n")
    np.testing.assert_array_equal(parsed(path, ["sfr"])["sfr"], [np.nan] * 4 + [2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + BODY * 200 + "9,d,1O.5,1\n", r"line 605: mass is '1O.5'"),
        (CLEAN + "9,d,10", "line 5: .* has 3 values, where other rows have 4"),
        (HEADER + "\n9,d,x,y\n" + BODY, "line 2: mass is 'x'"),
        ("id,mass,sfr\n" + BODY, "line 1 names 3 columns, but the rows have 4"),
        ("id;mass;sfr\n1;1,234;2\n", "decimals or thousands"),
        ("id;mass;sfr\n1;1,5;2.5\n", "with commas .* and with points"),
        ("name,id,mass,sfr\na,1,2,3\nTotal,1,2,3\n", "has a row of 'Total'"),
        ("id,mass,sfr\n9.007199254740993e15,1,2\n", "lost the last digits"),
        ("id,mass,sfr\n,1,2\n3,4,5\n", "empty value"),
        ("id,mass,mass,sfr\n1,2,3,4\n", "2 columns called 'mass'"),
        ("id,mas,sfr\n1,2,3\n", "no column 'mass'. Did you mean 'mas'"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("\n\n", "is empty"),
        ("1" * 2**23, "longer than 4 MiB"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "bytes",
)
def test_what_is_wrong_is_named(tmp_path, part_bytes, content, message):
    part_bytes(1000)
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(SfhdaskError, match=message):
        parsed(path)


@given(st.text(" \t\n1a.", max_size=200))
def test_squeezing_matches_split_and_join(text):
    expected = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    assert bytes(squeeze_blanks(text.encode())) == expected.encode()
