"""When a lognormal's parameters mean something. Fits and mixtures both go by this."""

from typing import Any

# Beyond these, in Gyr, a history sees only one tail of its fit, whose parameters run wild.
EARLIEST_PEAK, LATEST_PEAK = 0.1, 30.0


def has_meaningful_parameters(t_peak: Any) -> Any:
    """False for galaxies without a fit, and where the peak is absurdly early or late."""
    return (t_peak > EARLIEST_PEAK) & (t_peak < LATEST_PEAK)
