"""Whole real catalogues, in memory: the SAGE box and the L-Galaxies trees."""

import functools
import tempfile

import sfhdask
from benchmarks.timing import REAL_DATA


def _ingested(group, *source, **options):
    with tempfile.TemporaryDirectory() as folder:
        catalog = sfhdask.ingest(*source, out=f"{folder}/c.zarr", **options)
        return catalog[group].to_dataset().compute()


@functools.cache
def sage_box(redshift):
    files = sorted(REAL_DATA.glob(f"sage-minimillennium*/model_z{redshift:.3f}_*"))
    return _ingested("population", "sage", files, simulation="mini-Millennium")


@functools.cache
def tree_histories():
    files = sorted(REAL_DATA.glob("lgalaxies2015-trees/SA_galtree_*"))
    return _ingested("histories", "lgalaxies", files, simulation="MRscPlanck1", snapshots="11:58")
