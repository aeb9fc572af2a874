"""The other history models against a curve_fit loop, on real histories and one core."""

import warnings

import numpy as np
from scipy.optimize import curve_fit

import sfhdask
from benchmarks.real import formed_share, real_histories, resampled
from benchmarks.timing import best_time, one_core, print_table
from sfhdask.histories.builtin_models import DELAYED_EXPONENTIAL, DOUBLE_POWER_LAW
from sfhdask.histories.quadrature import Quadrature

GAMMA = sfhdask.HistoryModel(
    "a user's t^k exp(-t/tau)",
    lambda t, k, tau: t**k * np.exp(-t / tau),
    bounds={"k": (0, 12), "tau": (0.05, 100)},
)
STARTS = {DELAYED_EXPONENTIAL: [1, 3], DOUBLE_POWER_LAW: [5, 2, 2], GAMMA: [2, 2]}


def with_curve_fit(histories, model, bounded):
    """The same quadrature, from one sensible start. Without bounds SciPy has a faster method."""
    time, costs = histories.time.to_numpy(), []
    quadrature = Quadrature.integrating(time)
    limits = model.bounds(time[-1]) if callable(model.bounds) else model.bounds
    bounds = np.array([(0, np.inf), *limits.values()]).T if bounded else (-np.inf, np.inf)

    def curve(time, amplitude, *values):
        if model.formed:
            formed = model.formed(time, *values)
        else:
            formed = quadrature(model.sfr(quadrature.nodes, *values))
        return amplitude * formed / max(formed[-1], 1e-300)

    for share in formed_share(histories).to_numpy():
        try:
            fit, _ = curve_fit(curve, time, share, [1, *STARTS[model]], bounds=bounds)
            costs.append(np.sum((curve(time, *fit) - share) ** 2))
        except RuntimeError:
            costs.append(np.inf)
    return np.array(costs)


def compare(model):
    small, large = real_histories(), resampled(100_000)
    few = small.isel(galaxy=slice(0, None, 3))
    bounded_seconds, peer_d2 = best_time(lambda: with_curve_fit(small, model, True), repeats=1)
    free_seconds, free_d2 = best_time(lambda: with_curve_fit(few, model, False), repeats=1)
    d2 = sfhdask.fit_model(small, model).d2.to_numpy()
    rate = large.sizes["galaxy"] / best_time(lambda: sfhdask.fit_model(large, model))[0]
    lognormal_rate = large.sizes["galaxy"] / best_time(lambda: sfhdask.fit_lognormal(large))[0]
    return [
        model.name,
        f"{rate:,.0f}",
        f"{lognormal_rate / rate:.1f}x",
        f"{rate * bounded_seconds / len(peer_d2):,.0f}x",
        f"{rate * free_seconds / len(free_d2):,.0f}x",
        f"{np.mean(d2 <= 1.01 * peer_d2 + 1e-6):.1%}",
    ]


def main():
    warnings.simplefilter("ignore")  # curve_fit cannot estimate some covariances
    with one_core():
        rows = [compare(model) for model in STARTS]
    print_table(
        [
            "Model",
            "Galaxies/s",
            "Cost over the lognormal's",
            "Against `curve_fit`",
            "Against it without bounds",
            "As good as it",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
