"""From files to answers: what `depute run` does."""

from depute.predict.inputs import Settings
from depute.predict.run import Prediction, predict

__all__ = ["Prediction", "Settings", "predict"]
