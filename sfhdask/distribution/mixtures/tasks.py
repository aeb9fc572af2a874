"""Share the bins out: several to a task where they fit in one, and otherwise in pieces."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfhdask.compute.passes import Passes, together
from sfhdask.compute.reduction import Reduction, add
from sfhdask.distribution.mixtures.em import Rule, Runs, statistics
from sfhdask.distribution.mixtures.frame import Frame, Summary
from sfhdask.distribution.mixtures.grouping import Filed
from sfhdask.distribution.mixtures.one_bin import Bin, fit_bin
from sfhdask.distribution.mixtures.search import thinned
from sfhdask.distribution.mixtures.settings import Settings
from sfhdask.store.digest import digest
from sfhdask.store.pieces import Columns
from sfhdask.store.scratch import Scratch

TASK_VALUES = 2**25
"""A bin of more float32 values than this is iterated across the cluster, in pieces of a quarter."""
_BATCH_ROWS = 2**19
_LEAST_ROWS = 2**16  # a smaller bin costs about as much, in restarts

Fits = Columns
"""For each bin, under its index, an array that holds one structured record of its variables."""


def fit_bins(filed: Filed, bins: list[Bin], settings: Settings) -> Passes[Fits]:
    """Fit every bin that has rows, or load its fit from the scratch folder."""
    counts = np.bincount(filed.blocks["bin"], filed.blocks["rows"])
    large = [which for which in bins if counts[which.index] * filed.width > TASK_VALUES]
    small = [which for which in bins if counts[which.index] * filed.width <= TASK_VALUES]
    costs = np.maximum([counts[which.index] for which in small], _LEAST_ROWS)
    # A batch is read as one range of each file, so it must not reach across a large bin.
    before = np.searchsorted([which.index for which in large], [which.index for which in small])
    labels = (np.cumsum(costs) - costs) // _BATCH_ROWS + before
    batches = [[small[i] for i in np.flatnonzero(labels == label)] for label in np.unique(labels)]

    def in_batches() -> Passes[Fits]:
        fit = Reduction(functools.partial(_fit_batch, settings), add, name="fit-mixtures")
        return (yield fit.over_items([Batch.of(filed, b) for b in batches])) if batches else {}

    spread = {w.index: _fit_spread(Batch.of(filed, [w]), settings) for w in large}
    parts = yield from together({-1: in_batches(), **spread})
    return {index: fit for part in parts.values() for index, fit in part.items()}


@dataclass(frozen=True)
class Batch:
    """HaloBins that follow one another, with their rows."""

    filed: Filed
    bins: list[Bin]

    @classmethod
    def of(cls, filed: Filed, bins: list[Bin]) -> Batch:
        span = np.searchsorted(filed.blocks["bin"], [bins[0].index, bins[-1].index + 1])
        return cls(filed[slice(*span)], bins)

    @property
    def name(self) -> str:
        choices = (part for which in self.bins for part in (which.start, which.is_example))
        return digest([self.filed.blocks, *choices])

    def load(self) -> Fits | None:
        return self.filed.scratch.load(self.name)

    def save(self, fits: dict[int, dict[str, Any]]) -> Fits:
        records = {str(index): _as_record(fit) for index, fit in fits.items()}
        self.filed.scratch.save(self.name, records)
        return records


def _as_record(fit: dict[str, Any]) -> np.ndarray:
    arrays = {name: np.asarray(value) for name, value in fit.items()}
    return np.array([tuple(arrays.values())], [(n, a.dtype, a.shape) for n, a in arrays.items()])


def _fit_batch(settings: Settings, batch: Batch) -> Fits:
    if (fits := batch.load()) is not None:
        return fits
    rows = batch.filed.read()
    fitting = {w.index: fit_bin(InMemory(rows.pop(w.index)), w, settings) for w in batch.bins}
    return batch.save(_at_once(together(fitting)))


def _fit_spread(batch: Batch, settings: Settings) -> Passes[Fits]:
    if (fits := batch.load()) is not None:
        return fits
    (which,) = batch.bins
    rows = Spread(Stretch.cut(batch.filed), batch.filed.scratch, batch.name, settings.seed)
    return batch.save({which.index: (yield from fit_bin(rows, which, settings))})


def _at_once(passes: Passes[Any]) -> Any:
    try:
        next(passes)
    except StopIteration as end:
        return end.value
    raise AssertionError("rows in memory need no pass")


def _ready(value: Any) -> Passes[Any]:
    yield from ()
    return value


class InMemory:
    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows
        self._framed: np.ndarray | None = None

    def summary(self) -> Passes[Summary]:
        return _ready(Summary.of(self._rows))

    def on_sample(self, name: str, function: Callable[[np.ndarray], Columns]) -> Passes[Columns]:
        return _ready(function(self._rows))

    def run(self, starts: np.ndarray, frame: Frame, rule: Rule) -> Passes[Runs]:
        if self._framed is None:
            self._framed = frame.rows(self._rows)
        return _ready(Runs.starting_at(starts).finish(self._framed, rule))


@dataclass(frozen=True)
class Stretch:
    """A fixed stretch of a bin's rows, so that sums over it do not depend on the chunking."""

    number: int
    filed: Filed
    span: slice

    @classmethod
    def cut(cls, filed: Filed) -> list[Stretch]:
        length, pieces = TASK_VALUES // filed.width // 4, []
        bounds = np.cumsum([0, *filed.blocks["rows"]], dtype=np.int64)
        for number, start in enumerate(range(0, bounds[-1], length)):
            first = np.searchsorted(bounds, start, side="right") - 1
            stop, skipped = np.searchsorted(bounds, start + length), start - bounds[first]
            pieces.append(cls(number, filed[first:stop], slice(skipped, skipped + length)))
        return pieces

    def read(self) -> np.ndarray:
        (rows,) = self.filed.read().values()
        return rows[:, self.span]


