"""Colours, dashes and markers."""

from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex

# Okabe and Ito's colours, without the yellow that vanishes on white.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
BLUE, RED, BLACK = *COLOURS[:2], COLOURS[-1]
GREY, SHADE = "#555555", "#D4D4D4"
DASHES = "-", "--", ":", "-."
MARKERS = "o", "s", "^", "D", "v"

_ORDERED = LinearSegmentedColormap.from_list("ordered", ["#3B0F70", BLUE, "#3FB68B", "#E69F00"])


def line_style(index: int) -> dict[str, Any]:
    """Neighbours differ in their dashes, so that a line which repeats another does not hide it."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


def marker_style(index: int) -> dict[str, Any]:
    """Every other marker is hollow and larger, for the same reason."""
    shape = {"fillstyle": "none", "markersize": 6} if index % 2 else {}
    return line_style(index) | {"marker": MARKERS[index % len(MARKERS)]} | shape


def ordered_colours(count: int) -> list[str]:
    """From dark to light, for redshifts, bins and families."""
    return [to_hex(rgba) for rgba in _ORDERED(np.linspace(0, 1, count) if count > 1 else [1 / 3])]


def spread_out(count: int, most: int) -> np.ndarray:
    """At most so many positions, with both ends among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
