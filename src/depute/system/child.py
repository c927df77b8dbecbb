"""Calls functions in a child process, which may crash or hang without harm to the caller.

The parent uses `Child`. The child process runs `serve`.
"""

import faulthandler
import math
import os
import pickle
import queue
import subprocess
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import IO, Any, ParamSpec, TypeVar

from depute.system.process import Process, become_child, describe_exit

P = ParamSpec("P")
R = TypeVar("R")

_SECONDS_TO_START, _SECONDS_TO_EXIT = 120, 2
_POLL_SECONDS = 0.25


class ChildCrashed(Exception):
    """The process ended before it answered. The message names the signal or the exit status."""


class ChildTimedOut(Exception):
    """The process did not answer in time, and was killed."""


class Child:
    """Runs `serve()` of `module`. It starts at the first call, and again after a crash or timeout.

    `is_bare`, `log` and `threads` are those of `Process`. `on_stage` receives what the child gives
    to `report_stage`. Unpickling an answer can run any code, unless `classes` is given: then an
    answer may hold only plain data and those classes.
    """

    def __init__(
        self,
        module: str,
        *,
        is_bare: bool = False,
        log: IO[bytes] | None = None,
        threads: int = 1,
        on_stage: Callable[[str], None] = lambda _: None,
        classes: Collection[type] | None = None,
    ) -> None:
        self._spawn = partial(Process, module, is_bare, log, threads)
        self._on_stage, self._classes = on_stage, classes
        self._process: Process | None = None
        # It runs the call that has not been answered yet, if there is one.
        self._exchange: threading.Thread | None = None
        self._parent = os.getpid()

    def call(
        self, seconds: float, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Returns what `function` returns in the child, or raises what `serve` makes of its error.

        Raises `ChildCrashed`, or `ChildTimedOut` if any one stage takes over `seconds`.
        """
        return self.submit(seconds, function, *args, **kwargs)()

    def submit(
        self, seconds: float, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> Callable[[], R]:
        """Begins a `call`, and returns the function that waits for its result."""
        request = pickle.dumps((seconds, function, args, kwargs))
        if self._exchange or self._parent != os.getpid():  # the next answer would be another's
            self.close()
        start_up = 0 if self._process else _SECONDS_TO_START
        process = self._process = self._process or self._spawn()
        messages = queue.SimpleQueue[object]()
        exchange = partial(_exchange, process, request, self._classes, messages.put)
        self._exchange = threading.Thread(target=exchange, daemon=True)
        self._exchange.start()
        return partial(self._result, process, messages, seconds, start_up)

    def close(self, wait: bool = False) -> None:
        """Kills the process. With `wait`, one that is idle first gets time to exit by itself."""
        process, exchange, parent = self._process, self._exchange, self._parent
        self._process, self._exchange, self._parent = None, None, os.getpid()
        if not process or parent != os.getpid():  # a fork leaves its parent's child alone
            return
        try:
            if wait and not exchange:
                with suppress(OSError, subprocess.TimeoutExpired):
                    process.stdin.close()
                    process.wait(_SECONDS_TO_EXIT)
        finally:
            process.kill()
        with suppress(subprocess.TimeoutExpired):  # a driver can make a process unkillable
            process.wait(_SECONDS_TO_EXIT)
        if exchange:
            exchange.join(_SECONDS_TO_EXIT)
        if not (exchange and exchange.is_alive()):  # closing a pipe waits for whoever uses it
            with suppress(OSError), process.stdout:
                process.stdin.close()

    def _result(
        self, process: Process, messages: queue.SimpleQueue[object], seconds: float, start_up: float
    ) -> Any:
        try:
            while True:
                match _next(messages, seconds + start_up):
                    case "stage", stage:
                        start_up = 0
                        if isinstance(stage, str):
                            self._on_stage(stage)
                    case "result", value:
                        self._exchange = None
                        return value
                    case "error", Exception() as error:
                        self._exchange = None
                        raise error
                    case _:
                        with suppress(subprocess.TimeoutExpired):
                            process.wait(_SECONDS_TO_EXIT)
                        self.close()
                        raise ChildCrashed(describe_exit(process.returncode or 0))
        finally:
            if self._exchange:
                self.close()


def _next(messages: queue.SimpleQueue[object], seconds: float) -> object:
    """Waits in short steps, so that Ctrl-C works on Windows and a suspension does not count."""
    steps = math.ceil(seconds / _POLL_SECONDS)
    for _ in range(steps):
        with suppress(queue.Empty):
            return messages.get(timeout=seconds / steps)
    raise ChildTimedOut


def _exchange(
    process: Process,
    request: bytes,
    classes: Collection[type] | None,
    put: Callable[[object], None],
) -> None:
    """Sends a request, and passes on the messages up to its answer, or None if there is none."""

    class Restricted(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type:
            return {(each.__module__, each.__name__): each for each in classes or ()}[module, name]

    unpickler = pickle.Unpickler if classes is None else Restricted
    try:
        process.stdin.write(request)
        process.stdin.flush()
        while (message := unpickler(process.stdout).load())[0] == "stage":
            put(message)
    except Exception:
        message = None
    put(message)


# In the child: the pipe to the parent, and the seconds that a stage of this call may take.
_answers: IO[bytes]
_seconds: float


def serve(convert: Callable[[Exception], Exception], most_bytes: int | None = None) -> None:
    """Runs the parent's calls until it hangs up. `convert` makes the error that the parent gets."""
    global _answers, _seconds
    requests, _answers = become_child(most_bytes)
    with suppress(EOFError, BrokenPipeError):
        while True:
            _seconds, function, args, kwargs = pickle.load(requests)
            report_stage()
            try:
                _send("result", function(*args, **kwargs))
            except Exception as error:
                _send("error", convert(error))
            del args, kwargs
            faulthandler.cancel_dump_traceback_later()


def report_stage(stage: str | None = None) -> None:
    """In the child: tells the parent what begins now, which restarts the call's timeout."""
    # If the parent is killed, nobody else would end a hang. This needs no GIL.
    faulthandler.dump_traceback_later(2 * _seconds + 5, exit=True)
    _send("stage", stage)


def _send(*message: object) -> None:
    _answers.write(pickle.dumps(message))
    _answers.flush()
