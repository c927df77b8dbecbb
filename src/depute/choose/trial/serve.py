"""The child process: answers the parent's requests, until it hangs up."""

import faulthandler
import os
import pickle
from contextlib import suppress

from depute.choose.results import Status
from depute.choose.trial.worker import Worker
from depute.errors import DelegateError, PrepareError
from depute.ops.registry import operators
from depute.runtime.delegation.availability import why_unavailable
from depute.system.process import become_child


def serve() -> None:
    requests, answers = become_child()
    workload, threads, custom_ops, deadline = pickle.load(requests)
    if custom_ops:
        operators().update(custom_ops)

    def send(*message: object) -> None:
        answers.write(pickle.dumps(message))
        answers.flush()

    def note(stage: str | None) -> None:
        # If the parent is killed, nobody else would end a hang. This needs no GIL.
        faulthandler.dump_traceback_later(2 * deadline + 5, exit=True)
        send("note", stage)

    worker = Worker(workload, threads, note)
    with suppress(EOFError, BrokenPipeError):
        send("answer", None)
        while True:
            faulthandler.cancel_dump_traceback_later()
            method, arguments = pickle.load(requests)
            note(None)
            try:
                send("answer", getattr(worker, method)(*pickle.loads(arguments)))
            except Exception as error:
                send("failure", failure(method, error))
    faulthandler.dump_traceback_later(5, exit=True)
    with suppress(Exception):
        worker.close()
    os._exit(0)  # a delegate's threads must not keep the process


def failure(method: str, error: Exception) -> tuple[Status, str]:
    cause = error.__cause__ if isinstance(error, DelegateError) else None
    if method in ("create", "describe"):
        return "unavailable", f"it is not available: {why_unavailable(error)}"
    if cause:
        return "failed", str(error)
    kind = "" if isinstance(error, PrepareError) else f"{type(error).__name__}: "
    return "failed", f"it failed: {kind}{error}"
