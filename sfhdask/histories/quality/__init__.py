"""How well the lognormal and the PCA approximate histories (Cohn 2018, section 3.3)."""

from sfhdask.histories.quality.analysis import fit_quality

__all__ = ["fit_quality"]
