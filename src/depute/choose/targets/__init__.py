"""Predicts, with no device and without LiteRT, what Google's delegates would take in an app."""

from depute.choose.results import Advice
from depute.choose.targets.advice import Share, advise
from depute.choose.targets.catalog import DEFAULT_API_LEVEL, LITERT_VERSION, PLATFORMS, TARGETS
from depute.choose.targets.prediction import Prediction, predict

__all__ = [
    "DEFAULT_API_LEVEL",
    "LITERT_VERSION",
    "PLATFORMS",
    "TARGETS",
    "Advice",
    "Prediction",
    "Share",
    "advise",
    "predict",
]
