import pickle

import cloudpickle

from depute.choose.trial.child import TrialError
from depute.choose.trial.serve import failure
from depute.choose.trial.worker import Worker


class InProcess:
    """Spares a test the second that a child takes to start."""

    def __init__(self, workload, threads, deadline, tell):
        self.worker = Worker(workload, threads, tell)

    def ask(self, method, *arguments):
        try:
            answer = getattr(self.worker, method)(*pickle.loads(cloudpickle.dumps(arguments)))
        except Exception as error:
            raise TrialError(*failure(method, error)) from error
        return pickle.loads(pickle.dumps(answer))

    def begin(self, *request):
        self.answer = lambda _: self.ask(*request)

    def close(self):
        self.worker.close()
