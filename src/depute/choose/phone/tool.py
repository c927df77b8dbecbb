"""Runs `benchmark_model` on the phone. To a race it looks like a child process."""

import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from depute.choose import wording
from depute.choose.phone import output
from depute.choose.phone.adb import Adb, last_line
from depute.choose.timing.latency import Round
from depute.choose.trial.child import TrialError

FOLDER = "/data/local/tmp/depute.trial"
PROGRAM = f"{FOLDER}/benchmark_model"


class Tool:
    """Each round is one start of the program."""

    def __init__(self, adb: Adb, flags: Sequence[str], deadline: float) -> None:
        self._adb, self._flags, self._deadline = adb, flags, deadline
        self._process: subprocess.Popen | None = None
        self.text = ""

    def ask(self, method: str, *arguments: object) -> Any:
        match method:
            case "prepare":
                self._start(0, *map(str, arguments))
                self.answer()
                return self._timings.start_up_ms
            case "first_run":
                return self._timings.first_run_ms
            case "peak_memory":
                return self._timings.peak_memory_bytes
        return None

    def begin(self, method: str, *arguments: Any) -> None:
        """It returns halfway, which is when to read the sensors."""
        (seconds,) = arguments
        with suppress(subprocess.TimeoutExpired):
            self._start(seconds).wait(seconds / 2)

    def answer(self, grace: float = 0) -> Round:
        assert self._process
        try:
            status = self._process.wait(self._deadline + grace)
        except subprocess.TimeoutExpired:
            self._adb.require_connected()
            limit = wording.time(self._deadline * 1e3)
            raise TrialError("hung", f"it hangs: it timed out at the deadline of {limit}") from None
        seconds = time.monotonic() - self._began
        with self._log as log:
            log.seek(0)
            self.text = log.read().decode(errors="replace").replace("\r", "")
        if not (timings := output.timings(self.text)):
            self._adb.require_connected()
            raise self._failure(status)
        self._timings = timings
        return Round(0, seconds, timings.runs, timings.ms)

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            self._log.close()
            if process.poll() is None:
                process.kill()
                process.wait()
                self._adb.read(f"pkill -9 -f {PROGRAM}")

    def _start(self, seconds: float, *more: str) -> subprocess.Popen:
        pace = "--warmup_runs=1", f"--warmup_min_secs={min(seconds, 0.1):g}", "--num_runs=1"
        span = f"--min_secs={seconds:g}", f"--max_secs={seconds + 1:g}"
        self._log, self._began = tempfile.TemporaryFile(), time.monotonic()  # noqa: SIM115
        words = PROGRAM, *self._flags, *pace, *span, *more
        self._process = self._adb.start(*words, stdout=self._log, stderr=self._log)
        return self._process

    def _failure(self, status: int) -> TrialError:
        cause = output.errors(self.text) or last_line(self.text) or f"exit status {status}"
        if status - 128 in {*signal.Signals}:
            return TrialError("crashed", f"it crashed with signal {status - 128}: {cause}")
        return TrialError("failed", f"benchmark_model failed: {cause}")
