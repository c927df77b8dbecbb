"""The child process of a trial. It holds one `Worker`."""

import faulthandler
import os
import pickle
from collections.abc import Callable
from contextlib import suppress

from depute.choose.trial.protocol import TrialError
from depute.choose.trial.worker import Worker
from depute.choose.workload import Workload
from depute.errors import DelegateError, PrepareError
from depute.ops.registry import operators
from depute.runtime.delegation.availability import why_unavailable
from depute.system import child

_worker: Worker


def serve() -> None:
    child.serve(as_trial_error)
    faulthandler.dump_traceback_later(5, exit=True)
    with suppress(Exception):
        _worker.close()
    os._exit(0)  # a delegate's threads must not keep the process


def set_up(workload: Workload, threads: int, pickled_ops: bytes) -> None:
    global _worker
    if custom_ops := pickle.loads(pickled_ops):
        operators().update(custom_ops)
    _worker = Worker(workload, threads, child.report_stage)


def call(method: Callable[..., object], pickled_arguments: bytes) -> object:
    try:
        args, kwargs = pickle.loads(pickled_arguments)
        return method(_worker, *args, **kwargs)
    except Exception as error:
        raise as_trial_error(error, method) from None


def as_trial_error(error: Exception, method: object = None) -> TrialError:
    if isinstance(error, TrialError):
        return error
    if method in (Worker.create, Worker.describe):
        return TrialError("unavailable", f"it is not available: {why_unavailable(error)}")
    if isinstance(error, DelegateError) and error.__cause__:
        return TrialError("failed", str(error))
    kind = "" if isinstance(error, PrepareError) else f"{type(error).__name__}: "
    return TrialError("failed", f"it failed: {kind}{error}")
