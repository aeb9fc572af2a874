"""L-Galaxies binary output of the 2015 and 2020 models: merger trees, or snapshots."""

from pathlib import Path

import h5py

from sfhdask.errors import SfhdaskError
from sfhdask.sources.ingest.source import Reader, Source
from sfhdask.sources.readers.lgalaxies.layouts import LAYOUT_FILES
from sfhdask.sources.readers.lgalaxies.options import LGalaxiesOptions
from sfhdask.sources.readers.lgalaxies.snapshots import BINS_FILE, plan_snapshots
from sfhdask.sources.readers.lgalaxies.trees import is_tree_file, plan_trees
from sfhdask.sources.simulation import simulation_for
from sfhdask.store.scratch import Scratch


def _plan(files: list[Path], options: LGalaxiesOptions, scratch: Scratch) -> Source:
    if h5py.is_hdf5(files[0]):
        raise SfhdaskError(
            f"{files[0]} is HDF5. The public L-Galaxies HDF5 writer drops galaxies and leaves tree "
            "links unset, so ingest the run's binary files."
        )
    kinds = {is_tree_file(file): file for file in files}
    if len(kinds) > 1:
        raise SfhdaskError(
            f"{kinds[True]} is a tree file and {kinds[False]} is not. Give either the tree files "
            "or the snapshot files of a run, and nothing else."
        )
    plan = plan_trees if True in kinds else plan_snapshots
    return plan(files, options, simulation_for(options))


READER = Reader(
    "L-Galaxies binary tree or snapshot files, 2015 or 2020 model.",
    LGalaxiesOptions,
    _plan,
    pattern=r".*_(galtree|z-?[0-9.]+)_[0-9]+",
    side_files=(*LAYOUT_FILES, BINS_FILE),
)
