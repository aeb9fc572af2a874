import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sfhdask.errors import DamagedStoreError
from sfhdask.store.pieces import read_piece
from sfhdask.store.scratch import Scratch

COLUMNS = {"a": np.arange(40_000), "b": np.arange(120_000, dtype="f4").reshape(-1, 3)}


@pytest.fixture(scope="module")
def piece(tmp_path_factory):
    with Scratch.create(str(tmp_path_factory.mktemp("work"))).spill("file") as spill:
        spill.write({"first": np.zeros(3)})
        return spill.write(COLUMNS)


@given(st.integers(0, 40_000), st.integers(0, 50_000))
def test_any_range_reads_back(piece, start, length):
    for name, values in read_piece(piece, slice(start, start + length)).items():
        np.testing.assert_array_equal(values, COLUMNS[name][start : start + length])


@pytest.mark.parametrize("position", [0, 20, 90, 400_000, -1])
def test_damage_anywhere_is_noticed_and_the_file_is_made_again(position, tmp_path):
    scratch = Scratch.create(str(tmp_path))

    def spilled():
        return scratch.map("step", lambda item, spill: spill.write(COLUMNS), [0])[0]

    piece = spilled()
    content = bytearray((tmp_path / "step-0").read_bytes())
    content[position] ^= 0xFF
    (tmp_path / "step-0").write_bytes(content)
    with pytest.raises(DamagedStoreError, match="working file"):
        read_piece(piece)
    np.testing.assert_array_equal(read_piece(spilled())["b"], COLUMNS["b"])