@dataclass(frozen=True)
class Spread:
    """A bin whose every step is a pass over its pieces, saved so that a rerun goes on from it."""

    pieces: list[Stretch]
    scratch: Scratch
    name: str
    seed: int

    def summary(self) -> Passes[Summary]:
        return (yield Reduction(_summarise, add, name="summarise-bin").over_items(self.pieces))

    def on_sample(self, name: str, function: Callable[[np.ndarray], Columns]) -> Passes[Columns]:
        name = digest([self.name, name])
        if (answer := self.scratch.load(name)) is None:
            draw = functools.partial(draw_from, self.seed, 2 / len(self.pieces))
            sample = Reduction(draw, side_by_side, function, name="sample-bin")
            answer = yield sample.over_items(self.pieces)
            self.scratch.save(name, answer)
        return answer

    def run(self, starts: np.ndarray, frame: Frame, rule: Rule) -> Passes[Runs]:
        name = digest([self.name, starts, rule.as_array()])
        saved = self.scratch.load(name)
        runs = Runs.starting_at(starts) if saved is None else Runs(**saved)
        while len(runs.running):
            sums = functools.partial(_statistics, runs.mixtures[runs.running], frame, self.name)
            summed, likelihoods = yield Reduction(sums, add, name="em-step").over_items(self.pieces)
            runs.advance(summed, likelihoods, rule)
            self.scratch.save(name, vars(runs))
        return runs


def _summarise(piece: Stretch) -> Summary:
    return Summary.of(piece.read())


def draw_from(seed: int, share: float, piece: Stretch) -> np.ndarray:
    rows = piece.read()
    size = int(np.ceil(share * rows.shape[1]))
    return thinned(rows, size, np.random.default_rng([seed, piece.number]))


def side_by_side(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.hstack([first, second])


def _statistics(
    mixtures: np.ndarray, frame: Frame, name: str, piece: Stretch
) -> tuple[np.ndarray, np.ndarray]:
    """Gathering and framing the rows costs several steps, so the first step saves them."""
    scratch, name = piece.filed.scratch, f"{name}-framed-{piece.number}"
    values = scratch.mapped(name)
    if values is None:
        values = frame.rows(piece.read())
        scratch.save_for_mapping(name, values)
    return statistics(mixtures, values.view(np.float32).reshape(frame.size + 1, -1))
