"""The history models that come with sfhdask, beside the lognormal."""

from dataclasses import replace

import numpy as np
from scipy.special import lambertw

from sfhdask.histories.landmarks import Landmarks
from sfhdask.histories.models import HistoryModel
from sfhdask.histories.quadrature import Quadrature
from sfhdask.histories.search import Curves
from sfhdask.kernels.solver import POWER_LAW

# x exp(-x) has half its peak value at these x.
_DELAYED_RISE, _DELAYED_FALL = -lambertw(-0.5 * np.exp(-1), [0, -1]).real


def _delayed_sfr(t: np.ndarray, t0: np.ndarray, tau: np.ndarray) -> np.ndarray:
    x = np.maximum(t - t0, 0) / tau
    return x * np.exp(-x)


def _delayed_formed(t: np.ndarray, t0: np.ndarray, tau: np.ndarray) -> np.ndarray:
    x = np.maximum(t - t0, 0) * (1 / tau)
    # The series avoids the cancellation in the closed form, which float32 cannot afford.
    series = x * x * (1 / 2 - x * (1 / 3 - x * (1 / 8 - x * (1 / 30 - x * (1 / 144)))))
    return tau * np.where(x < 0.2, series, 1 - (1 + x) * np.exp(-x))


def _delayed_landmarks(t0: np.ndarray, tau: np.ndarray) -> Landmarks:
    return t0 + tau, t0 + _DELAYED_RISE * tau, t0 + _DELAYED_FALL * tau


DELAYED_EXPONENTIAL = HistoryModel(
    "delayed_exponential",
    _delayed_sfr,
    bounds=lambda final_time: {"t0": (0, final_time), "tau": (0.01, 100)},
    formed=_delayed_formed,
    landmarks=_delayed_landmarks,
    units={"t0": "Gyr", "tau": "Gyr"},
)


def _double_power_law_sfr(
    t: np.ndarray, tau: np.ndarray, alpha: np.ndarray, beta: np.ndarray
) -> np.ndarray:
    x = np.log(t) - np.log(tau)
    return 1 / (np.exp(alpha * x) + np.exp(-beta * x))


def _double_power_law_landmarks(tau: np.ndarray, alpha: np.ndarray, beta: np.ndarray) -> Landmarks:
    peak = np.log(beta / alpha) / (alpha + beta)
    level = np.log(2 * (np.exp(alpha * peak) + np.exp(-beta * peak)))
    # Newton's method from the asymptotes, which cannot overshoot since -ln(rate) is convex.
    x = np.stack([-level / beta, level / alpha])
    for _ in range(5):
        falling, rising = np.exp(alpha * x), np.exp(-beta * x)
        both = falling + rising
        x -= (np.log(both) - level) * both / (alpha * falling - beta * rising)
    return tau * np.exp(peak), tau * np.exp(x[0]), tau * np.exp(x[1])


class _DoublePowerLaw(HistoryModel):
    def curves(self, time: np.ndarray) -> Curves:
        """Those that ``kernels.solver_power_law`` computes, in place of the tape's."""
        traced, quadrature = super().curves(time), Quadrature.integrating(time)
        table = np.vstack([quadrature.table, np.log(quadrature.nodes)], dtype=np.float32)
        return replace(traced, shape=POWER_LAW, table=table, tape=traced.tape[:0])


DOUBLE_POWER_LAW = _DoublePowerLaw(
    "double_power_law",
    _double_power_law_sfr,
    bounds=lambda final_time: {
        "tau": (final_time / 100, 2 * final_time),
        "alpha": (0.1, 50),
        "beta": (0.1, 50),
    },
    landmarks=_double_power_law_landmarks,
    units={"tau": "Gyr"},
)
