"""Times the candidates in turns on one device, so that its noise affects all alike."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from depute.choose.candidates import Candidate
from depute.choose.measure.timer import Timer
from depute.choose.phone.adb import Disconnected
from depute.choose.phone.trials import on_phone
from depute.choose.reporting import wording
from depute.choose.results import Report
from depute.choose.timing.latency import Round
from depute.choose.trial.trials import Progress, Trials
from depute.choose.units import Duration
from depute.choose.workload import Workload
from depute.errors import InputError
from depute.system import memory

# A device within this many degrees of how it began is cold again.
_COOL, _LONGEST_WAIT = 3, 300


@dataclass(frozen=True)
class RunLimits:
    """A candidate gets at least `runs` and `seconds`, but never more than `most_seconds`."""

    runs: int
    seconds: float
    most_seconds: float
    warm_up_runs: int = 1
    warm_up_seconds: float = 0.05

    def progress(self, rounds: Sequence[Round]) -> float:
        runs, seconds = sum(r.runs for r in rounds), sum(r.seconds for r in rounds)
        return max(min(runs / self.runs, seconds / self.seconds), seconds / self.most_seconds)


class Runner:
    """Use it in a `with`, which closes every trial. Ctrl-C or a lost phone ends it early."""

    def __init__(
        self,
        trials: Trials,
        limits: RunLimits,
        profile: bool = False,
        is_contender: Callable[[Timer, Sequence[Timer]], bool] = lambda *_: True,
    ) -> None:
        """A candidate gets no more turns once `is_contender` is false for it."""
        self._trials, self._limits, self._profile = trials, limits, profile
        self._is_contender = is_contender
        self._sensors = trials.sensors
        self._cold = self._sensors.celsius()
        self.timers: list[Timer] = []
        self.reports: list[Report] = []
        self.interrupted = False
        self.problem: str | None = None

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, kind: type | None, error: object, _: object) -> bool:
        for timer in self.timers:
            timer.close()
        self.interrupted = kind in (KeyboardInterrupt, Disconnected)
        self.problem = str(error) if kind is Disconnected else None
        return self.interrupted

    def on_threads(self, candidate: Candidate, counts: Sequence[int]) -> Iterator[Candidate]:
        """Yields the candidate on each number of threads. Call `enter` before taking the next.

        An accelerator gets only the first number, which is for the nodes that it leaves to the CPU.
        """
        is_numpy = candidate.request == "reference"
        yield replace(candidate, threads=1 if is_numpy else counts[0])
        first = self.timers[-1].known
        if first.runs_on_cpu and not (is_numpy or first.rejected):
            yield from (replace(candidate, threads=count) for count in counts[1:])

    def enter(
        self,
        candidate: Candidate,
        rejection: Callable[[Report], str | None],
        node_seconds: float = 0,
        cutoff_ms: float = math.inf,
    ) -> None:
        """Evaluates a candidate, and gives it a first turn if it passes and beats `cutoff_ms`."""
        report, start_up, ms = self._trials.evaluate(candidate, node_seconds)
        if all(each.name != report.name for each in self.reports):
            self.reports.append(report)
        timer = self.add(candidate, report, rejection(report))
        timer.record(first_start_up_ms=start_up)
        if timer.known.rejected:
            return
        if ms is not None and ms.min() > cutoff_ms:
            timer.record(start_up_ms=start_up, first_run_ms=float(ms[0]))
            timer.rounds.append(Round(0, float(ms[1:].sum()) / 1e3, len(ms) - 1, ms[1:]))
            return
        self._warm_up(timer)
        if _is_short_of_memory([each for each in self.timers if each.is_open]):
            self.run()

    def add(self, candidate: Candidate, report: Report, rejection: str | None) -> Timer:
        self.timers.append(timer := Timer(candidate, report, self._sensors))
        timer.record(rejected="; ".join(filter(None, [report.problem, rejection])) or None)
        return timer

    def run(self) -> None:
        timers = [timer for timer in self.timers if timer.is_open]
        while going := [timer for timer in timers if self._needs_more_runs(timer)]:
            done = min(self._limits.progress(timer.rounds) for timer in going)
            for timer in going:
                self._trials.progress(f"timing {wording.candidate(timer.known)}", done)
                timer.run(min(self._trials.turn, self._limits.seconds), timer.rounds)
        for timer in timers:
            timer.finish(self._profile)

    def sustain(self, timer: Timer, seconds: float) -> None:
        """Runs one candidate without a pause, in a new process, once the device has cooled."""
        self._cool_down()
        timer.open(self._trials)
        rounds, done = timer.hot_rounds, 0.0
        length = min(seconds / self._trials.sustained_rounds, self._trials.longest_round)
        while timer.is_open and done < seconds:
            timer.run(length, rounds)
            if rounds:
                last, name = rounds[-1], wording.candidate(timer.known)
                done, now = last.start + last.seconds, wording.time(float(np.median(last.ms)))
                heat = "" if last.celsius is None else f" at {last.celsius:.0f} °C"
                self._trials.progress(f"sustaining {name}: {now}{heat}", min(done / seconds, 1))
        timer.finish()

    def _warm_up(self, timer: Timer) -> None:
        timer.open(self._trials)
        limits, spent = self._limits, list[Round]()
        while timer.is_open and 1 + sum(each.runs for each in spent) < limits.warm_up_runs:
            timer.run(0, spent)
        if timer.is_open and (timer.known.first_run_ms or 0) < limits.warm_up_seconds * 1e3:
            timer.run(limits.warm_up_seconds, spent)
        if timer.is_open:
            timer.run(min(self._trials.turn, limits.seconds), timer.rounds)

    def _needs_more_runs(self, timer: Timer) -> bool:
        is_due = timer.is_open and self._limits.progress(timer.rounds) < 1
        return is_due and self._is_contender(timer, self.timers)

    def _cool_down(self) -> None:
        end = time.monotonic() + _LONGEST_WAIT
        while self._cold and (now := self._sensors.celsius()) and now > self._cold + _COOL:
            if time.monotonic() > end:
                self._cold = now  # or else each candidate would wait in vain
                return
            self._trials.progress(f"cooling from {now:.0f} °C to {self._cold + _COOL:.0f} °C", None)
            time.sleep(0.5)


def _is_short_of_memory(waiting: Sequence[Timer]) -> bool:
    """Whether the open trials use so much memory that they should finish before another starts."""
    physical = memory.physical() or math.inf
    return sum(timer.known.peak_memory_bytes or 0 for timer in waiting) > physical / 4


def open_device(
    adb: bool | str,
    binary: str | os.PathLike | None,
    work: Workload,
    tolerance: float | None,
    timeout: Duration | None,
    progress: Progress | None,
) -> AbstractContextManager[Trials]:
    """Returns the trials for a device. `adb` is a phone's serial, or True for the only phone."""
    if adb:
        return on_phone(None if adb is True else adb, binary, work, tolerance, timeout, progress)
    if binary is not None:
        raise InputError("--benchmark-binary is for a phone, and needs --adb")
    return nullcontext(Trials(work, tolerance, timeout, progress))
