"""Predict fit parameters from halos and final properties (Cohn 2018, section 4.3, appendix B)."""

from sfhdask.histories.learning.analysis import learn
from sfhdask.histories.learning.prediction import predict_galaxies, rebuild_fits

__all__ = ["learn", "predict_galaxies", "rebuild_fits"]
