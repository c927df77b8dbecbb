"""A trial on this machine: a `Worker` in a child process."""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import cloudpickle

from depute.choose.candidates import Candidate
from depute.choose.reporting import wording
from depute.choose.results import Report
from depute.choose.timing.latency import Round
from depute.choose.trial import serve
from depute.choose.trial.profile import Profile
from depute.choose.trial.protocol import Trial, TrialError
from depute.choose.trial.worker import Worker
from depute.choose.workload import Workload
from depute.ops.custom import registered
from depute.system.child import Child, ChildCrashed, ChildTimedOut

P = ParamSpec("P")
R = TypeVar("R")

# Loading the user's operators may import any library.
_SECONDS_TO_SET_UP = 120


class LocalTrial(Trial):
    """Any one stage may take `timeout` seconds. `on_stage` is told of each as it begins."""

    def __init__(
        self,
        workload: Workload,
        candidate: Candidate,
        timeout: float,
        on_stage: Callable[[str], None],
    ) -> None:
        self._workload, self._candidate, self._timeout = workload, candidate, timeout
        self._on_stage, self._stage, self._is_set_up = on_stage, "starting", False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = Child(
            serve.__name__, log=self._log, threads=candidate.threads, on_stage=self._enter_stage
        )

    def call(
        self, method: Callable[Concatenate[Worker, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Calls a method of the child's `Worker`."""
        return self._submit(0, method, *args, **kwargs)()

    def start(self) -> tuple[float, float]:
        self.call(Worker.create, self._candidate.request)
        self.call(Worker.describe, Report(self._candidate.name))
        return self.call(Worker.prepare), self.call(Worker.first_run)

    def begin_round(self, seconds: float) -> Callable[[], Round]:
        return self._submit(seconds, Worker.time, seconds)

    def peak_memory(self) -> int | None:
        return self.call(Worker.peak_memory)

    def changed_output(self) -> str | None:
        return self.call(Worker.changed_output)

    def profile(self) -> Profile:
        return self.call(Worker.profile)

    def close(self) -> None:
        with self._log:
            self._child.close(wait=True)

    def _submit(
        self,
        extra_seconds: float,
        method: Callable[Concatenate[Worker, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Callable[[], R]:
        # cloudpickle can send delegates and operators that the user's script defines.
        if not self._is_set_up:
            setup = self._workload, self._candidate.threads, cloudpickle.dumps(registered())
            self._wait(self._child.submit(self._timeout + _SECONDS_TO_SET_UP, serve.set_up, *setup))
            self._is_set_up = True
        seconds, arguments = self._timeout + extra_seconds, cloudpickle.dumps((args, kwargs))
        return partial(self._wait, self._child.submit(seconds, serve.call, method, arguments))

    def _wait(self, result: Callable[[], object]) -> Any:
        try:
            return result()
        except ChildTimedOut:
            limit = wording.time(self._timeout * 1e3)
            problem = f"it hangs: it timed out while {self._stage}, at the deadline of {limit}"
            raise TrialError("hung", problem) from None
        except ChildCrashed as crash:
            self._log.seek(max(self._log.seek(0, os.SEEK_END) - 300, 0))
            line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            problem = f"it crashed with {crash} while {self._stage}" + (f": {line}" if line else "")
            raise TrialError("crashed", problem) from None

    def _enter_stage(self, stage: str) -> None:
        self._stage = stage
        self._on_stage(stage)
