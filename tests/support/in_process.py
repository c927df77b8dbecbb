import pickle

import cloudpickle

from depute.choose.trial.child import LocalTrial
from depute.choose.trial.serve import as_trial_error
from depute.choose.trial.worker import Worker


class InProcess(LocalTrial):
    """Spares a test the second that a child takes to start."""

    def __init__(self, workload, candidate, timeout, on_stage):
        self._candidate, self.worker = candidate, Worker(workload, candidate.threads, on_stage)

    def _submit(self, extra_seconds, method, *arguments):
        def result():
            try:
                answer = method(self.worker, *pickle.loads(cloudpickle.dumps(arguments)))
            except Exception as error:
                raise as_trial_error(error, method) from error
            return pickle.loads(pickle.dumps(answer))

        return result

    def close(self):
        self.worker.close()
