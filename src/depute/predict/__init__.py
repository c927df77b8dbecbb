"""From files to answers: what `depute run` does."""

from depute.predict.batch import predict
from depute.predict.feeds import groups
from depute.predict.inputs import Settings
from depute.predict.run import Predictor, Run
from depute.predict.saving import Failure

__all__ = ["Failure", "Predictor", "Run", "Settings", "groups", "predict"]
