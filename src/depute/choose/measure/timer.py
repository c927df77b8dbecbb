"""Times one candidate, and keeps what it has measured if it is interrupted."""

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
from depute.choose.trial.protocol import Trial, TrialError
from depute.choose.trial.trials import Trials


class Timer:
    def __init__(self, candidate: Candidate, report: Report, sensors: Sensors) -> None:
        self.candidate, self._sensors = candidate, sensors
        self.rounds: list[Round] = []
        # The rounds of the sustained run.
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
        self._trial: Trial | None = None
        self._began: float | None = None

    @property
    def is_open(self) -> bool:
        return self._trial is not None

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
        """Starts a new trial, so that start-up time and memory are those of a real program."""
        self._trial, self._began = trials.open(self.candidate), None
        with self._rejecting_on_error() as trial:
            start_up, first_run = trial.start()
            if self.known.start_up_ms is None:
                self.record(start_up_ms=start_up, first_run_ms=first_run)
                self.record(peak_memory_bytes=trial.peak_memory())

    def run(self, seconds: float, into: list[Round]) -> None:
        with self._rejecting_on_error() as trial:
            now = time.monotonic()
            self._began = self._began or now
            result = trial.begin_round(seconds)
            celsius, megahertz = self._sensors.celsius(), self._sensors.megahertz()
            timed, start = result(), now - self._began
            into.append(replace(timed, start=start, celsius=celsius, megahertz=megahertz))

    def finish(self, profile: bool = False) -> None:
        if self.is_open:
            with self._rejecting_on_error() as trial:
                if not self.hot_rounds:
                    self.record(peak_memory_bytes=trial.peak_memory())
                if (name := trial.changed_output()) is not None:
                    cause = f"the output '{name}' changed between runs on the same input"
                    raise TrialError("inaccurate", f"it is inaccurate: {cause}")
                if profile and (times := trial.profile()):
                    self.record(profile=times[0], blocks=times[1])
        self.close()

    def close(self) -> None:
        trial, self._trial = self._trial, None
        if trial:
            trial.close()

    @contextmanager
    def _rejecting_on_error(self) -> Iterator[Trial]:
        assert self._trial
        try:
            yield self._trial
        except TrialError as error:
            self.record(status=error.status, rejected=error.problem, doubt=None)
            self.close()
