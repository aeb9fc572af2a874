"""A model's predictions, each beside the same quantity measured directly from the catalogue."""

from sfhdask.distribution.predictions.predicting import predict
from sfhdask.distribution.predictions.schema import PREDICTIONS

__all__ = ["PREDICTIONS", "predict"]
