"""The usual figures of galaxies, and those of the two papers, drawn from stored results.

Each function takes the opened results of a run, or the one step's result that it draws, and
returns its axes: one, or a flat array of them. ``ax`` is where to draw: an axes for each panel, an
empty figure to lay out, or by default a new pyplot figure. No per-galaxy value is read.
"""

# ruff: noqa: F403
from sfhdask.plot.comparisons import *
from sfhdask.plot.components import *
from sfhdask.plot.distributions import *
from sfhdask.plot.fits import *
from sfhdask.plot.learning import *
from sfhdask.plot.lines import *
from sfhdask.plot.mixtures import *
from sfhdask.plot.populations import *
from sfhdask.plot.predictions import *
from sfhdask.plot.quality import *
from sfhdask.plot.relations import *
from sfhdask.plot.statistics import *
from sfhdask.plot.subfamilies import *
from sfhdask.plot.validation import *
