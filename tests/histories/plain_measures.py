"""The measures of histories in vectorised NumPy and float64, as one would write them by hand."""

import numpy as np


def plain_measures(sfr, time, dt, hubble_time, stellar_mass=None):
    with np.errstate(all="ignore"):
        mass = sfr * (dt * 1e9)
        formed = mass.cumsum(axis=1)
        found = {"formed_mass": formed[:, -1]}
        rows = np.arange(len(sfr))
        for percent in 10, 50, 90:
            goal = formed[:, -1] * percent / 100
            step = (formed >= goal[:, None]).argmax(axis=1)
            late = (formed[rows, step] - goal) / mass[rows, step]
            found[f"t{percent}"] = time[step] - dt[step] * late
        found["mass_weighted_age"] = time[-1] - mass @ (time - dt / 2) / formed[:, -1]
        for name, window in {"sfr_10myr": 0.01, "sfr_100myr": 0.1, "sfr_1gyr": 1}.items():
            overlap = (time - np.maximum(time - dt, time[-1] - window)).clip(0)
            found[name] = sfr @ overlap / window if window >= dt[-1] else np.full(len(sfr), np.nan)
        ssfr = sfr / (0.57 * formed if stellar_mass is None else stellar_mass)
        found["ssfr"] = np.where(np.isinf(ssfr[:, -1]), np.nan, ssfr[:, -1])
        found |= _quenching(ssfr * (hubble_time * 1e9), mass, time, dt)
        residual, weight = residuals(sfr, time, dt)
        count = (weight > 0).sum(axis=1)
        variance = (weight * residual**2).sum(axis=1) / weight.sum(axis=1) * count / (count - 3)
        return found | {"burstiness": np.where(count >= 6, np.sqrt(variance), np.nan)}


def _latest(mask):
    """At each step, the latest step so far at which the mask holds, or -1."""
    return np.maximum.accumulate(np.where(mask, np.arange(mask.shape[1]), -1), axis=1)


def _previous(steps):
    return np.pad(steps[:, :-1], [(0, 0), (1, 0)], constant_values=-1)


def _quenching(growth, mass, time, dt):
    active, high, low = growth > 1 / 3, growth > 1, growth < 1 / 20
    last_active, last_high, last_low = _latest(active), _latest(high), _latest(low)
    falls = active[:, :-1] & ~active[:, 1:]
    has_quenched = falls.any(axis=1) & ~active[:, -1]
    arrival = _latest(low & (last_high > _previous(last_low)))[:, -1]
    departure = last_high[np.arange(len(mass)), arrival]
    active_before = _previous(last_active)
    returns = active & (active_before >= 0) & (last_low > active_before)
    is_revived = _latest(returns) > _latest(~active)
    return {
        "is_quiescent": ~active[:, -1],
        "t_quench_first": np.where(falls.any(axis=1), time[falls.argmax(axis=1)], np.nan),
        "t_quench_last": np.where(has_quenched, time[last_active[:, -1]], np.nan),
        "quenching_duration": np.where(arrival < 0, np.nan, (time - dt)[arrival] - time[departure]),
        "n_rejuvenations": returns.sum(axis=1),
        "rejuvenated_mass": (mass * is_revived).sum(axis=1),
    }


def residuals(sfr, time, dt):
    """log10 SFR less its parabola in ln t, and each step's weight, which is 0 in a pause."""
    counts = sfr > 1e-3 * (sfr @ dt / dt.sum())[:, None]
    weight, y = counts * dt, np.log10(np.where(counts, sfr, 1))
    x = np.log((time - dt / 2) / time[-1])
    powers = np.vander(x, 3)
    normal = weight @ (powers[:, :, None] * powers[:, None]).reshape(len(x), 9)
    normal = np.where(counts.sum(axis=1)[:, None] < 3, np.eye(3).ravel(), normal).reshape(-1, 3, 3)
    fit = np.linalg.solve(normal, ((weight * y) @ powers)[..., None])[..., 0]
    return y - fit @ powers.T, weight
