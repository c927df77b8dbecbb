"""The parent's end of a trial: asks, and gives up at a deadline."""

import os
import pickle
import queue
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import cloudpickle

from depute.choose.reporting import wording
from depute.choose.results import Status
from depute.choose.workload import Workload
from depute.ops.custom import registered
from depute.system.process import Process, describe_exit, interruptible

_TO_BOOT, _TO_LEAVE = 120, 2


class TrialError(Exception):
    def __init__(self, status: Status, problem: str) -> None:
        super().__init__(problem)
        self.status, self.problem = status, problem


class Conversation(Protocol):
    """With a delegate on trial. A method is one of `Worker`'s."""

    def ask(self, method: str, *arguments: object) -> Any: ...

    def begin(self, method: str, *arguments: object) -> None: ...

    def answer(self, grace: float = 0) -> Any: ...

    def close(self) -> None: ...


class Child:
    """`deadline` is the seconds that any one step may take. `tell` hears of each as it begins."""

    def __init__(
        self, workload: Workload, threads: int, deadline: float, tell: Callable[[str], None]
    ) -> None:
        self._deadline, self._tell, self._stage = deadline, tell, "starting"
        self._setup: object = workload, threads, registered(), deadline
        self._is_busy, self._messages = False, queue.SimpleQueue[Any]()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = Process("depute.choose.trial.serve", log=self._log, threads=threads)
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, method: str, *arguments: object) -> Any:
        self.begin(method, *arguments)
        return self.answer()

    def begin(self, method: str, *arguments: object) -> None:
        if self._setup:
            setup, self._setup = self._setup, None
            self._send(setup)
            self.answer(_TO_BOOT)
        self._send((method, cloudpickle.dumps(arguments)))

    def answer(self, grace: float = 0) -> Any:
        receive = partial(self._messages.get, timeout=self._deadline + grace)
        while True:
            try:
                message = interruptible(receive)
            except queue.Empty:
                limit = wording.time(self._deadline * 1e3)
                problem = f"it hangs: it timed out while {self._stage}, at the deadline of {limit}"
                raise TrialError("hung", problem) from None
            match message:
                case "note", str(stage):
                    self._stage = stage
                    self._tell(stage)
                case "answer", value:
                    self._is_busy = False
                    return value
                case "failure", (status, problem):
                    self._is_busy = False
                    raise TrialError(status, problem)
                case None:
                    raise TrialError("crashed", self._cause_of_death())

    def close(self) -> None:
        process = self._process
        try:
            if not self._is_busy:
                with suppress(OSError, subprocess.TimeoutExpired):
                    process.stdin.close()
                    process.wait(_TO_LEAVE)
        finally:
            self._kill()
            with suppress(OSError):
                process.stdin.close()
            self._log.close()

    def _kill(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # a driver can make a process unkillable
            self._process.wait(_TO_LEAVE)

    def _send(self, message: object) -> None:
        content, self._is_busy = cloudpickle.dumps(message), True
        with suppress(OSError):  # if it has died, its answer says how
            self._process.stdin.write(content)
            self._process.stdin.flush()

    def _listen(self) -> None:
        with suppress(Exception), self._process.stdout as answers:
            while True:
                self._messages.put(pickle.load(answers))
        self._messages.put(None)

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_TO_LEAVE)
        self._kill()
        how = describe_exit(self._process.returncode or 0)
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - 300, 0))
        words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"it crashed with {how} while {self._stage}" + (f": {words}" if words else "")
