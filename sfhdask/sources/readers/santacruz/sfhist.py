"""``sfhist`` text: for each galaxy, a line that names it and then a line for each time bin."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from sfhdask.catalog.time_grid import YEARS_PER_GYR
from sfhdask.errors import SfhdaskError
from sfhdask.sources.readers.santacruz.fields import MASS_UNIT
from sfhdask.sources.readers.santacruz.histories import bins_around
from sfhdask.sources.tables.text import (
    PART_BYTES,
    byte_ranges,
    decoded,
    first_lines,
    open_bytes,
    parse,
)
from sfhdask.sources.units import conversion
from sfhdask.store.pieces import Columns

_GALAXY_LINE = re.compile(rb"[\r\n][ \t]*\d+[ \t]+[1-9]\d*[ \t]+\S+[ \t]*[\r\n]")
_SEARCH_BYTES = 2**16


class HistoryFile:
    def __init__(self, path: Path, unit: str | None) -> None:
        self.path = str(path)
        raw = first_lines(self.path)
        words = [line.split() for line in decoded(raw)]
        lines = [i for i, line in enumerate(words) if line and not line[0].startswith("#")]
        try:
            first, second, times = (np.array(words[i], float) for i in lines[:3])
        except ValueError:
            raise self._damaged("it does not begin with three lines of numbers") from None
        self._start = (
            sum(map(len, raw[: lines[2] + 1])) - 1
        )  # the line's end, where a search starts
        self.bins = bins_around(times, self.path)
        if first.tolist() == [len(second), len(times)]:
            self._width = len(second)
            self._summed, self._to_mass = range(self._width), np.asarray(MASS_UNIT, np.float32)
        elif second.tolist() == [len(times)]:
            self._width = len(words[lines[4]]) if len(lines) > 4 else 2
            self._summed, self._to_mass = range(1, 2), self._mass_in_bins(unit)
        else:
            raise self._damaged("the counts in its header do not match its bins")

    def _mass_in_bins(self, unit: str | None) -> np.ndarray:
        if unit is None:
            raise SfhdaskError(
                f"{self.path} does not say whether its histories are masses or rates. Give "
                "--history-unit, such as '1e9 Msun' or 'Msun/yr'."
            )
        is_rate = "yr" in unit
        factor = conversion("The history", unit, "Msun/yr" if is_rate else "Msun", None).factor
        return np.asarray(factor * (self.bins.dt * YEARS_PER_GYR if is_rate else 1), np.float32)

    def parts(self) -> list[range]:
        return byte_ranges(self.path, self._start)

    def read(self, part: range) -> Iterator[Columns]:
        """The galaxies whose first line follows a line end within the part."""
        with open_bytes(self.path) as file:
            file.seek(part.start)
            position, rest = part.start, b""
            while position < part.stop:
                size = min(PART_BYTES, part.stop - position)
                text = bytearray(rest + file.read(max(size - len(rest), 0)))
                while not (following := _GALAXY_LINE.search(text, size)):
                    if not (more := file.read(_SEARCH_BYTES)):
                        break
                    text += more
                end = following.start() if following else len(text)
                first = _GALAXY_LINE.search(text)
                start = 0 if position == self._start else first.start() if first else end
                if start < end and (galaxies := self._parse(memoryview(text)[start:end])):
                    yield galaxies
                if not following:
                    return
                position, rest = position + end, bytes(text[end:])

    def _parse(self, raw: memoryview) -> Columns:
        from sfhdask.kernels.text import squeeze_blanks

        text = np.asarray(squeeze_blanks(raw))
        ends = np.append(np.flatnonzero(text == ord("\n")), len(text))
        starts = np.append(0, ends[:-1] + 1)
        lines, n_bins = np.flatnonzero(ends > starts), len(self.bins.time)
        if not len(lines):
            return {}
        names = []
        for line in lines[:: n_bins + 1]:
            names.append(text[starts[line] : ends[line]].tobytes())
            text[starts[line] : ends[line]] = ord("\n")
        if len(lines) % (n_bins + 1) or not all(map(_names_galaxy, names)):
            good = list(itertools.takewhile(_names_galaxy, names))
            culprit = (good or names)[-1].decode(errors="replace")[:40]
            raise self._damaged(f"the galaxy {culprit!r} does not have {n_bins} lines")
        try:
            table = parse(text, self._width, dict.fromkeys(self._summed, pa.float32()), " ")
            halo, birth, redshift = np.array([name.split() for name in names]).T
            formed = sum(column.to_numpy() for column in table.columns)
            return {
                "halo_index": halo.astype(np.int64),
                "birthhaloid": birth.astype(np.int64),
                "redshift": redshift.astype(np.float64),
                "formed": np.reshape(formed, (-1, n_bins)) * self._to_mass,
            }
        except ValueError as error:
            raise self._damaged(re.sub(r"Row #\d+: ", "", str(error))[:200]) from None

    def _damaged(self, cause: str) -> SfhdaskError:
        return SfhdaskError(
            f"{self.path} is cut short or is not an sfhist file: {cause}. Fetch it again."
        )


def _names_galaxy(line: bytes) -> bool:
    return _GALAXY_LINE.fullmatch(b"\n%b\n" % line) is not None
