"""EM on one bin that is too large for a task, so that each step is a tree reduction.

    python -m benchmarks.large_bin [ROWS] [--folder DIR]

All on one core. The published 50e6 rows take 2.5 GB in the folder and 3 GB of memory.
"""

import argparse
import sys
import tempfile
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from benchmarks.mixtures import skewed_rows
from benchmarks.timing import best_time, one_core, print_table
from sfhdask.compute.passes import finish
from sfhdask.compute.reduction import CHUNK_ROWS, Chunk
from sfhdask.distribution.mixtures.em import Rule, pack
from sfhdask.distribution.mixtures.frame import Frame
from sfhdask.distribution.mixtures.grouping import Filed, file_rows
from sfhdask.distribution.mixtures.tasks import TASK_VALUES, InMemory, Spread, Stretch
from sfhdask.store.scratch import Scratch

COMPONENTS, WIDTH, STEPS = 3, 6, 12
PEER_ROWS, PEER_STEPS = 500_000, 4


def filed_bin(scratch, n_rows):
    """As a fit leaves a bin of mock rows after its pass over the catalogue."""
    random, blocks = np.random.default_rng(0), []
    pool = np.vstack([np.ones(4 * CHUNK_ROWS), skewed_rows(4 * CHUNK_ROWS, random).T], dtype="f4")
    for start in range(0, n_rows, CHUNK_ROWS):
        length = min(CHUNK_ROWS, n_rows - start)
        rows = pool[:, random.integers(pool.shape[1], size=length)]
        blocks.append(file_rows(rows, np.zeros(length, int), Chunk({}, np.array([start])), scratch))
    return Filed.of(scratch, WIDTH, blocks)


def ours(rows, start, frame):
    """Seconds for the first step, which also prepares the rows, and for each later one."""

    def run(steps):
        rule = Rule(0, steps, False, 0, frame.ridge)
        return best_time(lambda: finish(rows.run(frame.enter(start)[None], frame, rule)), 1)

    first, _ = run(0)
    seconds, runs = run(STEPS)
    assert runs.steps[0] == STEPS
    return first, seconds / (STEPS + 1), runs.mixtures[0]


def peer_step(rows, weights, means, covariances):
    def fit(steps):
        given = {"weights_init": weights, "means_init": means}
        given |= {"precisions_init": np.linalg.inv(covariances), "init_params": "random_from_data"}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            GaussianMixture(COMPONENTS, tol=0, max_iter=steps, **given).fit(rows)

    return (
        best_time(lambda: fit(PEER_STEPS + 1), 2)[0] - best_time(lambda: fit(1), 2)[0]
    ) / PEER_STEPS


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=float, default=8e6)
    parser.add_argument("--folder", help="where to keep the rows")
    options = parser.parse_args(arguments)
    n_rows = int(options.rows)
    if n_rows * WIDTH <= TASK_VALUES:
        parser.error(f"a bin of up to {TASK_VALUES // WIDTH:,} rows is fitted in one task")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder, one_core():
        filed = filed_bin(Scratch.create(folder), n_rows)
        spread = Spread(Stretch.cut(filed), filed.scratch, "bin", seed=0)
        frame = Frame.of(finish(spread.summary()), None)
        few = spread.pieces[0].read()[:, :PEER_ROWS].copy()
        points = few[1:].T.astype(float, order="C")
        start = np.full(COMPONENTS, 1 / COMPONENTS), points[:COMPONENTS], np.cov(points.T)[None]
        ours(InMemory(few[:, :1000]), pack(*start), frame)  # which compiles
        *tree, found = ours(spread, pack(*start), frame)
        *whole, expected = ours(InMemory(filed.read()[0]), pack(*start), frame)
        peer = peer_step(points, *start[:2], start[2].repeat(COMPONENTS, 0)) / PEER_ROWS * n_rows
    paths = {
        "tree-reduced": tree,
        "in one task": whole,
        f"scikit-learn, on {PEER_ROWS:,} rows": (peer, peer),
    }
    print_table(
        [f"{n_rows:,} mock rows", "First step, ns a row", "Later steps", "Over one task's"],
        [
            [name, *(f"{s / n_rows * 1e9:.1f}" for s in pair), f"{pair[1] / whole[1]:.2f}x"]
            for name, pair in paths.items()
        ],
    )
    print(f"\nAfter {STEPS} steps our two mixtures differ by {abs(found - expected).max():.0e}.")


if __name__ == "__main__":
    main(sys.argv[1:])
