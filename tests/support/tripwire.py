"""A delegate that goes wrong in the middle of a language model's run, when it is told to."""

import numpy as np

import depute


class Tripwire(depute.Delegate):
    """It takes the LOGISTIC nodes. `arm` makes a later run of one raise, or give a value."""

    name = "tripwire"

    def __init__(self):
        self.arm(None, -1)

    def arm(self, fault, after):
        self.fault, self.left = fault, after

    def refusal(self, node):
        return None if node.op == "LOGISTIC" else "not a LOGISTIC"

    def prepare(self, partition, inputs, outputs):
        def run():
            outputs[0][...] = 1 / (1 + np.exp(-inputs[0]))
            self.left -= 1
            if self.left == -1:
                if isinstance(self.fault, BaseException):
                    raise self.fault
                outputs[0][...] = self.fault

        return run
