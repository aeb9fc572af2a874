"""Arrays and dataframes as a table. Their blocks are spilled, so no task graph carries them."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dask
import numpy as np
import pandas as pd
import pyarrow as pa

from sfhdask.compute.passes import compute
from sfhdask.compute.reduction import Chunk, Reduction, add
from sfhdask.errors import SfhdaskError
from sfhdask.sources.tables.table import Column, Table, as_kind, row_parts
from sfhdask.store.pieces import Columns, Piece, read_piece
from sfhdask.store.scratch import Scratch


class SpilledTable(Table):
    """``axes`` hold a value for each time step, and not for each galaxy."""

    def __init__(
        self, label: str, pieces: Sequence[Piece], axes: Columns, units: Mapping[str, str]
    ) -> None:
        self.path, self._pieces, self._axes = label, [p for p in pieces if p[2]], axes
        if not self._pieces:
            raise SfhdaskError(f"There are no galaxies in {label}. Give at least one row.")
        first = read_piece(self._pieces[0], slice(1)) | axes
        self.columns = [Column(n, v.dtype, v.shape[1:], units.get(n)) for n, v in first.items()]

    def parts(self, used: Sequence[Column]) -> list[range]:
        return [range(index, index + 1) for index in range(len(self._pieces))]

    def batches(self, part: range, kinds: Mapping[Column, type]) -> Iterator[dict[Column, Any]]:
        piece, names = self._pieces[part.start], [column.name for column in kinds]
        for rows in row_parts(piece[2], list(kinds)):
            block = read_piece(piece, slice(rows.start, rows.stop), names) | self._axes
            yield {column: block[column.name] for column in kinds}


def spill_arrays(arrays: Columns, scratch: Scratch) -> list[Piece]:
    """NumPy or Dask arrays, galaxies first."""
    if any(map(dask.is_dask_collection, arrays.values())):
        spill = Reduction(functools.partial(_spill_chunk, scratch), add, name="spill")
        return compute(spill.over_galaxies(arrays))
    columns = [Column(name, values.dtype, values.shape[1:]) for name, values in arrays.items()]
    with scratch.spill("given") as file:
        return [
            file.write({name: values[rows.start : rows.stop] for name, values in arrays.items()})
            for rows in row_parts(len(next(iter(arrays.values()))), columns)
        ]


def spill_frame(frame: Any, scratch: Scratch) -> list[Piece]:
    """A pandas or Dask dataframe."""
    if isinstance(frame, pd.DataFrame):
        return spill_arrays(_as_arrays(frame), scratch)
    numbered = [dask.delayed((index, part)) for index, part in enumerate(frame.to_delayed())]
    spill = Reduction(functools.partial(_spill_partition, scratch), add, name="spill")
    return compute(spill.over_items(numbered))


def _spill_chunk(scratch: Scratch, chunk: Chunk) -> list[Piece]:
    if not len(chunk.rows):
        return []
    with scratch.spill(f"given-{chunk.rows[0]}") as file:
        return [file.write(chunk)]


def _spill_partition(scratch: Scratch, numbered: tuple[int, pd.DataFrame]) -> list[Piece]:
    if numbered[1].empty:
        return []
    with scratch.spill(f"given-{numbered[0]}") as file:
        return [file.write(_as_arrays(numbered[1]))]


def _as_arrays(frame: pd.DataFrame) -> Columns:
    arrays = {}
    for name, series in frame.items():
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
            arrays[str(name)] = series.to_numpy()
            continue
        try:
            cells = pa.array(series)
        except pa.ArrowException as error:
            raise SfhdaskError(f"The column {name} mixes types ({error}). Give it one.") from None
        is_nested = pa.types.is_nested(cells.type)
        values = as_kind(cells, float, f"The column {name}") if is_nested else np.asarray(cells)
        arrays[str(name)] = values
    return arrays
