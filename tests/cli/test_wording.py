"""Errors name flags on the command line, and keywords in Python."""

import pickle

import pytest
from typer.testing import CliRunner

import sfhdask
from sfhdask import SfhdaskError, SfhdaskWarning
from sfhdask.cli.commands import app
from sfhdask.sources.ingest.source import FORMATS, reader_of


@pytest.mark.parametrize(
    ("written", "in_python"),
    [
        ("Give this run's --h and --omega-m.", "Give this run's `h` and `omega_m`."),
        ("Use --only population or --no-disrupted", "Use `only='population'` or `disrupted=False`"),
        ("Add --workers N (--overwrite)", "Add `workers=N` (`overwrite=True`)"),
        ("--column sfr=col1, --unit sfr='1/h'", "`column={'sfr': 'col1'}`, `unit={'sfr': '1/h'}`"),
        ("Give --unit z=0.0127.", "Give `unit={'z': '0.0127'}`."),
        ("The cut 'a --b' in x--y or --z.csv", None),
        ("See `sfhdask ingest --help`, or --qos=short", None),
    ],
)
def test_flags_become_keywords_and_other_text_stays(written, in_python):
    for kind in SfhdaskError, SfhdaskWarning:
        assert str(pickle.loads(pickle.dumps(kind(written)))) == (in_python or written)


@pytest.mark.parametrize("format", FORMATS)
def test_each_switch_of_a_reader_is_worded_with_its_value(format):
    for name, field in reader_of(format).options.model_fields.items():
        if field.annotation is bool:
            assert str(SfhdaskError(f"--{name.replace('_', '-')}")) == f"`{name}=True`"


def test_one_mistake_in_a_command_and_in_a_call(mock_store, tmp_path):
    out = tmp_path / "taken.csv"
    out.write_text("mine")
    result = CliRunner().invoke(app, ["export", str(mock_store), "--out", str(out), "--workers=1"])
    assert result.exit_code == 1 and "give --overwrite." in result.stderr
    with pytest.raises(SfhdaskError, match="give `overwrite=True`"):
        sfhdask.export(mock_store, out)
