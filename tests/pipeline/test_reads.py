"""The real steps share their reads of the histories, and no result depends on that."""

from collections import Counter

import sfhdask
from sfhdask.pipeline.steps import STEPS
from sfhdask.store.array import CheckedArray
from tests.pipeline.support import assert_same_results

OF_HISTORIES = [name for name, s in STEPS.items() if s.by_default and s.group == "histories"]
OPTIONS = {"learning": {"inputs": ["halo_history"], "n_trees": 2, "training_share": 0.3}}


def test_histories_are_read_seldom_and_give_what_stored_results_do(tmp_path, monkeypatch):
    def run(out, steps):
        sfhdask.run(catalog, out=tmp_path / out, steps=steps, options=OPTIONS, workers=1)

    def counting(array, selection):
        reads[array.url.rsplit("/", 1)[1]] += array.url.startswith(str(catalog))
        return read(array, selection)

    catalog = sfhdask.write_mock(
        tmp_path / "m.zarr", galaxies=1500, chunk_size=300, only="histories"
    )
    reads, read = Counter(), CheckedArray.__getitem__
    monkeypatch.setattr("sfhdask.pipeline.run._write_report", lambda folder: None)
    with monkeypatch.context() as patch:
        patch.setattr(CheckedArray, "__getitem__", counting)
        run("handed on", OF_HISTORIES)
    names = "sfr_full", "sfr_main", "halo_mass_history", "stellar_mass_history"
    assert [reads[name] / 5 for name in names] == [4, 2, 2, 2]

    monkeypatch.setattr(
        "sfhdask.store.output.Output.is_begun", lambda output, name: not output._begin()
    )
    run("read back", OF_HISTORIES)
    assert_same_results(tmp_path / "handed on", tmp_path / "read back")
