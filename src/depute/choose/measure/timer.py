"""One candidate as it is being timed. What it has measured stays if it is interrupted."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from depute.choose.candidates import Candidate
from depute.choose.results import Measurement, Report
from depute.choose.timing import heat
from depute.choose.timing.latency import Round, latency, timeline
from depute.choose.timing.sensors import Sensors
from depute.choose.trial.child import Conversation, TrialError
from depute.choose.trial.trials import Trials


class Timer:
    def __init__(self, candidate: Candidate, report: Report, sensors: Sensors) -> None:
        self.candidate, self._report, self._sensors = candidate, report, sensors
        self.rounds: list[Round] = []
        # Those of the sustained run.
        self.hot_rounds: list[Round] = []
        self.known = Measurement(
            candidate.name,
            candidate.threads,
            report.status,
            report.problem,
            report.device,
            report.precision,
            report.runs_on_cpu,
            report.share,
            doubt=report.doubt,
        )
        self._child: Conversation | None = None
        self._began: float | None = None

    @property
    def is_open(self) -> bool:
        return self._child is not None

    def record(self, **fields: Any) -> None:
        self.known = replace(self.known, **fields)

    def measurement(self) -> Measurement:
        return replace(
            self.known,
            latency=latency(self.rounds) if self.rounds else None,
            timeline=timeline(self.rounds),
            sustained=heat.sustained(self.hot_rounds) if self.hot_rounds else None,
        )

    def open(self, trials: Trials) -> None:
        """A fresh process, so that start-up and memory are those that a program would have."""
        self._child, self._began = trials.child(self.candidate), None
        with self._asking() as child:
            child.ask("create", self.candidate.request)
            child.ask("describe", self._report)
            start_up, first_run = child.ask("prepare"), child.ask("first_run")
            if self.known.start_up_ms is None:
                self.record(start_up_ms=start_up, first_run_ms=first_run)
                self.record(peak_memory_bytes=child.ask("peak_memory"))

    def run(self, seconds: float, into: list[Round]) -> None:
        with self._asking() as child:
            now = time.monotonic()
            self._began = self._began or now
            child.begin("time", seconds)
            celsius, megahertz = self._sensors.celsius(), self._sensors.megahertz()
            timed, start = child.answer(seconds), now - self._began
            into.append(replace(timed, start=start, celsius=celsius, megahertz=megahertz))

    def finish(self, profile: bool = False) -> None:
        if self.is_open:
            with self._asking() as child:
                if not self.hot_rounds:
                    self.record(peak_memory_bytes=child.ask("peak_memory"))
                if (name := child.ask("changed_output")) is not None:
                    cause = f"the output '{name}' changed between runs on the same input"
                    raise TrialError("inaccurate", f"it is inaccurate: {cause}")
                if profile:
                    nodes, blocks = child.ask("profile")
                    self.record(profile=nodes, blocks=blocks)
        self.close()

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    @contextmanager
    def _asking(self) -> Iterator[Conversation]:
        """A failure rules it out."""
        assert self._child
        try:
            yield self._child
        except TrialError as error:
            self.record(status=error.status, rejected=error.problem, doubt=None)
            self.close()
