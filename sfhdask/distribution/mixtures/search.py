"""Seeded restarts, raced on growing samples of a bin so that only the best see all its rows."""

from dataclasses import replace

import numpy as np

from sfhdask.distribution.mixtures.em import Rule, Runs, lanes, pack

_HEATS, _HEAT_ROWS, _HEAT_STEPS = 4, 2**11, 11
_STARTS_PER_SURVIVOR = 4
_ROUND_ROWS, _ROUND_STEPS, _FINALISTS = (2**14, 2**17, 2**20), 5, 6
_TOLERANCE, _MOST_STEPS = 5e-5, 90
_SAME_OPTIMUM = 2e-4  # in log-likelihood a row
_SEED_ROWS = 256
_SCOUTED = 6  # a count is scouted with one in so many of its starts
_LEAST_SCOUTED_ROWS = 512  # with fewer, a rare start can gain too much
_HIDDEN_GAIN = 0.1  # in log-likelihood a row


class MixtureSearch:
    """Heats on separate small samples, then rounds on larger ones for the heats' winners.

    One small sample would not do, since its noise hides some of the whole bin's optima.
    """

    def __init__(self, rows: np.ndarray, scale: np.ndarray, rule: Rule, seed: int) -> None:
        """``scale`` is the width of each of the rows' coordinates in its own units."""
        self._scale, self._seed = scale, seed
        self._rule = replace(rule, tolerance=_TOLERANCE, accelerate=True)
        random, n_rows = np.random.default_rng(seed), rows.shape[1]
        sizes = [size for size in _ROUND_ROWS if 2 * size < n_rows]
        self._heats, self._rounds, self._sees_every_row = [rows], [], not sizes
        if n_rows > _HEAT_ROWS:
            self._heats = [sample_of(rows, _HEAT_ROWS, random) for _ in range(_HEATS)]
            self._rounds = [sample_of(rows, size, random) for size in sizes] or [rows]

    def finalists(self, counts: range, restarts: int, price: float) -> dict[int, np.ndarray]:
        """The few best distinct mixtures for each number of components, or none if all collapse.

        A component must gain ``price`` in likelihood a row. Each count is first scouted with a few
        starts, and one that falls well short of another gets no more, and just one finalist.
        """
        if len(counts) == 1 or self._heats[0].shape[1] < _LEAST_SCOUTED_ROWS:
            return {count: self._race(count, restarts, [], -np.inf).mixtures for count in counts}
        scouted = {count: self._scout(count, -(-restarts // _SCOUTED)) for count in counts}
        scores = {count: _best(runs) - count * price for count, runs in scouted.items()}
        ranked = sorted(counts, key=lambda count: -scores[count])
        lead, found = scores[ranked[0]], {}
        slack = price + _noise((self._rounds or self._heats)[0])
        for count in ranked:
            # What the other starts may add. More components have more optima for them to find.
            runs, reach = scouted[count][:1], slack + _HIDDEN_GAIN * (count > ranked[0])
            if count > 1 and not -np.inf < scores[count] < lead - reach:
                runs = self._race(count, restarts, [scouted[count]], lead + count * price)
                lead = max(lead, self._judged(runs) - count * price)
            found[count] = runs.mixtures
        return found

    def _scout(self, count: int, restarts: int) -> Runs:
        """One heat, with likelihoods on the first round's rows."""
        random = np.random.default_rng([self._seed, count, _SCOUTED])
        runs = self._heat(self._heats[0], count, restarts if count > 1 else 1, random)
        return self._run(runs.mixtures, self._rounds[0], _ROUND_STEPS) if self._rounds else runs

    def _judged(self, runs: Runs) -> float:
        """The leader's likelihood on the first round's rows."""
        return _best(self._run(runs.mixtures[:1], self._rounds[0], 1) if self._rounds[1:] else runs)

    def _race(self, count: int, restarts: int, scouted: list[Runs], to_beat: float) -> Runs:
        """All the starts. If they fall well short of ``to_beat``, only the leader is kept."""
        random = np.random.default_rng([self._seed, count])
        if count == 1:
            return Runs.starting_at(_starts(self._heats[0], 1, 1, self._scale, random))
        # A small bin has many more optima, and each start costs little.
        each = -(-restarts // _HEATS) if self._rounds else 2 * restarts
        heats = [self._heat(rows, count, each, random) for rows in self._heats]
        runs = Runs.joined(heats + scouted)
        for rows in self._rounds:
            runs = self._run(runs.mixtures, rows, _ROUND_STEPS)
            if rows is self._rounds[0] and _best(runs) + _noise(rows) < to_beat:
                return runs[:1]
            runs = self._run(runs.mixtures[:_FINALISTS], rows)
        if self._sees_every_row:
            return runs[np.argsort(-runs.likelihoods, kind="stable")[:1]]
        return runs

    def _heat(
        self, rows: np.ndarray, count: int, restarts: int, random: np.random.Generator
    ) -> Runs:
        leaders = self._run(_starts(rows, count, restarts, self._scale, random), rows, _HEAT_STEPS)
        return self._run(leaders.mixtures[: -(-restarts // _STARTS_PER_SURVIVOR)], rows)

    def _run(self, starts: np.ndarray, rows: np.ndarray, steps: int | None = None) -> Runs:
        """Take a few steps or converge, and rank the runs still in the race, each optimum once."""
        rule = replace(self._rule, most_steps=steps or _MOST_STEPS)
        runs = Runs.starting_at(starts).finish(rows, rule)
        likelihoods = runs.likelihoods
        order = np.argsort(-likelihoods, kind="stable")[: np.isfinite(likelihoods).sum()]
        ranked = likelihoods[order]
        keep = ranked >= ranked[:1] - (np.inf if steps else _noise(rows))
        keep[1:] &= ranked[:-1] - ranked[1:] > _SAME_OPTIMUM
        return runs[order[keep]]


def _best(runs: Runs) -> float:
    return runs.likelihoods.max(initial=-np.inf)


def _noise(rows: np.ndarray) -> float:
    """A lead in likelihood a row on this sample that the whole bin would not overturn."""
    return rows.shape[1] ** -0.5


def thinned(rows: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """At most ``size`` rows: one drawn from each of that many equal stretches."""
    if size >= rows.shape[1]:
        return rows
    bounds = np.arange(size + 1) * rows.shape[1] // size
    return rows.take(bounds[:-1] + (random.random(size) * np.diff(bounds)).astype(int), axis=1)


def sample_of(rows: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    sample = lanes(len(rows), size)
    sample[:] = thinned(rows, size, random)
    return sample


def _starts(
    rows: np.ndarray, count: int, restarts: int, scale: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Narrow components on k-means++ seeds, so that the first E step is nearly a partition.

    They take turns to be round in the properties' own units, round in standardised ones, and
    shaped like the bin.
    """
    few = thinned(rows, _SEED_ROWS, random).astype(np.float64)
    weights, points = few[0], few[1:]
    even, own = np.ones(len(scale)), scale.min() ** 2 / scale**2
    widths = np.array([own / own.mean(), even, even])[np.arange(restarts) % 3]
    widths = np.maximum(widths, 1e-4)  # for properties in wildly different units
    means = np.empty((restarts, count, len(points)))
    distances, squares = np.ones((restarts, len(weights))), (1 / widths) @ points**2
    for k in range(count):
        chances = np.cumsum(distances * weights, axis=1)
        chosen = (chances >= random.random((restarts, 1)) * chances[:, -1:]).argmax(axis=1)
        means[:, k] = points.T[chosen]
        if k + 1 < count:
            own = squares[np.arange(restarts), chosen, None]
            from_new = np.maximum(squares + own - (2 * means[:, k] / widths) @ points, 0)
            distances = np.minimum(distances, from_new) if k else from_new
    covariances = 0.1 * widths[:, None, :, None] * np.eye(len(points))
    covariances[2::3] = 0.3 * np.cov(points) + 1e-4 * np.eye(len(points))
    return pack(np.full((restarts, count), 1 / count), means, covariances)
