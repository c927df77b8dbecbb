"""Times the candidates in turns, so that the machine's moods fall on all alike."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from depute.choose import wording
from depute.choose.candidates import Candidate
from depute.choose.phone.adb import Disconnected
from depute.choose.results import Report
from depute.choose.timing.entrant import Entrant
from depute.choose.timing.latency import Round
from depute.choose.trial.trials import Trials
from depute.system import memory

# A device within this many degrees of how it began is cold again.
_COOL, _LONGEST_WAIT = 3, 300


@dataclass(frozen=True)
class Pace:
    """A candidate gets `runs` and `seconds`, unless that takes over `most_seconds`."""

    runs: int
    seconds: float
    most_seconds: float
    warm_up_runs: int = 1
    warm_up_seconds: float = 0.05

    def progress(self, rounds: Sequence[Round]) -> float:
        runs, seconds = sum(r.runs for r in rounds), sum(r.seconds for r in rounds)
        return max(min(runs / self.runs, seconds / self.seconds), seconds / self.most_seconds)


class Race:
    """Use it in a `with`, which ends every child. Ctrl-C or a lost phone ends it early."""

    def __init__(
        self,
        trials: Trials,
        pace: Pace,
        profile: bool = False,
        matters: Callable[[Entrant, Sequence[Entrant]], bool] = lambda *_: True,
    ) -> None:
        """One that no longer `matters` among the others gets no more turns."""
        self._trials, self._pace, self._profile, self._matters = trials, pace, profile, matters
        self._sensors = trials.sensors
        self._cold = self._sensors.celsius()
        self.entrants: list[Entrant] = []
        self.reports: list[Report] = []
        self.interrupted = False
        self.problem: str | None = None

    def __enter__(self) -> "Race":
        return self

    def __exit__(self, kind: type | None, error: object, _: object) -> bool:
        for entrant in self.entrants:
            entrant.close()
        self.interrupted = kind in (KeyboardInterrupt, Disconnected)
        self.problem = str(error) if kind is Disconnected else None
        return self.interrupted

    def on_threads(self, candidate: Candidate, counts: Sequence[int]) -> Iterator[Candidate]:
        """Each is to be entered before the next is drawn.

        An accelerator gets only the first number, which is for what it leaves to the CPU.
        """
        is_numpy = candidate.request == "reference"
        yield replace(candidate, threads=1 if is_numpy else counts[0])
        first = self.entrants[-1].known
        if first.runs_on_cpu and not (is_numpy or first.rejected):
            yield from (replace(candidate, threads=count) for count in counts[1:])

    def enter(
        self,
        candidate: Candidate,
        objection: Callable[[Report], str | None],
        node_seconds: float = 0,
        give_up_ms: float = math.inf,
    ) -> None:
        """Examines it, and gives it a first turn if it passes and beats `give_up_ms`."""
        report, start_up, ms = self._trials.examine(candidate, node_seconds)
        if all(each.name != report.name for each in self.reports):
            self.reports.append(report)
        entrant = self.add(candidate, report, objection(report))
        entrant.record(first_start_up_ms=start_up)
        if entrant.known.rejected:
            return
        if ms is not None and ms.min() > give_up_ms:
            entrant.record(start_up_ms=start_up, first_run_ms=float(ms[0]))
            entrant.rounds.append(Round(0, float(ms[1:].sum()) / 1e3, len(ms) - 1, ms[1:]))
            return
        self._warm_up(entrant)
        if _is_short_of_memory([each for each in self.entrants if each.is_open]):
            self.run()

    def add(self, candidate: Candidate, report: Report, objection: str | None) -> Entrant:
        self.entrants.append(entrant := Entrant(candidate, report, self._sensors))
        entrant.record(rejected="; ".join(filter(None, [report.problem, objection])) or None)
        return entrant

    def run(self) -> None:
        field = [entrant for entrant in self.entrants if entrant.is_open]
        while going := [entrant for entrant in field if self._goes_on(entrant)]:
            done = min(self._pace.progress(entrant.rounds) for entrant in going)
            for entrant in going:
                self._trials.progress(f"timing {wording.candidate(entrant.known)}", done)
                entrant.run(min(self._trials.turn, self._pace.seconds), entrant.rounds)
        for entrant in field:
            entrant.finish(self._profile)

    def sustain(self, entrant: Entrant, seconds: float) -> None:
        """Alone, without a pause, in a new process, on a device that is cold again."""
        self._cool_down()
        entrant.open(self._trials)
        rounds, done = entrant.hot_rounds, 0.0
        length = min(seconds / self._trials.sustained_rounds, self._trials.longest_round)
        while entrant.is_open and done < seconds:
            entrant.run(length, rounds)
            if rounds:
                last, name = rounds[-1], wording.candidate(entrant.known)
                done, now = last.start + last.seconds, wording.time(float(np.median(last.ms)))
                heat = "" if last.celsius is None else f" at {last.celsius:.0f} °C"
                self._trials.progress(f"sustaining {name}: {now}{heat}", min(done / seconds, 1))
        entrant.finish()

    def _warm_up(self, entrant: Entrant) -> None:
        entrant.open(self._trials)
        pace, spent = self._pace, list[Round]()
        while entrant.is_open and 1 + sum(each.runs for each in spent) < pace.warm_up_runs:
            entrant.run(0, spent)
        if entrant.is_open and (entrant.known.first_run_ms or 0) < pace.warm_up_seconds * 1e3:
            entrant.run(pace.warm_up_seconds, spent)
        if entrant.is_open:
            entrant.run(min(self._trials.turn, pace.seconds), entrant.rounds)

    def _goes_on(self, entrant: Entrant) -> bool:
        is_due = entrant.is_open and self._pace.progress(entrant.rounds) < 1
        return is_due and self._matters(entrant, self.entrants)

    def _cool_down(self) -> None:
        end = time.monotonic() + _LONGEST_WAIT
        while self._cold and (now := self._sensors.celsius()) and now > self._cold + _COOL:
            if time.monotonic() > end:
                self._cold = now  # or else each candidate would wait in vain
                return
            self._trials.progress(f"cooling from {now:.0f} °C to {self._cold + _COOL:.0f} °C", None)
            time.sleep(0.5)


def _is_short_of_memory(waiting: Sequence[Entrant]) -> bool:
    """Then those that have started are timed before another starts."""
    physical = memory.physical() or math.inf
    return sum(entrant.known.peak_memory_bytes or 0 for entrant in waiting) > physical / 4
